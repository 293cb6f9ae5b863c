/* The worker's side of map and imap: one task that runs a stretch of items. They stay on its stack,
 * where each is replaced by its result. */
#include "binding/binding.h"
#include "binding/counter.h"
#include "binding/share.h"
#include "runtime/engine.h"
#include "transfer/exports.h"

/* The arguments, and what takes the place of the last three once they have been read. */
enum { TASK = 1, CURSOR, IS_LAZY, KEEP_GOING, SHARES, SEALED_AT, BEFORE_ITEMS = SEALED_AT };
enum { MESSAGE_HANDLER = KEEP_GOING, ERRORS, PACKS };

struct chunk {
  struct interpreter *interpreter;
  int count;
  int claimed;                 /* the items that the submitter can no longer recall */
  _Atomic lua_Integer *cursor; /* tells it so, if it might */
  lua_Integer shares;
  bool keeps_all; /* results of an item, and not just the first */
  bool keep_going;
};

/* Claims at most double, in case the items turn slow, and shrink towards the end, as chunks do. */
static bool claim_more(struct chunk *chunk) {
  lua_Integer claimed = chunk->claimed;
  lua_Integer left = chunk->count - claimed;
  lua_Integer share = left / chunk->shares + 1;
  lua_Integer wanted = claimed + (share < claimed ? share : claimed);
  if (left == 0 || !atomic_compare_exchange_strong(chunk->cursor, &claimed, wanted)) return false;
  chunk->claimed = (int)wanted;
  return true;
}

/* Pops a value into one of the outcome's tables, in place of the item's plain result. */
static void set_apart(lua_State *L, int table, int position) {
  if (lua_isnil(L, table)) {
    lua_newtable(L);
    lua_replace(L, table);
  }
  lua_rawseti(L, table, position);
  lua_pushnil(L);
  lua_replace(L, BEFORE_ITEMS + position);
}

/* With what was raised, or returned after a nil, on top. Each item gets an error object of its own,
 * to carry its index. */
static void fail_item(lua_State *L, const struct chunk *chunk, int position) {
  error_wrap(L, &chunk->interpreter->codec, -1);
  error_push_copy(L, &chunk->interpreter->codec);
  set_apart(L, ERRORS, position);
}

static void pack_results(lua_State *L, int count) {
  luaL_checkstack(L, 3, "too many results");
  lua_createtable(L, count, 1);
  set_integer(L, "n", count);
  lua_insert(L, -count - 1);
  for (; count > 0; count--) lua_rawseti(L, -count - 1, count);
}

/* For a call that did not return exactly one value. Returns whether the item has succeeded. */
[[gnu::noinline]] static bool end_otherwise(lua_State *L, const struct chunk *chunk, int position,
                                            int status) {
  if (activation_is_stopping(chunk->interpreter)) raise_top(L);
  int top = BEFORE_ITEMS + chunk->count;
  bool succeeded = status == LUA_OK;
  if (succeeded && chunk->keeps_all) {
    pack_results(L, lua_gettop(L) - top);
    set_apart(L, PACKS, position);
  } else if (succeeded) {
    lua_settop(L, top + 2);
    succeeded = !lua_isnil(L, -2) || lua_isnil(L, -1);
    lua_copy(L, -2, BEFORE_ITEMS + position);
  }
  if (!succeeded) fail_item(L, chunk, position);
  lua_settop(L, top);
  return succeeded;
}

/* A protected call for each, since one around the loop would cost nested maps a level of C stack.
 * No hook reaches a task that is a C function. */
static bool run_item(lua_State *L, const struct chunk *chunk, int position) {
  struct interpreter *interpreter = chunk->interpreter;
  if (atomic_load(interpreter->activation->stop)) interrupt_raise(L, interpreter);
  lua_pushvalue(L, TASK);
  lua_pushvalue(L, BEFORE_ITEMS + position);
  int status = lua_pcall(L, 1, LUA_MULTRET, MESSAGE_HANDLER);
  if (status != LUA_OK || lua_gettop(L) != BEFORE_ITEMS + chunk->count + 1)
    return end_otherwise(L, chunk, position, status);
  lua_replace(L, BEFORE_ITEMS + position);
  return true;
}

/* Leaves the results of the claimed items, with nils after a failure that ended the chunk. */
static void run_items(lua_State *L, struct chunk *chunk) {
  int position = 0;
  while (position < chunk->claimed || claim_more(chunk)) {
    if (!run_item(L, chunk, ++position) && !chunk->keep_going) break;
  }
  lua_settop(L, BEFORE_ITEMS + position);
  lua_settop(L, BEFORE_ITEMS + chunk->claimed);
}

/* Pushes a share of the values; or why they cannot cross, and returns false. */
static bool try_to_seal(lua_State *L, const struct chunk *chunk, int first, int count) {
  struct encoding encoding = {
      .first = first, .count = count, .noun = "the result", .leaves_error = true};
  bool crosses = share_push(L, &encoding);
  if (activation_is_stopping(chunk->interpreter)) raise_top(L);
  return crosses;
}

static bool push_apart(lua_State *L, int table, int position) {
  return !lua_isnil(L, table) && lua_rawgeti(L, table, position) != LUA_TNIL;
}

/* Of the error object on top, to which the program may have added fields. */
static void keep_only_text(lua_State *L) {
  int error = lua_gettop(L);
  lua_getfield(L, error, "message");
  lua_setfield(L, error, "value");
  for (lua_pushnil(L); lua_next(L, error); lua_settop(L, error + 1)) {
    if (lua_isstring(L, -2) && (lua_isstring(L, -1) || lua_isboolean(L, -1))) continue;
    lua_pushvalue(L, -2);
    lua_pushnil(L);
    lua_rawset(L, error);
  }
}

/* Turns a result that cannot cross into the item's error, and such an error's value into text. */
static void drop_what_cannot_cross(lua_State *L, const struct chunk *chunk, int position) {
  int top = lua_gettop(L);
  bool is_packed = push_apart(L, PACKS, position);
  if (!is_packed) lua_pushvalue(L, BEFORE_ITEMS + position);
  if (!try_to_seal(L, chunk, lua_gettop(L), 1)) {
    fail_item(L, chunk, position);
    lua_pushnil(L);
    if (is_packed) set_apart(L, PACKS, position);
  } else if (push_apart(L, ERRORS, position) && !try_to_seal(L, chunk, lua_gettop(L), 1)) {
    push_apart(L, ERRORS, position);
    keep_only_text(L);
  }
  lua_settop(L, top);
}

/* With the refusal on top. Raising it would tell the submitter that the chunk never arrived, and
 * the items would run again. */
static void fail_every_item(lua_State *L, const struct chunk *chunk) {
  int refusal = lua_gettop(L);
  lua_pushnil(L);
  lua_replace(L, PACKS);
  for (int position = 1; position <= chunk->claimed; position++, lua_settop(L, refusal)) {
    lua_pushvalue(L, refusal);
    fail_item(L, chunk, position);
  }
}

static void push_outcome(lua_State *L, const struct chunk *chunk) {
  int count = 2 + chunk->claimed;
  if (try_to_seal(L, chunk, ERRORS, count)) return;
  for (int position = 1; position <= chunk->claimed; position++)
    drop_what_cannot_cross(L, chunk, position);
  if (try_to_seal(L, chunk, ERRORS, count)) return;
  fail_every_item(L, chunk);
  if (!try_to_seal(L, chunk, ERRORS, count)) raise_top(L);
}

static void unseal_in_place(lua_State *L, int index) {
  share_push_copy(L, index);
  lua_replace(L, index);
}

static void prepare_task(lua_State *L, struct codec *codec) {
  if (lua_toboolean(L, IS_LAZY)) unseal_in_place(L, TASK);
  if (lua_type(L, TASK) != LUA_TSTRING) return;
  lua_pushvalue(L, TASK);
  exports_resolve_task(L, codec);
  lua_replace(L, TASK);
}

static void unseal_items(lua_State *L, int count) {
  for (int i = 1; lua_istable(L, SEALED_AT) && lua_rawgeti(L, SEALED_AT, i) != LUA_TNIL; i++) {
    int position = (int)lua_tointeger(L, -1);
    lua_pop(L, 1);
    unseal_in_place(L, BEFORE_ITEMS + position);
  }
  lua_settop(L, BEFORE_ITEMS + count);
}

/* Returns a share of the errors and the packs, each by position or nil for none, and of the items'
 * results; and the seconds that an item took. A pack holds any other number of results than one. */
static int run_chunk(lua_State *L) {
  struct interpreter *interpreter = interpreter_of(L);
  struct chunk chunk = {.interpreter = interpreter,
                        .count = lua_gettop(L) - BEFORE_ITEMS,
                        .cursor = lua_isnoneornil(L, CURSOR) ? nullptr : check_counter(L, CURSOR),
                        .shares = luaL_checkinteger(L, SHARES),
                        .keeps_all = lua_toboolean(L, IS_LAZY),
                        .keep_going = lua_toboolean(L, KEEP_GOING)};
  bool is_in_task = interpreter->codec.task && interpreter->activation->stop;
  if (chunk.count < 1 || chunk.shares < 1 || !is_in_task)
    raise_usage(L, "run_chunk is only for the tasks of map and imap");
  chunk.claimed = chunk.cursor ? 1 : chunk.count;
  interpreter->activation->confines_exit = chunk.count > 1;
  prepare_task(L, &interpreter->codec);
  int64_t ready = platform_now();
  unseal_items(L, chunk.count);
  lua_pushcfunction(L, engine_handle_error);
  lua_replace(L, MESSAGE_HANDLER);
  lua_pushnil(L);
  lua_copy(L, -1, ERRORS);
  lua_replace(L, PACKS);
  run_items(L, &chunk);
  push_outcome(L, &chunk);
  lua_pushnumber(L, (double)(platform_now() - ready) / SECOND / chunk.claimed);
  return 2;
}

/* Takes an outcome, a list and an index. Stores the results in the list from that index on, and
 * returns the errors and the packs. It empties the outcome, since the worker's handle would keep
 * that until a collection, which its items may never cause. */
static int open_chunk(lua_State *L) {
  luaL_checktype(L, 2, LUA_TTABLE);
  lua_Integer first = luaL_checkinteger(L, 3);
  struct parcel *outcome = check_object(L, 1, OBJECT_SHARE, "the outcome");
  int count = transfer_decode_and_clear(L, codec_of(L), &outcome->message) - 2;
  while (count > 0) lua_rawseti(L, 2, first + --count);
  return 2;
}

/* For a task that runs many items, all of which a worker's os.exit would fail. */
static int confine_exit(lua_State *L) {
  struct activation *activation = interpreter_of(L)->activation;
  if (activation) activation->confines_exit = true;
  return 0;
}

const luaL_Reg chunk_functions[] = {{"run_chunk", run_chunk},
                                    {"open_chunk", open_chunk},
                                    {"confine_exit", confine_exit},
                                    {nullptr, nullptr}};

/* The worker's side of map and imap: one task that runs a stretch of items. They stay on its stack,
 * where each is replaced by its result. */
#include "binding/chunk_outcome.h"
#include "binding/counter.h"
#include "binding/share.h"
#include "core/channel.h"
#include "runtime/engine.h"
#include "transfer/exports.h"

/* The arguments. Once they have been read, the last three make way for the message handler, ERRORS
 * and PACKS. */
enum { TASK = 1, CURSOR, LOG, IS_LAZY, KEEP_GOING };
enum { MESSAGE_HANDLER = LOG };
static_assert(KEEP_GOING == BEFORE_ITEMS);

struct chunk {
  struct interpreter *interpreter;
  int count;
  int claimed;                 /* the items that the submitter can no longer recall */
  _Atomic lua_Integer *cursor; /* tells it so, if it might */
  struct channel *log;         /* or null */
  bool keeps_all;              /* results of an item, and not just the first */
  bool keep_going;
};

/* One at a time, so that a slow item holds up no other. */
static bool claim_next(struct chunk *chunk) {
  lua_Integer claimed = chunk->claimed;
  if (claimed == chunk->count ||
      !atomic_compare_exchange_strong(chunk->cursor, &claimed, claimed + 1))
    return false;
  chunk->claimed++;
  return true;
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
    outcome_set_apart(L, PACKS, position);
  } else if (succeeded) {
    lua_settop(L, top + 2);
    succeeded = !lua_isnil(L, -2) || lua_isnil(L, -1);
    lua_copy(L, -2, BEFORE_ITEMS + position);
  }
  if (!succeeded) outcome_fail_item(L, &chunk->interpreter->codec, position);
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

/* Pushes a share of the claimed items' results, with nils after a failure that ended the chunk. */
static void run_items(lua_State *L, struct chunk *chunk) {
  int position = 0;
  while (position < chunk->claimed || claim_next(chunk)) {
    if (!run_item(L, chunk, ++position) && !chunk->keep_going) break;
  }
  lua_settop(L, BEFORE_ITEMS + position);
  lua_settop(L, BEFORE_ITEMS + chunk->claimed);
  struct handle *share = handle_new(L, &chunk->interpreter->codec, OBJECT_SHARE);
  struct message message = {};
  outcome_encode(L, chunk->interpreter, chunk->claimed, &message);
  handle_adopt(L, share, parcel_new(&message));
}

/* The time limit starts afresh before the message goes, so the item that is out of time is always
 * the first that the log lacks. Takes the message. */
static void add_to_log(lua_State *L, const struct chunk *chunk, struct message *message) {
  bool is_in_time = interrupt_renew_limit(chunk->interpreter);
  enum channel_result result =
      is_in_time ? channel_send(chunk->log, message, &(struct wait){}) : CHANNEL_CLOSED;
  if (result == CHANNEL_DONE) return;
  message_clear(message);
  if (result == CHANNEL_NO_MEMORY) raise_out_of_memory(L);
  interrupt_raise(L, chunk->interpreter);
}

static void clear_outcome(lua_State *L) {
  lua_pushnil(L);
  lua_copy(L, -1, ERRORS);
  lua_replace(L, PACKS);
}

/* The item runs in the first one's place, and has an outcome to itself. */
static bool run_logged_item(lua_State *L, const struct chunk *chunk, int position) {
  lua_copy(L, BEFORE_ITEMS + position, BEFORE_ITEMS + 1);
  struct message message = {};
  bool is_plain = run_item(L, chunk, 1) && lua_isnil(L, PACKS) &&
                  transfer_encode_inline(L, BEFORE_ITEMS + 1, 1, &message);
  if (!is_plain) outcome_encode(L, chunk->interpreter, 1, &message);
  add_to_log(L, chunk, &message);
  if (is_plain) return true;
  bool succeeded = lua_isnil(L, ERRORS);
  clear_outcome(L);
  return succeeded;
}

/* Pushes nil, in place of a share. */
static void run_logged_items(lua_State *L, struct chunk *chunk) {
  add_to_log(L, chunk, &(struct message){});
  for (int position = 0; position < chunk->claimed || claim_next(chunk);) {
    if (!run_logged_item(L, chunk, ++position) && !chunk->keep_going) break;
  }
  lua_pushnil(L);
}

static void prepare_task(lua_State *L, struct codec *codec) {
  if (lua_toboolean(L, IS_LAZY)) {
    share_push_copy(L, TASK);
    lua_replace(L, TASK);
  }
  if (lua_type(L, TASK) != LUA_TSTRING) return;
  lua_pushvalue(L, TASK);
  exports_resolve_task(L, codec);
  lua_replace(L, TASK);
}

static struct chunk check_chunk(lua_State *L) {
  struct interpreter *interpreter = interpreter_of(L);
  struct chunk chunk = {
      .interpreter = interpreter,
      .count = lua_gettop(L) - BEFORE_ITEMS,
      .cursor = lua_isnoneornil(L, CURSOR) ? nullptr : check_counter(L, CURSOR),
      .log = lua_isnoneornil(L, LOG) ? nullptr : check_object(L, LOG, OBJECT_CHANNEL, "the log"),
      .keeps_all = lua_toboolean(L, IS_LAZY),
      .keep_going = lua_toboolean(L, KEEP_GOING)};
  bool is_in_task = interpreter->codec.task && interpreter->activation->stop;
  if (chunk.count < 1 || !is_in_task)
    raise_usage(L, "run_chunk is only for the tasks of map and imap");
  chunk.claimed = chunk.cursor ? 1 : chunk.count;
  return chunk;
}

/* Returns the outcome, and the seconds that an item took. */
static int run_chunk(lua_State *L) {
  struct chunk chunk = check_chunk(L);
  chunk.interpreter->activation->confines_exit = chunk.count > 1;
  prepare_task(L, &chunk.interpreter->codec);
  int64_t ready = platform_now();
  lua_pushcfunction(L, engine_handle_error);
  lua_replace(L, MESSAGE_HANDLER);
  clear_outcome(L);
  (chunk.log ? run_logged_items : run_items)(L, &chunk);
  lua_pushnumber(L, (double)(platform_now() - ready) / SECOND / chunk.claimed);
  return 2;
}

/* For a task that runs many items, all of which a worker's os.exit would fail. */
static int confine_exit(lua_State *L) {
  struct activation *activation = interpreter_of(L)->activation;
  if (activation) activation->confines_exit = true;
  return 0;
}

/* For such a task's next item, which is to have the whole time limit. */
static int renew_limit(lua_State *L) {
  struct interpreter *interpreter = interpreter_of(L);
  if (!interrupt_renew_limit(interpreter)) interrupt_raise(L, interpreter);
  return 0;
}

const luaL_Reg chunk_functions[] = {{"run_chunk", run_chunk},
                                    {"renew_limit", renew_limit},
                                    {"confine_exit", confine_exit},
                                    {nullptr, nullptr}};

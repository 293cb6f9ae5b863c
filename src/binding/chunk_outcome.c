#include "binding/chunk_outcome.h"

#include "core/channel.h"
#include "transfer/transfer.h"

/* Pops an error or a pack into its table, which is made for the first one. */
static void gather(lua_State *L, int table, lua_Integer position) {
  if (lua_isnil(L, table)) {
    lua_newtable(L);
    lua_replace(L, table);
  }
  lua_rawseti(L, table, position);
}

void outcome_set_apart(lua_State *L, int table, int position) {
  gather(L, table, position);
  lua_pushnil(L);
  lua_replace(L, BEFORE_ITEMS + position);
}

/* Each item gets an error object of its own, to carry its index. */
static void push_own_error(lua_State *L, const struct codec *codec) {
  error_wrap(L, codec, -1);
  error_push_copy(L, codec);
}

void outcome_fail_item(lua_State *L, const struct codec *codec, int position) {
  push_own_error(L, codec);
  outcome_set_apart(L, ERRORS, position);
}

/* Pushes why the values cannot cross if it returns false. */
static bool try_to_encode(lua_State *L, struct interpreter *interpreter, int first, int count,
                          struct message *message) {
  struct encoding encoding = {
      .first = first, .count = count, .noun = "the result", .leaves_error = true};
  bool crosses = transfer_encode(L, &interpreter->codec, &encoding, message);
  if (!activation_is_stopping(interpreter)) return crosses;
  message_clear(message);
  raise_top(L);
}

static bool can_top_cross(lua_State *L, struct interpreter *interpreter) {
  struct message message = {};
  bool crosses = try_to_encode(L, interpreter, lua_gettop(L), 1, &message);
  message_release(&message);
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
static void drop_what_cannot_cross(lua_State *L, struct interpreter *interpreter, int position) {
  int top = lua_gettop(L);
  bool is_packed = push_apart(L, PACKS, position);
  if (!is_packed) lua_pushvalue(L, BEFORE_ITEMS + position);
  if (!can_top_cross(L, interpreter)) {
    outcome_fail_item(L, &interpreter->codec, position);
    lua_pushnil(L);
    if (is_packed) outcome_set_apart(L, PACKS, position);
  } else if (push_apart(L, ERRORS, position) && !can_top_cross(L, interpreter)) {
    push_apart(L, ERRORS, position);
    keep_only_text(L);
  }
  lua_settop(L, top);
}

/* With the refusal on top. Raising it would tell the submitter that the chunk never arrived, and
 * the items would run again. */
static void fail_every_item(lua_State *L, const struct codec *codec, int count) {
  int refusal = lua_gettop(L);
  lua_pushnil(L);
  lua_replace(L, PACKS);
  for (int position = 1; position <= count; position++, lua_settop(L, refusal)) {
    lua_pushvalue(L, refusal);
    outcome_fail_item(L, codec, position);
  }
}

void outcome_encode(lua_State *L, struct interpreter *interpreter, int count,
                    struct message *message) {
  if (try_to_encode(L, interpreter, ERRORS, 2 + count, message)) return;
  int top = lua_gettop(L) - 1;
  for (int position = 1; position <= count; position++)
    drop_what_cannot_cross(L, interpreter, position);
  if (!try_to_encode(L, interpreter, ERRORS, 2 + count, message)) {
    fail_every_item(L, &interpreter->codec, count);
    if (!try_to_encode(L, interpreter, ERRORS, 2 + count, message)) raise_top(L);
  }
  lua_settop(L, top);
}

/* The submitter's two calls take a share or a log, a list and an index. They store the results in
 * the list from that index on, and return the errors and the packs. */
enum { SOURCE = 1, LIST, FIRST, ALL_ERRORS, ALL_PACKS };

/* It empties the share, since the worker's handle would keep that until a collection, which its
 * items may never cause. */
static int open_chunk(lua_State *L) {
  luaL_checktype(L, LIST, LUA_TTABLE);
  lua_Integer first = luaL_checkinteger(L, FIRST);
  struct parcel *outcome = check_object(L, SOURCE, OBJECT_SHARE, "the outcome");
  int count = transfer_decode_and_clear(L, codec_of(L), &outcome->message) - 2;
  while (count > 0) lua_rawseti(L, LIST, first + --count);
  return 2;
}

static int decode_entry(lua_State *L) {
  return transfer_decode(L, codec_of(L), lua_touserdata(L, 1), DECODE_RESULT);
}

static void gather_only_entry(lua_State *L, int from, int table, lua_Integer position) {
  if (push_apart(L, from, 1)) gather(L, table, position);
}

/* Clears the message. A value that cannot be rebuilt here fails its item alone. */
static bool push_entry(lua_State *L, struct message *message) {
  if (transfer_push_scalars(L, message)) return true;
  lua_settop(L, ALL_PACKS);
  lua_pushcfunction(L, decode_entry);
  lua_pushlightuserdata(L, message);
  int status = lua_pcall(L, 1, LUA_MULTRET, 0);
  message_clear(message);
  if (status != LUA_OK && activation_is_stopping(interpreter_of(L))) raise_top(L);
  return status == LUA_OK;
}

static void open_entry(lua_State *L, struct message *message, lua_Integer first,
                       lua_Integer position) {
  if (push_entry(L, message)) {
    lua_rawseti(L, LIST, first + position - 1);
    if (lua_gettop(L) == ALL_PACKS) return;
    gather_only_entry(L, ALL_PACKS + 1, ALL_ERRORS, position);
    gather_only_entry(L, ALL_PACKS + 2, ALL_PACKS, position);
  } else {
    push_own_error(L, codec_of(L));
    gather(L, ALL_ERRORS, position);
  }
  lua_settop(L, ALL_PACKS);
}

/* Also returns how many items have ended, unless none has begun. */
static int open_log(lua_State *L) {
  luaL_checktype(L, LIST, LUA_TTABLE);
  lua_Integer first = luaL_checkinteger(L, FIRST);
  struct channel *log = check_object(L, SOURCE, OBJECT_CHANNEL, "the log");
  lua_settop(L, ALL_PACKS);
  channel_close(log);
  struct message message;
  if (!channel_poll(log, &message)) return 2;
  lua_Integer count = 0;
  while (channel_poll(log, &message)) open_entry(L, &message, first, ++count);
  lua_pushinteger(L, count);
  return 3;
}

const luaL_Reg chunk_outcome_functions[] = {
    {"open_chunk", open_chunk}, {"open_log", open_log}, {nullptr, nullptr}};

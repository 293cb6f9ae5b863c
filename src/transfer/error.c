#include "transfer/error.h"

#include "core/pool.h"
#include "transfer/transfer.h"

constexpr int MOST_SHOWN_FIELDS = 8;
constexpr int LONGEST_SHOWN_FIELD = 200;

bool error_test(lua_State *L, const struct codec *codec, int index) {
  if (!lua_istable(L, index) || !lua_getmetatable(L, index)) return false;
  codec_push_table(L, codec, TABLE_ERROR_METATABLE);
  bool matches = lua_rawequal(L, -1, -2);
  lua_pop(L, 2);
  return matches;
}

static void set_text(lua_State *L, const char *key, const char *text) {
  if (!text) return;
  lua_pushstring(L, text);
  lua_setfield(L, -2, key);
}

static void push_empty_error(lua_State *L, const struct codec *codec) {
  lua_createtable(L, 0, FIELD_COUNT + 2);
  codec_push_table(L, codec, TABLE_ERROR_METATABLE);
  lua_setmetatable(L, -2);
}

static void set_origin(lua_State *L, const char *file, int line) {
  lua_pushfstring(L, "%s:%d", file, line);
  lua_setfield(L, -2, "origin");
}

void error_set_origin(lua_State *L, const struct origin *origin) {
  if (origin->line > 0) set_origin(L, origin->file, origin->line);
}

/* Replaces the message on top with an error object. */
static void make(lua_State *L, const struct codec *codec, enum failure_kind kind, int level) {
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  push_empty_error(L, codec);
  lua_insert(L, -2);
  lua_setfield(L, -2, "message");
  set_text(L, "kind", failure_kind_names[kind]);
  set_text(L, "thread", thread_name());
  if (level >= 0) {
    luaL_traceback(L, L, nullptr, level);
    lua_setfield(L, -2, "traceback");
  }
  const struct task *task = codec->task;
  const struct pool *pool = task ? task->future.pool : codec->own_pool;
  if (pool) set_text(L, "pool", pool->name);
  if (!task) return;
  set_text(L, "task", task_name(task));
  error_set_origin(L, &task->future.origin);
}

void error_make_from(lua_State *L, const struct codec *codec, enum failure_kind kind,
                     const struct origin *origin) {
  make(L, codec, kind, codec->task ? 0 : -1);
  error_set_origin(L, origin);
}

void error_make(lua_State *L, const struct codec *codec, enum failure_kind kind) {
  struct origin origin = {};
  if (!codec->task) find_origin(L, &origin);
  error_make_from(L, codec, kind, &origin);
}

void error_raise(lua_State *L, const struct codec *codec, enum failure_kind kind,
                 const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  lua_pushvfstring(L, format, arguments);
  va_end(arguments);
  error_make(L, codec, kind);
  raise_top(L);
}

static const char *push_brief(lua_State *L, int index) {
  int type = lua_type(L, index);
  bool is_short_string = type == LUA_TSTRING && lua_rawlen(L, index) <= LONGEST_SHOWN_FIELD;
  if (is_short_string || type == LUA_TNUMBER || type == LUA_TBOOLEAN)
    return luaL_tolstring(L, index, nullptr);
  return lua_pushfstring(L, "(a %s)", lua_typename(L, type));
}

/* An address in another state would tell the reader nothing. */
static void push_fields(lua_State *L) {
  lua_settop(L, 1);
  lua_pushliteral(L, "{");
  lua_pushnil(L);
  for (int shown = 0; lua_next(L, 1); shown++, lua_settop(L, 3)) {
    const char *format = shown == MOST_SHOWN_FIELDS ? "%s%s..." : "%s%s%s = %s";
    lua_pushfstring(L, format, lua_tostring(L, 2), shown > 0 ? ", " : "", push_brief(L, 3),
                    push_brief(L, 4));
    lua_replace(L, 2);
    if (shown == MOST_SHOWN_FIELDS) break;
  }
  lua_pushfstring(L, "%s}", lua_tostring(L, 2));
}

static int describe(lua_State *L) {
  if (!lua_istable(L, 1) || luaL_getmetafield(L, 1, "__tostring") != LUA_TNIL) {
    luaL_tolstring(L, 1, nullptr);
  } else if (lua_getfield(L, 1, "message") != LUA_TSTRING) {
    push_fields(L);
  }
  return 1;
}

const char *push_description(lua_State *L, const struct codec *codec, int index) {
  index = lua_absindex(L, index);
  lua_pushcfunction(L, describe);
  lua_pushvalue(L, index);
  if (!codec_try(L, codec, 1, 1)) {
    lua_pop(L, 1);
    lua_pushfstring(L, "(a %s whose __tostring failed)", luaL_typename(L, index));
  }
  return lua_tostring(L, -1);
}

void error_wrap(lua_State *L, const struct codec *codec, int level) {
  if (error_test(L, codec, -1)) return;
  push_description(L, codec, -1);
  make(L, codec, FAILURE_ERROR, level);
  lua_insert(L, -2);
  lua_setfield(L, -2, "value");
}

void error_push_copy(lua_State *L, const struct codec *codec) {
  int error = lua_gettop(L);
  push_empty_error(L, codec);
  for (lua_pushnil(L); lua_next(L, error);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, error + 1);
  }
}

/* The texts stay on the stack, which is what keeps them. */
static struct failure_facts read_facts(lua_State *L, int error) {
  struct failure_facts facts = {};
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  for (int i = 0; i < FIELD_COUNT; i++) {
    lua_getfield(L, error, failure_field_names[i]);
    facts.fields[i] = lua_tostring(L, -1);
  }
  if (!facts.fields[FIELD_MESSAGE]) facts.fields[FIELD_MESSAGE] = "(no message)";
  lua_getfield(L, error, "index");
  facts.index = lua_tointeger(L, -1);
  lua_getfield(L, error, "kind");
  const char *kind = lua_tostring(L, -1);
  for (int i = 0; kind && i < FAILURE_KIND_COUNT; i++) {
    if (strcmp(kind, failure_kind_names[i]) == 0) facts.kind = i;
  }
  return facts;
}

static int push_buffer(lua_State *L) {
  const struct buffer *text = lua_touserdata(L, 1);
  if (text->failed) raise_out_of_memory(L);
  lua_pushlstring(L, text->bytes, text->size);
  return 1;
}

void push_and_free_buffer(lua_State *L, struct buffer *text) {
  lua_pushcfunction(L, push_buffer);
  lua_pushlightuserdata(L, text);
  int status = lua_pcall(L, 1, 1, 0);
  buffer_free(text);
  if (status != LUA_OK) raise_top(L);
}

static int error_tostring(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  struct failure_facts facts = read_facts(L, 1);
  struct buffer text = {};
  failure_describe(&facts, &text);
  if (facts.fields[FIELD_TRACEBACK]) buffer_format(&text, "\n%s", facts.fields[FIELD_TRACEBACK]);
  push_and_free_buffer(L, &text);
  return 1;
}

static int error_concat(lua_State *L) {
  luaL_tolstring(L, 1, nullptr);
  luaL_tolstring(L, 2, nullptr);
  lua_concat(L, 2);
  return 1;
}

void error_open(lua_State *L, const struct codec *codec) {
  static const luaL_Reg metamethods[] = {
      {"__tostring", error_tostring}, {"__concat", error_concat}, {nullptr, nullptr}};
  codec_push_table(L, codec, TABLE_ERROR_METATABLE);
  luaL_setfuncs(L, metamethods, 0);
  set_text(L, "__name", "luapool.error");
  lua_pop(L, 1);
}

static int decode_error(lua_State *L) {
  struct codec *codec = codec_find(L);
  if (transfer_decode(L, codec, lua_touserdata(L, 1), DECODE_RESULT) == 1) return 1;
  lua_settop(L, 3); /* nil, value */
  if (error_test(L, codec, 3)) return 1;
  push_empty_error(L, codec);
  lua_pushvalue(L, 3);
  lua_setfield(L, -2, "value");
  if (lua_type(L, 3) == LUA_TSTRING) return 1;
  push_description(L, codec, 3);
  lua_setfield(L, -2, "message");
  return 1;
}

static bool is_missing(lua_State *L, const char *key) {
  int type = lua_getfield(L, -1, key);
  lua_pop(L, 1);
  return type == LUA_TNIL;
}

static void fill_in(lua_State *L, const char *key, const char *text) {
  if (text && is_missing(L, key)) set_text(L, key, text);
}

/* If this state cannot rebuild the raised value, the message stands in for it. */
static void push_encoded(lua_State *L, struct codec *codec, const struct failure *failure) {
  lua_pushcfunction(L, decode_error);
  lua_pushlightuserdata(L, (void *)&failure->encoded);
  if (codec_try(L, codec, 1, 1)) return;
  lua_pop(L, 1);
  push_empty_error(L, codec);
  set_text(L, "value", failure->facts.fields[FIELD_MESSAGE]);
}

void error_push(lua_State *L, struct codec *codec, const struct failure *failure) {
  const struct failure_facts *facts = &failure->facts;
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  if (failure->encoded.size > 0) {
    push_encoded(L, codec, failure);
  } else {
    push_empty_error(L, codec);
  }
  fill_in(L, "kind", failure_kind_names[facts->kind]);
  if (facts->origin_line > 0 && is_missing(L, "origin"))
    set_origin(L, facts->fields[FIELD_ORIGIN], facts->origin_line);
  for (int i = 0; i < FIELD_COUNT; i++) fill_in(L, failure_field_names[i], facts->fields[i]);
  if (facts->index <= 0) return;
  lua_pushinteger(L, facts->index);
  lua_setfield(L, -2, "index");
}

static int encode_error(lua_State *L) {
  struct encoding encoding = {.first = 1, .count = 1, .noun = "error"};
  transfer_encode(L, codec_find(L), &encoding, lua_touserdata(L, 2));
  return 0;
}

static bool try_encode(lua_State *L, struct codec *codec, int error, struct message *encoded) {
  lua_pushcfunction(L, encode_error);
  lua_pushvalue(L, error);
  lua_pushlightuserdata(L, encoded);
  return codec_try(L, codec, 2, 0);
}

/* On a copy, since the program may still have the error. */
static void encode_with_value_as_text(lua_State *L, struct codec *codec, int error,
                                      struct message *encoded) {
  push_empty_error(L, codec);
  lua_getfield(L, error, "message");
  lua_setfield(L, -2, "value");
  try_encode(L, codec, lua_gettop(L), encoded);
}

struct failure *error_to_failure(lua_State *L, struct codec *codec, const char *prefix) {
  int error = lua_gettop(L);
  if (prefix) {
    lua_pushfstring(L, "%s: %s", prefix, read_facts(L, error).fields[FIELD_MESSAGE]);
    lua_setfield(L, error, "message");
  }
  struct failure_facts facts = read_facts(L, error);
  struct message encoded = {};
  if (!try_encode(L, codec, error, &encoded)) encode_with_value_as_text(L, codec, error, &encoded);
  struct failure *failure = failure_new(&facts);
  if (failure_is_shared(failure)) {
    message_clear(&encoded);
  } else {
    failure->encoded = encoded;
  }
  lua_settop(L, error - 1);
  return failure;
}

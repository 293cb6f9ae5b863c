#include "binding/arguments.h"

#include <math.h>

#include "binding/binding.h"

/* About 127 years. Anything later is as good as never, and cannot overflow when it is added. */
constexpr double LONGEST_TIME = 4e9;
constexpr int LONGEST_SHOWN_STRING = 40;

const char *call_name(lua_State *L) {
  lua_Debug call;
  if (!lua_getstack(L, 0, &call) || !lua_getinfo(L, "f", &call)) return "luapool";
  const char *name = binding_name_of(lua_tocfunction(L, -1));
  lua_pop(L, 1);
  return name && *name != '_' ? name : "luapool";
}

static const char *push_value_text(lua_State *L, int index) {
  int type = lua_type(L, index);
  if (type == LUA_TNONE || type == LUA_TNIL) return "nil";
  if (type == LUA_TNUMBER || type == LUA_TBOOLEAN) return luaL_tolstring(L, index, nullptr);
  if (type == LUA_TSTRING && lua_rawlen(L, index) <= LONGEST_SHOWN_STRING) {
    return lua_pushfstring(L, "the string \"%s\"", lua_tostring(L, index));
  }
  const struct handle *handle = handle_test(L, index);
  return lua_pushfstring(L, handle && handle->kind == OBJECT_ARRAY ? "an %s" : "a %s",
                         handle ? handle_kind_names[handle->kind] : lua_typename(L, type));
}

void check_dot(lua_State *L, int index, const char *call) {
  static const char *const modules[] = {"luapool", "luapool.log", "luapool.reject", nullptr};
  if (!lua_istable(L, index)) return;
  codec_push_table(L, codec_find(L), TABLE_LOADED);
  for (const char *const *module = modules; *module; module++, lua_pop(L, 1)) {
    lua_getfield(L, -1, *module);
    if (!lua_rawequal(L, -1, index)) continue;
    const char *dot = strchr(call, '.');
    raise_usage(L, "%s: write %s.%s(...) with a dot, not a colon", call, *module,
                dot ? dot + 1 : call);
  }
  lua_pop(L, 1);
}

[[gnu::noinline]] void raise_bad_value(lua_State *L, int index, const char *what,
                                       const char *wanted) {
  if (index == 1) check_dot(L, index, call_name(L));
  const char *value = push_value_text(L, lua_absindex(L, index));
  raise_usage(L, "%s: %s must be %s, got %s", call_name(L), what, wanted, value);
}

[[gnu::noinline]] void raise_bad_self(lua_State *L, const char *kind) {
  const char *name = call_name(L);
  raise_usage(L, "%s: expected %s %s before the call, got %s; write %s:%s(...) with a colon", name,
              *kind == 'a' ? "an" : "a", kind, push_value_text(L, 1), kind, name);
}

struct handle *check_self_kind(lua_State *L, enum object_kind kind) {
  struct handle *handle = handle_test(L, 1);
  if (!handle || handle->kind != kind) raise_bad_self(L, handle_kind_names[kind]);
  return handle;
}

struct handle *check_self_handle(lua_State *L, enum object_kind kind) {
  struct handle *handle = check_self_kind(L, kind);
  handle_object(L, handle);
  return handle;
}

void *check_object(lua_State *L, int index, enum object_kind kind, const char *what) {
  const struct handle *handle = handle_test(L, index);
  if (handle && handle->kind == kind) return handle_object(L, handle);
  char wanted[32];
  snprintf(wanted, sizeof wanted, "a %s", handle_kind_names[kind]);
  raise_bad_value(L, index, what, wanted);
}

lua_Integer check_integer(lua_State *L, int index, const char *what) {
  int is_integer = false;
  lua_Integer value = lua_type(L, index) == LUA_TNUMBER ? lua_tointegerx(L, index, &is_integer) : 0;
  if (!is_integer) raise_bad_value(L, index, what, "an integer");
  return value;
}

const char *check_string(lua_State *L, int index, const char *what) {
  if (lua_type(L, index) != LUA_TSTRING) raise_bad_value(L, index, what, "a string");
  return lua_tostring(L, index);
}

void check_callable(lua_State *L, int index, const char *what, const char *wanted) {
  if (!is_callable(L, index)) raise_bad_value(L, index, what, wanted);
}

int64_t check_seconds(lua_State *L, int index, const char *what) {
  lua_Number seconds = lua_type(L, index) == LUA_TNUMBER ? lua_tonumber(L, index) : NAN;
  if (!(seconds >= 0)) raise_bad_value(L, index, what, "a number of seconds, 0 or more");
  return seconds > LONGEST_TIME ? NEVER : (int64_t)ceil(seconds * SECOND);
}

int64_t check_deadline(lua_State *L, int index) {
  if (lua_isnoneornil(L, index)) return NEVER;
  return time_after(platform_now(), check_seconds(L, index, "the timeout"));
}

size_t check_capacity(lua_State *L, int index, const char *what) {
  lua_Number count = lua_type(L, index) == LUA_TNUMBER ? lua_tonumber(L, index) : NAN;
  if (!(count >= 0) || count != floor(count)) {
    raise_bad_value(L, index, what, "a whole number, 0 or more, or math.huge");
  }
  return count >= (lua_Number)POOL_UNBOUNDED ? POOL_UNBOUNDED : (size_t)count;
}

bool check_wait(lua_State *L, struct interpreter *interpreter, enum wait_result result) {
  if (result == WAIT_INTERRUPTED) interrupt_raise(L, interpreter);
  return result == WAIT_READY;
}

[[gnu::noinline]] void prepare_timers(lua_State *L) {
  int error = timer_prepare();
  if (error != 0)
    raise_usage(L, "%s: cannot start the timer thread: %s", call_name(L), strerror(error));
}

void push_printable(lua_State *L, int index) {
  size_t size;
  const char *text = luaL_checklstring(L, index, &size);
  struct buffer escaped = {};
  buffer_add_printable(&escaped, text, size);
  push_and_free_buffer(L, &escaped);
}

void push_seconds(lua_State *L, int64_t nanoseconds) {
  lua_pushnumber(L, nanoseconds == NEVER ? HUGE_VAL : (lua_Number)nanoseconds / SECOND);
}

void push_capacity(lua_State *L, size_t capacity) {
  if (capacity == POOL_UNBOUNDED) {
    lua_pushnumber(L, HUGE_VAL);
  } else {
    lua_pushinteger(L, (lua_Integer)capacity);
  }
}

void set_boolean(lua_State *L, const char *key, bool value) {
  lua_pushboolean(L, value);
  lua_setfield(L, -2, key);
}

void set_integer(lua_State *L, const char *key, lua_Integer value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, key);
}

void set_seconds(lua_State *L, const char *key, int64_t nanoseconds) {
  push_seconds(L, nanoseconds);
  lua_setfield(L, -2, key);
}

void set_string(lua_State *L, const char *key, const char *value) {
  lua_pushstring(L, value);
  lua_setfield(L, -2, key);
}

/* A shared integer. It wraps around, as Lua's do. */
#include "binding/counter.h"

#include "binding/binding.h"

struct counter {
  struct object object;
  _Atomic lua_Integer value;
};

static _Atomic lua_Integer *check_value(lua_State *L) {
  return &((struct counter *)check_self(L, OBJECT_COUNTER))->value;
}

_Atomic lua_Integer *check_counter(lua_State *L, int index) {
  return &((struct counter *)check_object(L, index, OBJECT_COUNTER, "the counter"))->value;
}

static int new_counter(lua_State *L) {
  static const struct object_type type = {.kind = OBJECT_COUNTER};
  lua_Integer value = lua_isnoneornil(L, 1) ? 0 : check_integer(L, 1, "the value");
  struct handle *handle = handle_new(L, codec_of(L), OBJECT_COUNTER);
  struct counter *counter = handle_adopt(L, handle, object_new(&type, sizeof *counter));
  counter->value = value;
  handle_remember(L, -1);
  return 1;
}

static int add(lua_State *L) {
  _Atomic lua_Integer *value = check_value(L);
  lua_Integer amount = lua_isnoneornil(L, 2) ? 1 : check_integer(L, 2, "the amount");
  lua_pushinteger(L, luaL_intop(+, atomic_fetch_add(value, amount), amount));
  return 1;
}

static int get(lua_State *L) {
  lua_pushinteger(L, atomic_load(check_value(L)));
  return 1;
}

static int set(lua_State *L) {
  _Atomic lua_Integer *value = check_value(L);
  atomic_store(value, check_integer(L, 2, "the value"));
  return 0;
}

static int compare_and_set(lua_State *L) {
  _Atomic lua_Integer *value = check_value(L);
  lua_Integer expected = check_integer(L, 2, "the old value");
  lua_pushboolean(
      L, atomic_compare_exchange_strong(value, &expected, check_integer(L, 3, "the new value")));
  return 1;
}

static int counter_tostring(lua_State *L) {
  lua_pushfstring(L, "luapool.counter (%I)", atomic_load(check_value(L)));
  return 1;
}

const luaL_Reg counter_functions[] = {{"counter", new_counter}, {nullptr, nullptr}};

const luaL_Reg counter_methods[] = {{"add", add},
                                    {"get", get},
                                    {"set", set},
                                    {"compare_and_set", compare_and_set},
                                    {"__tostring", counter_tostring},
                                    {nullptr, nullptr}};

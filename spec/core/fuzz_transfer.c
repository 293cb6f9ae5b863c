/* The decoder only ever sees the encoder's output, so it is fuzzed through round trips: the input
 * steers the building of a graph, which must come back the same. */
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

#include "binding/binding.h"

static void check(lua_State *L, int status) {
  if (status == LUA_OK) return;
  fprintf(stderr, "%s\n", luaL_tolstring(L, -1, nullptr));
  abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  static lua_State *L;
  if (!L) {
    L = luaL_newstate();
    luaL_openlibs(L);
    luaL_requiref(L, "luapool.core", luaopen_luapool_core, false);
    check(L, luaL_dofile(L, "spec/stress/round_trip.lua"));
  }
  lua_pushvalue(L, -1);
  lua_pushlstring(L, (const char *)bytes, size);
  check(L, lua_pcall(L, 1, 0, 0));
  return 0;
}

/* What the benchmarks compare with and Lua cannot do: a bare thread with a Lua state. */
#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>

static void *open_state(void *) {
  lua_State *L = luaL_newstate();
  if (L) luaL_openlibs(L);
  return L;
}

static int close_state(lua_State *L) {
  lua_close(lua_touserdata(L, lua_upvalueindex(1)));
  return 0;
}

/* Returns a function that closes the state, so that closing need not be timed. */
static int bare_thread(lua_State *L) {
  pthread_t thread;
  void *state = nullptr;
  if (pthread_create(&thread, nullptr, open_state, nullptr) == 0) pthread_join(thread, &state);
  if (!state) return luaL_error(L, "cannot start a thread with a state");
  lua_pushlightuserdata(L, state);
  lua_pushcclosure(L, close_state, 1);
  return 1;
}

int luaopen_bench_floors(lua_State *L) {
  lua_pushcfunction(L, bare_thread);
  return 1;
}

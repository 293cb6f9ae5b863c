#include "runtime/protect.h"

#include <lualib.h>

#include "runtime/interrupt.h"
#include "transfer/standard.h"

/* Finding a level costs its depth, so the search is bounded. Beyond it the handler merely runs. */
constexpr int HANDLER_SEARCH_DEPTH = 2000;

/* Where both protected calls put their result flag; xpcall's handler is below it. Until xpcall has
 * a result, its slot holds the activation that made the call. */
enum { PCALL_RESULTS = 1, XPCALL_HANDLER = 1, XPCALL_RESULTS = 2 };

static unsigned stops(lua_State *L) { return engine_of(L)->interpreter->codec.stops; }

static int pass_error(lua_State *) { return 1; }

/* A nested task's stop ends with that task, and never reaches the calls of one that waits for it.
 */
static bool is_of_outer_task(lua_State *L, const lua_Debug *frame) {
  if (!lua_getlocal(L, frame, XPCALL_RESULTS)) return false;
  const struct activation *outer = engine_of(L)->interpreter->activation->outer;
  while (outer && outer != lua_touserdata(L, -1)) outer = outer->outer;
  lua_pop(L, 1);
  return outer != nullptr;
}

void protect_skip_message_handler(lua_State *L) {
  lua_Debug frame;
  for (int level = 1; level < HANDLER_SEARCH_DEPTH && lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "f", &frame);
    lua_CFunction function = lua_tocfunction(L, -1);
    lua_pop(L, 1);
    if (function == protect_xpcall && !is_of_outer_task(L, &frame)) {
      lua_pushcfunction(L, pass_error);
      lua_setlocal(L, &frame, XPCALL_HANDLER);
    }
    if (function == protect_xpcall || function == protect_pcall) return;
  }
}

static void raise_if_stopped(lua_State *L, unsigned stops_before) {
  if (stops(L) > stops_before) interrupt_raise_again(L, engine_of(L)->interpreter);
}

static int finish_call(lua_State *L, int status, unsigned stops_before, int results) {
  if (status == LUA_OK || status == LUA_YIELD) return lua_gettop(L) - results + 1;
  if (stops(L) > stops_before) interrupt_log_cleanup_error(L, engine_of(L)->interpreter);
  raise_if_stopped(L, stops_before);
  lua_pushboolean(L, false);
  lua_replace(L, results);
  return 2;
}

static int finish_pcall(lua_State *L, int status, lua_KContext stops_before) {
  return finish_call(L, status, (unsigned)stops_before, PCALL_RESULTS);
}

static int finish_xpcall(lua_State *L, int status, lua_KContext stops_before) {
  luaL_checkstack(L, 1, "too many results");
  lua_pushboolean(L, true);
  lua_replace(L, XPCALL_RESULTS);
  return finish_call(L, status, (unsigned)stops_before, XPCALL_RESULTS);
}

int protect_pcall(lua_State *L) {
  int arguments = lua_gettop(L) - 1;
  if (arguments < 0) luaL_checkany(L, 1);
  lua_KContext before = stops(L);
  lua_pushboolean(L, true);
  lua_insert(L, PCALL_RESULTS);
  return finish_pcall(L, lua_pcallk(L, arguments, LUA_MULTRET, 0, before, finish_pcall), before);
}

/* From function, handler, arguments to handler, true, function, arguments. */
int protect_xpcall(lua_State *L) {
  luaL_checktype(L, 2, LUA_TFUNCTION);
  int arguments = lua_gettop(L) - 2;
  lua_KContext before = stops(L);
  lua_pushvalue(L, 1);
  lua_insert(L, 3);
  lua_copy(L, 2, XPCALL_HANDLER);
  lua_pushlightuserdata(L, engine_of(L)->interpreter->activation);
  lua_replace(L, XPCALL_RESULTS);
  int status = lua_pcallk(L, arguments, LUA_MULTRET, XPCALL_HANDLER, before, finish_xpcall);
  return finish_xpcall(L, status, before);
}

int protect_load(lua_State *L) {
  unsigned before = stops(L);
  int results = standard_original(LUA_GNAME, "load")(L);
  raise_if_stopped(L, before);
  return results;
}

/* A hook that was set on the other coroutine just before the switch would be lost. */
static void switch_to(struct engine *engine, lua_State *coroutine) {
  engine->running = coroutine;
  atomic_signal_fence(memory_order_seq_cst);
  interrupt_rearm(engine);
}

/* Runs the coroutine's `__close` handlers. Returns false with the error on top of L. */
static bool close_coroutine(lua_State *L, lua_State *coroutine) {
  switch_to(engine_of(L), coroutine);
#if LUA_VERSION_RELEASE_NUM >= 50406
  int status = lua_closethread(coroutine, L);
#else
  int status = lua_resetthread(coroutine);
#endif
  switch_to(engine_of(L), L);
  if (status != LUA_OK) lua_xmove(coroutine, L, 1);
  return status == LUA_OK;
}

static bool has_died(lua_State *coroutine) { return lua_status(coroutine) > LUA_YIELD; }

static int refuse(lua_State *L, const char *reason) {
  lua_pushstring(L, reason);
  return -1;
}

/* Returns the number of results, or -1 with an error on top. */
static int resume(lua_State *L, lua_State *coroutine, int arguments, bool closes_on_error) {
  if (!lua_checkstack(coroutine, arguments)) return refuse(L, "too many arguments to resume");
  unsigned before = stops(L);
  bool was_dead = has_died(coroutine);
  int results = 0;
  lua_xmove(L, coroutine, arguments);
  switch_to(engine_of(L), coroutine);
  int status = lua_resume(coroutine, L, arguments, &results);
  switch_to(engine_of(L), L);
  if (stops(L) > before) {
    if (status != LUA_OK && !close_coroutine(L, coroutine))
      interrupt_log_cleanup_error(L, engine_of(L)->interpreter);
    raise_if_stopped(L, before);
  }
  if (status > LUA_YIELD) {
    lua_xmove(coroutine, L, 1);
    if (closes_on_error && !was_dead && has_died(coroutine)) close_coroutine(L, coroutine);
    raise_if_stopped(L, before);
    return -1;
  }
  if (!lua_checkstack(L, results + 1)) {
    lua_pop(coroutine, results);
    return refuse(L, "too many results to resume");
  }
  lua_xmove(coroutine, L, results);
  return results;
}

static lua_State *check_coroutine(lua_State *L) {
  lua_State *coroutine = lua_tothread(L, 1);
  luaL_argexpected(L, coroutine, 1, "thread");
  return coroutine;
}

int protect_resume(lua_State *L) {
  int results = resume(L, check_coroutine(L), lua_gettop(L) - 1, false);
  int count = results < 0 ? 1 : results;
  lua_pushboolean(L, results >= 0);
  lua_insert(L, -count - 1);
  return count + 1;
}

static int resume_wrapped(lua_State *L) {
  int results = resume(L, lua_tothread(L, lua_upvalueindex(1)), lua_gettop(L), true);
  if (results >= 0) return results;
  if (lua_type(L, -1) == LUA_TSTRING) {
    luaL_where(L, 1);
    lua_rotate(L, -2, 1);
    lua_concat(L, 2);
  }
  raise_top(L);
}

int protect_wrap(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_State *coroutine = lua_newthread(L);
  lua_pushvalue(L, 1);
  lua_xmove(L, coroutine, 1);
  lua_pushcclosure(L, resume_wrapped, 1);
  return 1;
}

int protect_close(lua_State *L) {
  lua_State *coroutine = check_coroutine(L);
  lua_Debug frame;
  if (lua_status(coroutine) == LUA_OK && lua_getstack(coroutine, 0, &frame)) {
    return luaL_error(L, "cannot close a %s coroutine", coroutine == L ? "running" : "normal");
  }
  unsigned before = stops(L);
  bool succeeded = close_coroutine(L, coroutine);
  raise_if_stopped(L, before);
  lua_pushboolean(L, succeeded);
  if (!succeeded) lua_insert(L, -2);
  return succeeded ? 1 : 2;
}

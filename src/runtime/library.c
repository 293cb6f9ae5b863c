#include "runtime/library.h"

#include <errno.h>
#include <lualib.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/interrupt.h"
#include "runtime/process.h"
#include "runtime/protect.h"
#include "transfer/error.h"

/* One write, which stdio does under the stream's lock. */
static int print_line(lua_State *L) {
  int count = lua_gettop(L);
  luaL_Buffer line;
  luaL_buffinit(L, &line);
  for (int i = 1; i <= count; i++) {
    if (i > 1) luaL_addchar(&line, '\t');
    luaL_tolstring(L, i, nullptr);
    luaL_addvalue(&line);
  }
  luaL_addchar(&line, '\n');
  size_t size = luaL_bufflen(&line);
  bool has_failed = fwrite(luaL_buffaddr(&line), 1, size, stdout) < size || fflush(stdout) != 0;
  /* This thread blocks the signal that would end the program when its reader has gone. */
  if (has_failed && errno == EPIPE) kill(getpid(), SIGPIPE);
  return 0;
}

int library_exit(lua_State *L) {
  struct interpreter *interpreter = interpreter_of(L);
  const struct activation *activation = interpreter->activation;
  const char *code = lua_isnoneornil(L, 1) ? "" : luaL_tolstring(L, 1, nullptr);
  luaL_where(L, 1);
  lua_pushfstring(L, "%sos.exit(%s) was called in a task or a hook", lua_tostring(L, -1), code);
  if (!activation || !activation->task || !activation->stop || activation->confines_exit)
    raise_top(L);
  lua_pushvalue(L, -1);
  error_wrap(L, &interpreter->codec, 0);
  struct failure *cause = error_to_failure(L, &interpreter->codec, nullptr);
  task_abort(activation->task,
             (struct abort_order){.reach = REACH_STARTED, .status = FUTURE_FAILED, .cause = cause});
  object_release(cause);
  if (atomic_load(activation->stop)) interrupt_raise(L, interpreter);
  raise_top(L);
}

static int touch_upvalue(lua_State *L, const char *name) {
  codec_distrust(codec_find(L));
  return standard_original(LUA_DBLIBNAME, name)(L);
}

static int get_upvalue(lua_State *L) { return touch_upvalue(L, "getupvalue"); }
static int set_upvalue(lua_State *L) { return touch_upvalue(L, "setupvalue"); }
static int join_upvalue(lua_State *L) { return touch_upvalue(L, "upvaluejoin"); }

/* It may have replaced the hook that a stop had just set. */
static int set_hook(lua_State *L) {
  standard_original(LUA_DBLIBNAME, "sethook")(L);
  interrupt_rearm(engine_of(L));
  return 0;
}

const struct standard_function library_replacements[] = {
    {protect_pcall, LUA_GNAME, "pcall"},
    {protect_xpcall, LUA_GNAME, "xpcall"},
    {protect_load, LUA_GNAME, "load"},
    {print_line, LUA_GNAME, "print"},
    {protect_resume, LUA_COLIBNAME, "resume"},
    {protect_wrap, LUA_COLIBNAME, "wrap"},
    {protect_close, LUA_COLIBNAME, "close"},
    {process_execute, LUA_OSLIBNAME, "execute"},
    {library_exit, LUA_OSLIBNAME, "exit"},
    {process_open, LUA_IOLIBNAME, "popen"},
    {get_upvalue, LUA_DBLIBNAME, "getupvalue"},
    {set_upvalue, LUA_DBLIBNAME, "setupvalue"},
    {join_upvalue, LUA_DBLIBNAME, "upvaluejoin"},
    {set_hook, LUA_DBLIBNAME, "sethook"},
    {}};

/* Lua seeds from the second and the state's address, which a later worker can repeat. */
static void seed_random(lua_State *L) {
  lua_getglobal(L, LUA_MATHLIBNAME);
  lua_getfield(L, -1, "randomseed");
  lua_pushinteger(L, platform_now());
  lua_pushinteger(L, (lua_Integer)unique_number());
  lua_call(L, 2, 0);
  lua_pop(L, 1);
}

void library_install(lua_State *L) {
  for (const struct standard_function *entry = library_replacements; entry->function; entry++) {
    lua_getglobal(L, entry->library);
    lua_pushcfunction(L, entry->function);
    lua_setfield(L, -2, entry->name);
    lua_pop(L, 1);
  }
  seed_random(L);
}

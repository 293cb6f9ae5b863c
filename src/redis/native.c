#include "redis/native.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static int host_name(lua_State *L) {
  char name[256] = "";
  gethostname(name, sizeof name - 1);
  lua_pushstring(L, name);
  return 1;
}

/* Takes seconds and two descriptors, where -1 is none. Returns whether the first is readable. */
static int await_readable(lua_State *L) {
  struct pollfd sources[] = {{(int)luaL_checkinteger(L, 2), POLLIN, 0},
                             {(int)luaL_checkinteger(L, 3), POLLIN, 0}};
  int ready = poll(sources, 2, (int)ceil(fmax(0, luaL_checknumber(L, 1)) * 1000));
  lua_pushboolean(L, ready > 0 && sources[0].revents != 0);
  return 1;
}

/* From its first call on, SIGTERM and SIGINT reach this thread only through it. Waits up to the
 * given seconds, less than one, and returns whether one came. */
static int await_stop_signal(lua_State *L) {
  struct timespec timeout = {.tv_nsec = (long)(luaL_checknumber(L, 1) * 1e9)};
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  lua_pushboolean(L, sigtimedwait(&signals, nullptr, &timeout) > 0);
  return 1;
}

[[gnu::visibility("default")]] int luaopen_luapool_redis_native(lua_State *L) {
  static const luaL_Reg functions[] = {{"connect", connection_connect},
                                       {"pack_head", message_pack_head},
                                       {"pack_list", message_pack_list},
                                       {"match", message_match},
                                       {"unpack_list", message_unpack_list},
                                       {"unpack", message_unpack},
                                       {"host_name", host_name},
                                       {"await_readable", await_readable},
                                       {"await_stop_signal", await_stop_signal},
                                       {nullptr, nullptr}};
  connection_open(L);
  luaL_newlib(L, functions);
  lua_pushinteger(L, MESSAGE_VALUE_LIMIT);
  lua_setfield(L, -2, "most_values");
  return 1;
}

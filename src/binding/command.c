/* What the `luapool` command needs to stream its input, and to end in order. */
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "binding/binding.h"

#define READ_SIZE ((size_t)256 << 10)
#define POLL_MILLISECONDS 100 /* bounds the delay of a Ctrl-C that comes just before the call */

/* Waits a little for stdin, or for another descriptor. Returns the bytes that stdin has, which may
 * be none; nil at its end; or nil and a reason. */
static int read_input(lua_State *L) {
  struct pollfd sources[] = {{STDIN_FILENO, POLLIN, 0}, {(int)luaL_checkinteger(L, 1), POLLIN, 0}};
  luaL_Buffer bytes;
  char *room = luaL_buffinitsize(L, &bytes, READ_SIZE);
  bool is_ready = poll(sources, 2, POLL_MILLISECONDS) > 0 && sources[0].revents != 0;
  ssize_t size = is_ready ? read(STDIN_FILENO, room, READ_SIZE) : 0;
  if (is_ready && size == 0) return 0;
  if (size < 0 && errno != EINTR && errno != EAGAIN) return luaL_fileresult(L, false, "stdin");
  luaL_pushresultsize(&bytes, size > 0 ? (size_t)size : 0);
  return 1;
}

/* Takes text, a position and a number. Returns where that many whole lines end, and how many there
 * really are. */
static int span_lines(lua_State *L) {
  size_t size;
  const char *text = luaL_checklstring(L, 1, &size);
  size_t at = (size_t)luaL_checkinteger(L, 2) - 1;
  lua_Integer most = luaL_checkinteger(L, 3);
  lua_Integer count = 0;
  for (const char *end; count < most && at < size && (end = memchr(text + at, '\n', size - at));
       count++) {
    at = (size_t)(end - text) + 1;
  }
  lua_pushinteger(L, (lua_Integer)at);
  lua_pushinteger(L, count);
  return 2;
}

static int note_ctrl_c(lua_State *L) {
  const char *message = lua_type(L, 1) == LUA_TSTRING ? lua_tostring(L, 1) : NULL;
  lua_pushboolean(L, interrupt_note_ctrl_c(interpreter_of(L), message));
  return 1;
}

static int finish_pools(lua_State *L) {
  struct interpreter *interpreter = interpreter_of(L);
  if (!interpreter->engine) host_finish(interpreter_host(L, interpreter));
  return 0;
}

const luaL_Reg command_functions[] = {{"read_input", read_input},
                                      {"span_lines", span_lines},
                                      {"note_ctrl_c", note_ctrl_c},
                                      {"finish_pools", finish_pools},
                                      {NULL, NULL}};

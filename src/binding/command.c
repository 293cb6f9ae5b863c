/* What the `luapool` command needs to stream its input, and to end in order. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "binding/binding.h"
#include "core/channel.h"
#include "transfer/transfer.h"

constexpr size_t READ_SIZE = 256 << 10;
constexpr int POLL_MILLISECONDS = 40;

/* Returns a descriptor of stdin that no child inherits. Children get nothing, and cannot eat items.
 */
static int claim_input(lua_State *L) {
  int descriptor = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (descriptor < 0 || !freopen("/dev/null", "r", stdin))
    return luaL_fileresult(L, false, "stdin");
  lua_pushinteger(L, descriptor);
  return 1;
}

/* Waits a little for stdin, or for another descriptor. Returns the bytes that stdin has, which may
 * be none; nil at its end; or nil and a reason. */
static int read_input(lua_State *L) {
  struct pollfd sources[] = {{(int)luaL_checkinteger(L, 1), POLLIN, 0},
                             {(int)luaL_checkinteger(L, 2), POLLIN, 0}};
  luaL_Buffer bytes;
  char *room = luaL_buffinitsize(L, &bytes, READ_SIZE);
  bool is_ready = poll(sources, 2, POLL_MILLISECONDS) > 0 && sources[0].revents != 0;
  ssize_t size = is_ready ? read(sources[0].fd, room, READ_SIZE) : 0;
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

/* Its upvalues are the text, and the offset of the next line. */
static int next_line(lua_State *L) {
  size_t size;
  const char *text = lua_tolstring(L, lua_upvalueindex(1), &size);
  size_t at = (size_t)lua_tointeger(L, lua_upvalueindex(2));
  const char *end = at < size ? memchr(text + at, '\n', size - at) : nullptr;
  if (!end) return 0;
  lua_pushinteger(L, end + 1 - text);
  lua_replace(L, lua_upvalueindex(2));
  lua_pushlstring(L, text + at, (size_t)(end - text) - at);
  return 1;
}

/* As gmatch would, but that takes long over each byte. */
static int each_line(lua_State *L) {
  luaL_checktype(L, 1, LUA_TSTRING);
  lua_settop(L, 1);
  lua_pushinteger(L, 0);
  lua_pushcclosure(L, next_line, 2);
  return 1;
}

/* The message that an error object for the value would have, without the cost of making one. */
static int error_message(lua_State *L) {
  if (error_test(L, codec_of(L), 1))
    lua_getfield(L, 1, "message");
  else
    push_description(L, codec_of(L), 1);
  return 1;
}

static int note_ctrl_c(lua_State *L) {
  const char *message = lua_type(L, 1) == LUA_TSTRING ? lua_tostring(L, 1) : nullptr;
  lua_pushboolean(L, interrupt_note_ctrl_c(interpreter_of(L), message));
  return 1;
}

/* Empties a channel of strings, and returns them as lines. */
static int take_lines(lua_State *L) {
  const struct handle *handle = check_self_handle(L, OBJECT_CHANNEL);
  struct buffer lines = {};
  for (size_t left = channel_length(handle->object); left > 0; left--) {
    struct message message;
    if (!channel_poll(handle->object, &message)) break;
    if (transfer_add_first_string(&lines, &message)) buffer_add_text(&lines, "\n");
    message_clear(&message);
  }
  push_and_free_buffer(L, &lines);
  return 1;
}

/* Does what the end of the program does for its pools, Ctrl-C included; with false, only reports.
 */
static int finish_pools(lua_State *L) {
  struct host *host = interpreter_host(L, interpreter_of(L));
  signal(SIGINT, SIG_DFL);
  if (lua_toboolean(L, 1))
    host_finish(host);
  else
    report_all_unobserved(host, true);
  return 0;
}

/* A shell only stops its loop if the command has died of the signal. */
static int die_of_ctrl_c(lua_State *) {
  fflush(stdout);
  signal(SIGINT, SIG_DFL);
  raise(SIGINT);
  return 0;
}

const luaL_Reg command_functions[] = {
    {"claim_input", claim_input},     {"read_input", read_input},
    {"take_lines", take_lines},       {"die_of_ctrl_c", die_of_ctrl_c},
    {"span_lines", span_lines},       {"note_ctrl_c", note_ctrl_c},
    {"finish_pools", finish_pools},   {"each_line", each_line},
    {"error_message", error_message}, {nullptr, nullptr}};

/* Functions that belong to no handle: time, the current thread, the log, errors. */
#include <errno.h>

#include "binding/binding.h"
#include "runtime/driver.h"
#include "transfer/transfer.h"

static int now(lua_State *L) {
  push_seconds(L, platform_now());
  return 1;
}

static int cpus(lua_State *L) {
  lua_pushinteger(L, platform_cpu_count());
  return 1;
}

static int sleep_for(lua_State *L) {
  struct interpreter *interpreter = interpreter_of(L);
  int64_t deadline = time_after(platform_now(), check_seconds(L, 1, "the time"));
  struct wait wait = interrupt_wait(interpreter, deadline);
  while (check_wait(L, interpreter, wait_sleep(&wait))) continue;
  return 0;
}

static int current_thread_name(lua_State *L) {
  lua_pushstring(L, thread_name());
  return 1;
}

static int current_worker(lua_State *L) {
  driver_push_worker(L, interpreter_of(L));
  return 1;
}

static int current_context(lua_State *L) {
  struct codec *codec = codec_of(L);
  const struct context *context = codec->task ? codec->task->future.context : nullptr;
  if (context) return transfer_decode(L, codec, &context->fields, DECODE_RESULT);
  lua_pushnil(L);
  return 1;
}

static enum log_level check_level(lua_State *L) {
  static const char *const names[] = {"debug", "info", "warn", "error", nullptr};
  return luaL_checkoption(L, 1, nullptr, names);
}

static int write_log(lua_State *L) {
  size_t size;
  const char *text = luaL_checklstring(L, 2, &size);
  log_write(check_level(L), text, size, nullptr);
  return 0;
}

static int is_logged(lua_State *L) {
  lua_pushboolean(L, log_is_enabled(check_level(L)));
  return 1;
}

static int set_log_level(lua_State *L) {
  log_set_level(check_level(L));
  return 0;
}

static int set_log_file(lua_State *L) {
  const char *path = luaL_optstring(L, 1, nullptr);
  errno = log_set_file(path);
  return luaL_fileresult(L, errno == 0, path);
}

static int printable(lua_State *L) {
  push_printable(L, 1);
  return 1;
}

static int terminal_size(lua_State *L) {
  int columns;
  int rows;
  if (!platform_terminal_size((int)luaL_checkinteger(L, 1), &columns, &rows)) return 0;
  lua_pushinteger(L, columns);
  lua_pushinteger(L, rows);
  return 2;
}

/* An empty table with room for so many items. */
static int new_list(lua_State *L) {
  lua_Integer size = luaL_checkinteger(L, 1);
  lua_createtable(L, size > 0 && size <= INT_MAX ? (int)size : 0, 1);
  return 1;
}

static int refuse_colon(lua_State *L) {
  check_dot(L, 1, luaL_checkstring(L, 2));
  return 0;
}

static int is_error(lua_State *L) {
  if (lua_gettop(L) > 1) check_dot(L, 1, "is_error");
  lua_pushboolean(L, error_test(L, codec_of(L), 1));
  return 1;
}

static int test_callable(lua_State *L) {
  lua_pushboolean(L, is_callable(L, 1));
  return 1;
}

static int raise_at_caller(lua_State *L) { raise_usage(L, "%s", luaL_checkstring(L, 1)); }

static int new_error(lua_State *L) {
  enum failure_kind kind = luaL_checkoption(L, 1, nullptr, failure_kind_names);
  luaL_checkstring(L, 2);
  lua_settop(L, 2);
  error_make(L, codec_of(L), kind);
  return 1;
}

/* A message handler. */
static int capture_error(lua_State *L) {
  lua_settop(L, 1);
  error_wrap(L, codec_of(L), 1);
  return 1;
}

/* A new error object for a value that is not being raised, and so gets no traceback. */
static int copy_error(lua_State *L) {
  lua_settop(L, 1);
  error_wrap(L, codec_of(L), -1);
  error_push_copy(L, codec_of(L));
  return 1;
}

static int type_of(lua_State *L) {
  const struct handle *handle = handle_test(L, 1);
  const char *name = !handle && luaL_testudata(L, 1, VIEW_TYPE) ? "view" : nullptr;
  lua_pushstring(L, handle ? handle_kind_names[handle->kind] : name);
  return 1;
}

static int locate_library(lua_State *L) {
  set_library_directory(luaL_checkstring(L, 1));
  return 0;
}

static int unobserved_count(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)report_count());
  return 1;
}

static int guard(lua_State *L) {
  struct codec *codec = codec_of(L);
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_checktype(L, 2, LUA_TFUNCTION);
  lua_settop(L, 2);
  codec_remember(L, codec, TABLE_GUARDED);
  codec->has_guards = true;
  codec_distrust(codec);
  return 0;
}

const luaL_Reg basic_functions[] = {{"now", now},
                                    {"cpus", cpus},
                                    {"sleep", sleep_for},
                                    {"thread_name", current_thread_name},
                                    {"worker", current_worker},
                                    {"context", current_context},
                                    {"write_log", write_log},
                                    {"is_logged", is_logged},
                                    {"set_log_level", set_log_level},
                                    {"set_log_file", set_log_file},
                                    {"printable", printable},
                                    {"terminal_size", terminal_size},
                                    {"new_list", new_list},
                                    {"check_dot", refuse_colon},
                                    {"is_error", is_error},
                                    {"is_callable", test_callable},

                                    {"raise", raise_at_caller},
                                    {"new_error", new_error},
                                    {"capture_error", capture_error},
                                    {"copy_error", copy_error},
                                    {"type", type_of},
                                    {"locate_library", locate_library},
                                    {"unobserved_count", unobserved_count},
                                    {"guard", guard},
                                    {nullptr, nullptr}};

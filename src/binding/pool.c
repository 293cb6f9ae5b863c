/* A pool's methods that start and end things. */
#include "binding/binding.h"
#include "binding/rejection.h"
#include "core/worker.h"

constexpr int64_t PATIENCE_ON_ERROR = 5 * SECOND;
constexpr int64_t PATIENCE_ON_CTRL_C = 100 * MILLISECOND;

static int prestart(lua_State *L) {
  lua_pushinteger(L, pool_prestart(check_self(L, OBJECT_POOL)));
  return 1;
}

static int state(lua_State *L) {
  lua_pushstring(L, pool_state_name(pool_state(check_self(L, OBJECT_POOL))));
  return 1;
}

static int shutdown(lua_State *L) {
  pool_shutdown(check_self(L, OBJECT_POOL));
  return 0;
}

static int list_stopped(lua_State *L) {
  const struct buffer *list = lua_touserdata(L, 1);
  const struct stopped_task *stopped = (const struct stopped_task *)list->bytes;
  int count = (int)(list->size / sizeof *stopped);
  if (list->failed) raise_out_of_memory(L);
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) {
    push_rejected(L, stopped[i].heir, &stopped[i].task->future, REFUSED_SHUTDOWN);
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

static int shutdown_now(lua_State *L) {
  struct buffer list = {};
  pool_shutdown_now(check_self(L, OBJECT_POOL), &list);
  lua_pushcfunction(L, list_stopped);
  lua_pushlightuserdata(L, &list);
  int status = lua_pcall(L, 1, 1, 0);
  const struct stopped_task *stopped = (const struct stopped_task *)list.bytes;
  for (size_t i = 0; i < list.size / sizeof *stopped; i++) {
    object_release(stopped[i].task);
    object_release(stopped[i].heir);
  }
  buffer_free(&list);
  if (status != LUA_OK) raise_top(L);
  return 1;
}

typedef enum wait_result pool_wait(struct pool *pool, const struct wait *wait);

static bool wait_until(lua_State *L, const struct handle *handle, pool_wait *await,
                       int64_t deadline) {
  struct interpreter *interpreter = interpreter_at(handle);
  bool is_inside = handle->object == interpreter->codec.own_pool;
  if (deadline == NEVER && is_inside && (interpreter->worker || await == pool_await_termination)) {
    raise_usage(L, "%s: a pool's own task or hook would wait for itself for ever", call_name(L));
  }
  struct wait wait = interrupt_wait(interpreter, deadline);
  return check_wait(L, interpreter, await(handle->object, &wait));
}

static int wait_idle(lua_State *L) {
  const struct handle *handle = check_self_handle(L, OBJECT_POOL);
  lua_pushboolean(L, wait_until(L, handle, pool_await_idle, check_deadline(L, 2)));
  return 1;
}

static int await_termination(lua_State *L) {
  const struct handle *handle = check_self_handle(L, OBJECT_POOL);
  lua_pushboolean(L, wait_until(L, handle, pool_await_termination, check_deadline(L, 2)));
  return 1;
}

static bool await_end(lua_State *L, const struct handle *handle, int64_t timeout) {
  return wait_until(L, handle, pool_await_termination, time_after(platform_now(), timeout));
}

static void stop_and_log(struct pool *pool, const char *reason) {
  size_t count = pool_shutdown_now(pool, nullptr);
  if (count == 0) return;
  log_format(LOG_WARN, "pool %s: cancelled %zu task%s %s", pool->name, count, count == 1 ? "" : "s",
             reason);
}

static bool close_within(lua_State *L, const struct handle *handle, int64_t timeout) {
  pool_shutdown(handle->object);
  if (await_end(L, handle, timeout)) return true;
  stop_and_log(handle->object, "that did not end in time as it closed");
  return await_end(L, handle, timeout);
}

static int close_pool(lua_State *L) {
  const struct handle *handle = check_self_handle(L, OBJECT_POOL);
  int64_t timeout = lua_isnoneornil(L, 2) ? NEVER : check_seconds(L, 2, "the timeout");
  lua_pushboolean(L, close_within(L, handle, timeout));
  return 1;
}

static int close_scope(lua_State *L) {
  const struct handle *handle = handle_test(L, 1);
  if (!handle || !handle->object || handle->generation != process_generation()) return 0;
  struct interpreter *interpreter = interpreter_at(handle);
  bool has_error = !lua_isnoneornil(L, 2);
  interrupt_note_ctrl_c(interpreter, lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : nullptr);
  int64_t interrupted_at =
      has_error && !interpreter->engine ? interpreter->host->interrupted_at : 0;
  if (interrupted_at != 0) {
    stop_and_log(handle->object, "after Ctrl-C");
    pool_await_termination(handle->object,
                           &(struct wait){.deadline = interrupted_at + PATIENCE_ON_CTRL_C});
  } else {
    close_within(L, handle, has_error ? PATIENCE_ON_ERROR : NEVER);
  }
  return 0;
}

static int add_if_live(lua_State *L) {
  struct pool *pool = lua_touserdata(L, 2);
  bool is_listed =
      pool_state(pool) != POOL_TERMINATED || (lua_toboolean(L, 3) && pool->is_remembered);
  if (!is_listed || pool->host->front) return 0;
  handle_push(L, codec_of(L), pool);
  lua_rawseti(L, 1, (lua_Integer)lua_rawlen(L, 1) + 1);
  return 0;
}

/* With true, lists the remembered pools too. */
static int list_pools(lua_State *L) {
  bool with_remembered = lua_isboolean(L, 1) && lua_toboolean(L, 1);
  lua_newtable(L);
  for (struct pool *pool = host_next_pool(nullptr); pool; pool = host_next_pool(pool)) {
    lua_pushcfunction(L, add_if_live);
    lua_pushvalue(L, -2);
    lua_pushlightuserdata(L, pool);
    lua_pushboolean(L, with_remembered);
    if (lua_pcall(L, 3, 0, 0) == LUA_OK) continue;
    object_release(pool);
    raise_top(L);
  }
  return 1;
}

static int remember_pools(lua_State *L) {
  host_remember_pools(interpreter_host(L, interpreter_of(L)));
  return 0;
}

static int pool_name(lua_State *L) {
  lua_pushstring(L, ((const struct pool *)check_self(L, OBJECT_POOL))->name);
  return 1;
}

const luaL_Reg pool_functions[] = {{"pools", list_pools},
                                   {"pool_name", pool_name},
                                   {"remember_pools", remember_pools},
                                   {nullptr, nullptr}};

const luaL_Reg pool_methods[] = {{"prestart", prestart},   {"state", state},
                                 {"shutdown", shutdown},   {"shutdown_now", shutdown_now},
                                 {"wait_idle", wait_idle}, {"await_termination", await_termination},
                                 {"close", close_pool},    {"__close", close_scope},
                                 {nullptr, nullptr}};

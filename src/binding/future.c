/* Waiting for futures, cancelling them, and promises. */
#include "binding/future.h"

#include "binding/binding.h"
#include "binding/relay.h"
#include "core/relay.h"
#include "core/worker.h"
#include "transfer/transfer.h"

static bool is_running_here(const struct interpreter *interpreter, const struct future *future) {
  if (future_status(future) == FUTURE_PENDING) return false;
  const struct activation *activation = interpreter->activation;
  while (activation && (const void *)activation->task != future) activation = activation->outer;
  return activation != nullptr;
}

static void check_join(lua_State *L, struct interpreter *interpreter, enum join_result result) {
  if (result == JOIN_INTERRUPTED) interrupt_raise(L, interpreter);
  if (result == JOIN_NO_MEMORY) raise_out_of_memory(L);
  if (result == JOIN_TOO_DEEP) {
    raise_usage(L, "tasks wait for one another more than %d levels deep", NESTING_LIMIT);
  }
}

/* Returns whether the future has settled. The timeout is in slot 2. */
static bool await(lua_State *L, const struct handle *handle) {
  struct future *future = handle->object;
  struct interpreter *interpreter = interpreter_at(handle);
  int64_t deadline = check_deadline(L, 2);
  if (future_is_settled(future)) return true;
  if (deadline == NEVER && is_running_here(interpreter, future)) {
    raise_usage(L, "%s: this future's task is waiting for the caller, which would never end",
                call_name(L));
  }
  struct wait wait = interrupt_wait(interpreter, deadline);
  bool polls = deadline != NEVER && lua_tonumber(L, 2) == 0;
  if (polls && !wait.is_interrupted(wait.context)) return false;
  if (deadline != NEVER || !interpreter->worker) {
    return check_wait(L, interpreter, future_wait(future, &wait));
  }
  check_join(L, interpreter, worker_join(interpreter->worker, future, &wait, L));
  return true;
}

static void push_timeout_error(lua_State *L, const struct handle *handle) {
  struct future *future = handle->object;
  const struct task *task = task_of(future);
  const struct pool *pool = future->pool;
  lua_pushfstring(L, "not settled within %s s", luaL_tolstring(L, 2, nullptr));
  error_make(L, handle->codec, FAILURE_TIMEOUT);
  if (task) set_string(L, "task", task_name(task));
  if (pool) set_string(L, "pool", pool->name);
}

/* Returns whether the future is done; if not, it has pushed the error. */
[[gnu::noinline]] static bool await_outcome(lua_State *L, const struct handle *handle) {
  struct future *future = handle->object;
  if (!await(L, handle)) {
    push_timeout_error(L, handle);
  } else if (future_status(future) != FUTURE_DONE) {
    error_push(L, handle->codec, future->failure);
    atomic_store(&future->observed, true);
  } else {
    return true;
  }
  return false;
}

static inline bool await_success(lua_State *L, const struct handle *handle) {
  const struct future *future = handle->object;
  if (future_status(future) != FUTURE_DONE || lua_gettop(L) > 1) return await_outcome(L, handle);
  if (future->successor) task_prefetch(future->successor); /* likely to be asked for soon */
  return true;
}

static int push_results(lua_State *L, const struct handle *handle) {
  const struct message *result = future_result(handle->object);
  if (transfer_push_scalars(L, result)) return (int)result->value_count;
  return transfer_decode(L, handle->codec, result, DECODE_RESULT);
}

[[gnu::flatten]] int future_get(lua_State *L) {
  struct handle *handle = check_self_kind(L, OBJECT_FUTURE);
  bool is_first_use = handle->state == HANDLE_UNUSED;
  handle_object(L, handle);
  if (is_first_use) handle->state = HANDLE_JOINING;
  if (!await_success(L, handle)) raise_top(L);
  int count = push_results(L, handle);
  if (handle->state == HANDLE_JOINING) handle_make_receipt(handle);
  return count;
}

static int decode_results(lua_State *L) { return push_results(L, lua_touserdata(L, 1)); }

static int result(lua_State *L) {
  const struct handle *handle = check_self_handle(L, OBJECT_FUTURE);
  lua_settop(L, 2);
  lua_pushboolean(L, true);
  if (await_success(L, handle)) {
    lua_pushcfunction(L, decode_results);
    lua_pushvalue(L, 1);
    if (codec_try(L, handle->codec, 1, LUA_MULTRET)) return lua_gettop(L) - 2;
    error_wrap(L, handle->codec, -1);
  }
  lua_pushboolean(L, false);
  lua_insert(L, -2);
  return 2;
}

static int wait(lua_State *L) {
  lua_pushboolean(L, await(L, check_self_handle(L, OBJECT_FUTURE)));
  return 1;
}

static const char *status_name(const struct future *future) {
  static const char *const names[] = {"pending", "running", "running",  nullptr,
                                      "done",    "failed",  "cancelled"};
  return names[future_await_claimant(future)];
}

static int status(lua_State *L) {
  lua_pushstring(L, status_name(check_self(L, OBJECT_FUTURE)));
  return 1;
}

static int cancel(lua_State *L) {
  lua_pushboolean(L, cancel_anywhere(L, check_self(L, OBJECT_FUTURE), false));
  return 1;
}

static int interrupt(lua_State *L) {
  lua_pushboolean(L, cancel_anywhere(L, check_self(L, OBJECT_FUTURE), true));
  return 1;
}

static int delay(lua_State *L) {
  const struct task *task = task_of(check_self(L, OBJECT_FUTURE));
  bool is_timed = task && task->uses_timer && !future_is_settled(&task->future);
  int64_t due_at = is_timed ? task->due_at : 0;
  int64_t now = platform_now();
  push_seconds(L, due_at == NEVER ? NEVER : due_at > now ? due_at - now : 0);
  return 1;
}

[[gnu::flatten]] static int new_promise(lua_State *L) {
  struct codec *codec = codec_of(L);
  struct handle *handle = handle_new(L, codec, OBJECT_FUTURE);
  struct future *promise =
      handle_adopt_future(handle, allocated(L, promise_new(&codec->spare_blocks)));
  find_origin(L, &promise->origin);
  return 1;
}

static const struct handle *check_promise(lua_State *L) {
  const struct handle *handle = check_self_handle(L, OBJECT_FUTURE);
  if (!future_is_promise(handle->object) && !relay_of(handle->object)) {
    raise_usage(L, "%s: only a future from luapool.promise() can be settled by hand", call_name(L));
  }
  return handle;
}

[[gnu::flatten]] static int resolve(lua_State *L) {
  const struct handle *handle = check_promise(L);
  struct future *promise = handle->object;
  struct message values = {};
  struct encoding encoding = {
      .first = 2, .count = lua_gettop(L) - 1, .noun = "value", .is_numbered = true};
  transfer_encode(L, handle->codec, &encoding, &values);
  lua_pushboolean(L, future_resolve(promise, &values));
  return 1;
}

static int fail(lua_State *L) {
  const struct handle *handle = check_promise(L);
  struct future *promise = handle->object;
  lua_settop(L, 2);
  error_wrap(L, handle->codec, 1);
  if (relay_of(promise)) error_set_origin(L, &promise->origin);
  struct failure *failure = error_to_failure(L, handle->codec, nullptr);
  bool is_first = future_claim(promise);
  if (is_first) {
    future_set_failure(promise, FUTURE_FAILED, failure);
    future_settle(promise, FUTURE_FAILED);
  } else {
    object_release(failure);
  }
  lua_pushboolean(L, is_first);
  return 1;
}

/* On a worker, runs what the future needs of its pool, without waiting for anything else. */
static int help(lua_State *L) {
  const struct handle *handle = check_self_handle(L, OBJECT_FUTURE);
  struct interpreter *interpreter = interpreter_at(handle);
  struct wait wait = interrupt_wait(interpreter, NEVER);
  if (interpreter->worker)
    check_join(L, interpreter, worker_help(interpreter->worker, handle->object, &wait, L));
  return 0;
}

static int future_tostring(lua_State *L) {
  struct future *future = check_self(L, OBJECT_FUTURE);
  const struct task *task = task_of(future);
  const struct pool *pool = future->pool;
  if (task) {
    lua_pushfstring(L, "luapool.future of task %s in pool %s (%s)", task_name(task), pool->name,
                    status_name(future));
  } else {
    lua_pushfstring(L, "luapool.%s from %s:%d (%s)",
                    future_is_promise(future) ? "promise" : "future", future->origin.file,
                    future->origin.line, status_name(future));
  }
  return 1;
}

const luaL_Reg future_functions[] = {{"promise", new_promise}, {"help", help}, {nullptr, nullptr}};

const luaL_Reg future_methods[] = {{"get", future_get}, {"result", result},
                                   {"wait", wait},      {"status", status},
                                   {"cancel", cancel},  {"interrupt", interrupt},
                                   {"delay", delay},    {"resolve", resolve},
                                   {"fail", fail},      {"__tostring", future_tostring},
                                   {nullptr, nullptr}};

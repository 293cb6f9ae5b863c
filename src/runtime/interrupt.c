#include "runtime/interrupt.h"

#include <signal.h>

#include "runtime/allocator.h"
#include "runtime/process.h"
#include "runtime/protect.h"
#include "runtime/signal.h"
#include "transfer/error.h"

#define CTRL_C_MESSAGE "interrupted!"

static bool is_stop_pending(const struct interpreter *interpreter) {
  const struct activation *activation = interpreter ? interpreter->activation : nullptr;
  return activation && activation->stop && atomic_load(activation->stop);
}

static void enforce_memory_limit(lua_State *L, struct engine *engine) {
  const struct activation *activation = engine->interpreter->activation;
  if (!activation || !activation->stop || !allocator_is_exceeded(engine, L)) return;
  if (activation->task) {
    allocator_fail_task(engine, activation->task);
  } else {
    error_raise(L, &engine->interpreter->codec, FAILURE_MEMORY_LIMIT,
                "passed the worker's memory limit of %I bytes", (lua_Integer)engine->memory_limit);
  }
}

static void watch_unwinding(lua_State *L) {
  lua_sethook(L, interrupt_hook, LUA_MASKCALL | LUA_MASKRET, 0);
}

/* While a stop unwinds, only its handlers run, and each returns from no more calls than it made.
 * Any other return means that a C function has caught the stop. */
static void follow_unwinding(lua_State *L, struct interpreter *interpreter, int event) {
  int *open_calls = &interpreter->activation->open_calls;
  if (event == LUA_HOOKCOUNT || event == LUA_HOOKLINE) watch_unwinding(L);
  if (event == LUA_HOOKCALL) ++*open_calls;
  if (event == LUA_HOOKRET && --*open_calls < 0) interrupt_raise_again(L, interpreter);
}

void interrupt_hook(lua_State *L, lua_Debug *event) {
  struct engine *engine = engine_of(L);
  struct interpreter *interpreter = engine->interpreter;
  if (activation_is_stopping(interpreter) && interpreter->activation->stop) {
    follow_unwinding(L, interpreter, event->event);
    return;
  }
  lua_sethook(L, nullptr, 0, 0);
  if (engine->needs_memory_check) enforce_memory_limit(L, engine);
  if (is_stop_pending(interpreter)) interrupt_raise(L, interpreter);
}

void interrupt_rearm(struct engine *engine) {
  if (engine->needs_memory_check || is_stop_pending(engine->interpreter)) signal_arm_hook(engine);
}

bool interrupt_renew_limit(struct interpreter *interpreter) {
  const struct activation *activation = interpreter->activation;
  if (!activation || !activation->task || !activation->stop) return true;
  task_renew_limit(activation->task);
  if (is_stop_pending(interpreter)) return false;
  if (interpreter->engine) process_disown(interpreter->engine, activation->stop, false);
  return true;
}

static bool is_ctrl_c_spent() {
  struct sigaction action;
  return sigaction(SIGINT, nullptr, &action) == 0 && action.sa_handler == SIG_DFL;
}

/* On Ctrl-C the stock interpreter restores the default action and hooks every event of its main
 * coroutine. No Lua runs during a wait, so the wait has to notice that itself. */
static bool has_seen_ctrl_c(const struct interpreter *interpreter) {
  const int every_event = LUA_MASKCALL | LUA_MASKRET | LUA_MASKLINE | LUA_MASKCOUNT;
  return !interpreter->engine && lua_gethookmask(interpreter->main) == every_event &&
         lua_gethookcount(interpreter->main) == 1 && is_ctrl_c_spent();
}

static bool is_interrupted(void *interpreter) {
  return is_stop_pending(interpreter) || has_seen_ctrl_c(interpreter);
}

/* A program that still waits for things a second after Ctrl-C has chosen to carry on. */
struct wait interrupt_wait(struct interpreter *interpreter, int64_t deadline) {
  bool is_host = !interpreter->engine;
  int64_t interrupted_at = is_host ? interpreter->host->interrupted_at : 0;
  if (interrupted_at != 0 && platform_now() - interrupted_at > SECOND) {
    interpreter->host->interrupted_at = 0;
  }
  return (struct wait){deadline, is_interrupted, interpreter, is_host};
}

bool interrupt_note_ctrl_c(struct interpreter *interpreter, const char *message) {
  const char *ending = message && !interpreter->engine ? strstr(message, CTRL_C_MESSAGE) : nullptr;
  /* The stock interpreter's message handler may have added a traceback. */
  if (!ending || !strchr("\n", ending[strlen(CTRL_C_MESSAGE)]) || !is_ctrl_c_spent()) return false;
  if (interpreter->host->interrupted_at == 0) interpreter->host->interrupted_at = platform_now();
  return true;
}

/* In another coroutine the hook stays, so that the main one is interrupted when it resumes. */
[[noreturn]] static void raise_ctrl_c(lua_State *L, struct interpreter *interpreter) {
  interpreter->host->interrupted_at = platform_now();
  if (L == interpreter->main) lua_sethook(L, nullptr, 0, 0);
  raise_usage(L, CTRL_C_MESSAGE);
}

static void push_stop_error(lua_State *L, struct interpreter *interpreter,
                            const struct task *task) {
  if (task) {
    future_await_claimant(&task->future);
    error_push(L, &interpreter->codec, task->future.failure);
  } else {
    lua_pushliteral(L, "interrupted");
    error_make(L, &interpreter->codec, FAILURE_CANCELLED);
  }
}

[[gnu::noinline]] void interrupt_log_cleanup_error(lua_State *L,
                                                   const struct interpreter *interpreter) {
  const struct task *task = interpreter->codec.task;
  bool is_out_of_memory = interpreter->engine && interpreter->engine->refused_size != 0;
  if (!task || is_out_of_memory || error_test(L, &interpreter->codec, -1)) return;
  log_format(LOG_ERROR, "a __close handler failed as task %s was stopped: %s", task_name(task),
             lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : luaL_typename(L, -1));
}

void interrupt_raise_again(lua_State *L, struct interpreter *interpreter) {
  struct activation *activation = interpreter->activation;
  activation->open_calls = 0;
  if (interpreter->engine) watch_unwinding(interpreter->engine->running);
  protect_skip_message_handler(L);
  push_stop_error(L, interpreter, activation->task);
  raise_top(L);
}

/* No hook runs in a finalizer, so there the stop stays pending until the finalizer has returned. */
void interrupt_raise(lua_State *L, struct interpreter *interpreter) {
  if (has_seen_ctrl_c(interpreter)) raise_ctrl_c(L, interpreter);
  bool is_stopped = is_stop_pending(interpreter);
  if (is_stopped && lua_gc(L, LUA_GCISRUNNING) >= 0) {
    atomic_store(interpreter->activation->stop, false);
    interpreter->codec.stops++;
    interrupt_raise_again(L, interpreter);
  }
  push_stop_error(L, interpreter, is_stopped ? interpreter->activation->task : nullptr);
  raise_top(L);
}

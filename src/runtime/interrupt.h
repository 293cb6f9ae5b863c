/* Stopping Lua code, and ending waits.
 *
 * Whoever stops a task raises its flag and signals its thread. The handler only sets a one-shot
 * hook, and the hook only looks at the flag of whatever runs by then. A late or stray signal is
 * therefore harmless. The stop is raised once, so that `__close` handlers run undisturbed; the
 * wrappers in runtime/protect.c carry it past pcall and coroutines. */
#pragma once

#include "runtime/engine.h"

void interrupt_hook(lua_State *L, lua_Debug *event);

/* Sets the hook if there is a reason to. Call it when the coroutine or the activation changes. */
void interrupt_rearm(struct engine *engine);

/* A wait that a stop, or Ctrl-C in a host, ends. */
struct wait interrupt_wait(struct interpreter *interpreter, int64_t deadline);

/* A program that submits again has got over any Ctrl-C, and its exit waits as usual. */
static inline void interrupt_carry_on(struct interpreter *interpreter) {
  struct host *host = interpreter->host;
  if (!interpreter->engine && host->interrupted_at != 0) host->interrupted_at = 0;
}

/* Between two items of one task: what follows gets the whole time limit, and its stop spares the
 * children started so far. Returns false if the task has been stopped. */
bool interrupt_renew_limit(struct interpreter *interpreter);

/* After WAIT_INTERRUPTED, or with the flag raised. */
[[noreturn]] void interrupt_raise(lua_State *L, struct interpreter *interpreter);

/* With the error that a stop has unwound to on top: logs it if a `__close` handler raised it. */
void interrupt_log_cleanup_error(lua_State *L, const struct interpreter *interpreter);

/* For a stop that has been caught. */
[[noreturn]] void interrupt_raise_again(lua_State *L, struct interpreter *interpreter);

/* Whether `message`, which may be null, is the error with which a host answers Ctrl-C. If so, the
 * host's exit will not wait for its tasks. */
bool interrupt_note_ctrl_c(struct interpreter *interpreter, const char *message);

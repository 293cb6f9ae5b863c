/* What happens to a task that its pool refuses. All of it runs in the submitting thread. */
#pragma once

#include "binding/arguments.h"

enum policy {
  POLICY_ABORT,
  POLICY_BLOCK,
  POLICY_CALLER_RUNS,
  POLICY_DISCARD,
  POLICY_DISCARD_OLDEST,
  POLICY_HANDLER
};

#define CALLER_RUNS_WITH_INIT \
  "on_reject \"caller_runs\" cannot go with init, which the calling thread has not run"

extern const char *const policy_names[]; /* of all but the last; ends with null */

/* Applies the pool's `on_reject`. The caller keeps the task alive, also if these raise. The first
 * returns whether a handler has seen the task. */
bool reject(lua_State *L, struct task *task, enum admission refusal);
void apply_policy(lua_State *L, struct task *task, enum policy policy, enum admission refusal);

/* Gives up on the task, and pushes the `rejected` error that says why. */
void push_refusal(lua_State *L, struct task *task, enum admission refusal);

/* The steps that policies and task objects share. */
bool withdraw_task(struct task *task, const char *message); /* a discard that is not logged */
void discard_task(struct task *task, const char *reason);
void run_in_caller(lua_State *L, struct task *task);

/* Returns false on timeout. */
bool wait_for_room(lua_State *L, struct task *task, int64_t deadline);

/* Pushes a keeper of what other states get for the handler at `index`. */
void push_packed_handler(lua_State *L, int index, const struct pool *pool);

/* Makes the handler at `function`, packed at `packed`, the very one that this state calls. */
void remember_handler(lua_State *L, int pool, int packed, int function);

/* Pushes a task object. `future` is what its `future` field shows. */
struct rejected *push_rejected(lua_State *L, struct task *task, struct future *future,
                               enum admission refusal);

/* Discards the task of an object that its handler has left undecided. */
void settle_rejected(struct rejected *rejected, bool is_quiet);
/* Its own pool only carries it, and has no room to wait for. */
void rejected_mark_remote(struct rejected *rejected);

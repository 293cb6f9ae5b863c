/* Nested waits. A worker that waits for a future runs the unstarted tasks of its own pool that the
 * future depends on, and no others, so that tasks can wait for tasks even on one worker. */
#include "core/courtesy.h"
#include "core/graph.h"
#include "core/needs.h"
#include "core/worker.h"

struct join {
  struct worker *worker;
  struct future *future;
  const struct wait *wait;
  void *where;
  struct needs needs;
  bool has_announced;
  enum join_result result;
};

/* Under the pool's lock. */
static bool can_take(const struct worker *worker, const struct task *task) {
  if (task->place != PLACE_MAIL) return task->place == PLACE_QUEUE || task->place == PLACE_DEQUE;
  LIST_EACH (link, &worker->mail) {
    if (task_at(link) == task) return true;
  }
  return false;
}

/* Returns whether the task's list reference is now the caller's. */
static bool take(struct worker *worker, struct task *task) {
  if (task->place == PLACE_NONE || task->place == PLACE_DEFERRED) return false;
  bool is_own_fork = task->place == PLACE_DEQUE && task->deque_owner == worker;
  if (is_own_fork && worker_remove_fork(task)) return true;
  pool_lock(worker->pool);
  bool taken = can_take(worker, task) && pool_unlink(worker->pool, task);
  pool_unlock(worker->pool);
  return taken;
}

static bool is_over(const struct join *join) {
  return join->result != JOIN_SETTLED || future_is_settled(join->future);
}

static bool try_to_run(struct join *join, struct task *task) {
  struct worker *worker = join->worker;
  if (future_status(&task->future) != FUTURE_PENDING || task->future.pool != worker->pool)
    return false;
  if (worker->depth >= NESTING_LIMIT) {
    join->result = JOIN_TOO_DEEP;
    return true;
  }
  if (!take(worker, task)) return false;
  if (task_start(task, worker, platform_stamp()))
    task_run_nested(task, worker->pool->driver, join->where);
  object_release(task);
  if (join->wait->is_interrupted(join->wait->context)) join->result = JOIN_INTERRUPTED;
  return true;
}

/* Two workers that each wait for a broadcast would otherwise wait for each other's share of it. */
static bool run_own_mail(struct join *join) {
  struct worker *worker = join->worker;
  pool_lock(worker->pool);
  struct task *task =
      list_is_empty(&worker->mail) ? nullptr : object_retain(task_at(worker->mail.next));
  pool_unlock(worker->pool);
  bool ran = task && task->pinned && try_to_run(join, task);
  object_release(task);
  return ran;
}

static bool run_needed(struct join *join) {
  bool ran = false;
  bool needs_broadcast = false;
  if (join->needs.is_incomplete) join->result = JOIN_NO_MEMORY;
  for (size_t i = 0; i < needs_count(&join->needs) && !is_over(join); i++) {
    struct task *task = needs_task(&join->needs, i);
    ran |= try_to_run(join, task);
    needs_broadcast |= task->pinned;
  }
  return ran || (needs_broadcast && !is_over(join) && run_own_mail(join));
}

/* Under the graph lock. Lets whoever waits for one of this worker's tasks see what that needs in
 * turn. Returns whether anyone may be waiting. */
static bool show_wait(const struct worker *worker, struct future *future) {
  unsigned states = 0;
  for (const struct nested_run *run = worker->nested; run; run = run->outer) {
    run->task->future.awaited = future;
    states |= run->task->future.state;
  }
  if (worker->task) worker->task->future.awaited = future;
  return (states | (worker->task ? worker->task->future.state : 0)) & FUTURE_WATCHED;
}

/* Under the graph lock. A task that ran a fork at once has no wait of its own on show, and shares
 * that of the fork. */
static void replace_joined(const struct worker *worker, struct future *old, struct future *future) {
  for (const struct nested_run *run = worker->nested; run; run = run->outer) {
    if (run->task->joined != old) return;
    run->task->joined = future;
  }
  if (worker->task && worker->task->joined == old) worker->task->joined = future;
}

/* The worker enlists before it looks, so that nothing queued after the look goes unannounced. */
[[gnu::noinline]] static void help_or_sleep(struct join *join) {
  struct pool *pool = join->worker->pool;
  struct sleeper for_work;
  struct sleeper for_result;
  pool_lock(pool);
  sleeper_enlist(&for_work, &pool->helpers);
  pool_unlock(pool);
  bool enlisted = graph_enlist(join->future, &for_result);
  graph_lock();
  replace_joined(join->worker, nullptr, join->future);
  bool is_watched = show_wait(join->worker, join->future);
  if (enlisted) needs_find(&join->needs, join->future);
  graph_unlock();
  if (is_watched && !join->has_announced) needs_announce(&join->needs);
  bool ran = !is_over(join) && run_needed(join);
  join->has_announced = !ran; /* what ran has shown its own waits in place of this one */
  needs_forget(&join->needs);
  if (!ran && !is_over(join) && courtesy_wait(join->wait) != WAIT_READY) {
    join->result = JOIN_INTERRUPTED;
  }
  if (enlisted) graph_delist(join->future, &for_result);
  pool_lock(pool);
  list_remove(&for_work.link);
  pool_unlock(pool);
}

[[gnu::flatten]] enum join_result worker_join(struct worker *worker, struct future *future,
                                              const struct wait *wait, void *where) {
  struct join join = {worker, future, wait, where, .result = JOIN_SETTLED};
  struct task *task = task_of(future);
  if (task) try_to_run(&join, task);
  if (is_over(&join)) return join.result;
  struct pool *pool = future->pool;
  if (pool) pool_expect_result(pool);
  while (!is_over(&join)) help_or_sleep(&join);
  graph_lock();
  replace_joined(worker, future, nullptr);
  show_wait(worker, nullptr);
  graph_unlock();
  return join.result;
}

enum join_result worker_help(struct worker *worker, struct future *future, const struct wait *wait,
                             void *where) {
  struct join join = {worker, future, wait, where, .result = JOIN_SETTLED};
  graph_lock();
  needs_find(&join.needs, future);
  graph_unlock();
  run_needed(&join);
  needs_forget(&join.needs);
  return join.result;
}

#include "core/schedule.h"

#include "core/worker.h"

static void release(void *task) { pool_release_deferred(task, nullptr); }

/* Under the inbox's lock, so that whoever withdraws the task finds its timer armed. */
static void defer_until(struct pool *pool, struct task *task, int64_t when) {
  task->due_at = when;
  pool_add_deferred(pool, task);
  timer_arm(&task->timer, task, when, release, false);
}

static enum admission queue_at_once(struct task *task, const struct worker *submitter) {
  task->schedule = SCHEDULE_NONE;
  task->takes_slot = false;
  task_begin_waiting(task);
  return pool_offer(task->future.pool, task, submitter);
}

enum admission schedule_task(struct task *task, int64_t delay, const struct worker *submitter) {
  struct pool *pool = task->future.pool;
  bool is_series = task_is_series(task);
  if (delay == 0 && !is_series) return queue_at_once(task, submitter);
  task_use_timer(task);
  task->future.reports_at_once = is_series;
  task->queued_at = platform_now();
  latch_close(&pool->inbox.lock);
  bool accepts = pool_accepts_from(pool, is_series ? nullptr : submitter);
  if (accepts && is_series) object_hold(pool);
  if (accepts) defer_until(pool, task, time_after(task->queued_at, delay));
  latch_open(&pool->inbox.lock);
  if (!accepts) task->schedule = SCHEDULE_NONE;
  return accepts ? ADMITTED : REFUSED_SHUTDOWN;
}

[[gnu::noinline]] bool schedule_next_run(struct task *task, int64_t now) {
  struct pool *pool = task->future.pool;
  pool_lock(pool);
  bool is_open = pool_state(pool) == POOL_RUNNING;
  bool continues = is_open && future_advance(&task->future, REACH_STARTED, FUTURE_PENDING, nullptr);
  if (continues) {
    tally_add(&pool->tally.counters[TALLY_DONE], 1);
    int64_t from = task->schedule == SCHEDULE_FIXED_RATE ? task->due_at : now;
    defer_until(pool, task, time_after(from, task->period));
  }
  pool_unlock(pool);
  if (!is_open) future_cancel(&task->future, false);
  return continues;
}

void schedule_end_series(struct task *task) { object_drop(task->future.pool); }

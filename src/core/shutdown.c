/* Ending a pool, in order or at once. */
#include <stdlib.h>

#include "core/pool.h"
#include "core/worker.h"

static struct abort_order cancellation(unsigned reach, const char *message) {
  return (struct abort_order){
      .reach = reach, .status = FUTURE_CANCELLED, .kind = FAILURE_CANCELLED, .message = message};
}

/* Under the lock. Returns whether the caller must drop the hold that kept the pool. */
static bool advance_state(struct pool *pool, enum pool_state state, bool abandons) {
  enum pool_state was = pool_state(pool);
  pool->is_abandoned = abandons && (was == POOL_RUNNING || pool->is_abandoned);
  if (was < state) pool->state = state;
  sleepers_wake_all(&pool->room_waiters);
  return was == POOL_RUNNING && pool->traits.is_kept;
}

size_t pool_cancel_timers(struct pool *pool, bool every_timer) {
  struct link evicted = LIST_INITIALIZER(evicted);
  pool_lock(pool);
  int64_t now = platform_now();
  LIST_EACH (link, &pool->deferred) {
    struct task *task = task_at(link);
    bool is_later = task->schedule == SCHEDULE_ONCE && task->due_at > now;
    if (!task_is_series(task) && !(every_timer && is_later)) continue;
    pool_unlink(pool, task);
    list_append(&evicted, link);
  }
  int settles = !list_is_empty(&evicted);
  pool->settling += settles;
  pool_unlock(pool);
  const char *message = every_timer ? "the program ended before it was due" : "the pool shut down";
  size_t count = 0;
  for (struct link *link; (link = list_pop(&evicted));) {
    count += task_abort(task_at(link), cancellation(REACH_UNSTARTED, message));
    object_release(task_at(link));
  }
  if (settles) pool_end_settling(pool);
  return count;
}

static void shut_down(struct pool *pool, bool abandons) {
  pool_lock(pool);
  bool was_kept = advance_state(pool, POOL_SHUTDOWN, abandons);
  bool has_timers = pool->inbox.scheduled > 0;
  pool_unlock(pool);
  if (has_timers) pool_cancel_timers(pool, false);
  if (was_kept) object_drop(pool);
}

void pool_shutdown(struct pool *pool) { shut_down(pool, false); }

void pool_abandon(void *pool) { shut_down(pool, true); }

static struct task *find_running(struct pool *pool, int64_t started_by) {
  struct task *found = nullptr;
  pool_lock(pool);
  LIST_EACH (link, &pool->workers) {
    if (!found) found = worker_outermost_running(worker_at(link), started_by);
  }
  pool_unlock(pool);
  return found;
}

size_t pool_interrupt_running(struct pool *pool, const char *message) {
  size_t count = 0;
  int64_t started_by = pool_state(pool) >= POOL_STOP ? NEVER : platform_now();
  for (struct task *task; (task = find_running(pool, started_by)); object_release(task)) {
    count += task_abort(task, cancellation(REACH_STARTED, message));
  }
  return count;
}

static void evict_everything(struct pool *pool, struct link *evicted) {
  pool_evict_queue(pool, evicted);
  pool_evict(pool, &pool->deferred, evicted);
  LIST_EACH (link, &pool->workers) {
    struct worker *worker = worker_at(link);
    pool_evict(pool, &worker->mail, evicted);
    for (struct task *task; (task = worker_take_fork(worker, false));) {
      list_append(evicted, &task->link);
    }
    worker_interrupt_start(worker);
  }
}

static int compare_age(const void *left, const void *right) {
  const struct task *first = ((const struct stopped_task *)left)->task;
  const struct task *second = ((const struct stopped_task *)right)->task;
  if (first->queued_at != second->queued_at) return first->queued_at < second->queued_at ? -1 : 1;
  return first->order < second->order ? -1 : 1;
}

static bool cancel_evicted(struct task *task, struct buffer *stopped) {
  struct abort_order order = cancellation(REACH_UNSTARTED, "cancelled by shutdown_now");
  /* Only a stage that was released has its input, and a broadcast means nothing elsewhere. */
  bool can_move = !task->pinned && (task->stage == STAGE_NONE || task->counted);
  struct stopped_task *entry =
      stopped && can_move ? buffer_extend(stopped, sizeof *entry) : nullptr;
  if (entry) order.heir = task_new_like(task, nullptr);
  bool cancelled = task_abort(task, order);
  if (entry && cancelled && order.heir) {
    *entry = (struct stopped_task){object_retain(task), order.heir};
  } else if (entry) {
    stopped->size -= sizeof *entry;
    stopped->failed |= cancelled;
    object_release(order.heir);
  }
  return cancelled;
}

size_t pool_shutdown_now(struct pool *pool, struct buffer *stopped) {
  struct link evicted = LIST_INITIALIZER(evicted);
  pool_lock(pool);
  bool was_kept = advance_state(pool, POOL_STOP, false);
  evict_everything(pool, &evicted);
  pool->settling++;
  pool_unlock(pool);
  size_t count = pool_interrupt_running(pool, "interrupted by shutdown_now");
  for (struct link *link; (link = list_pop(&evicted));) {
    count += cancel_evicted(task_at(link), stopped);
    object_release(task_at(link));
  }
  pool_end_settling(pool);
  if (stopped && stopped->size > 0) {
    size_t size = sizeof(struct stopped_task);
    qsort(stopped->bytes, stopped->size / size, size, compare_age);
  }
  if (was_kept) object_drop(pool);
  return count;
}

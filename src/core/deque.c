/* What a worker has under its latch: its forks, and the tasks nested in its waits. A fork that
 * its own worker joins never touches the pool's lock. */
#include "core/worker.h"

/* One at a time: each recruit that finds work recruits the next. If no thread can be started, the
 * forker runs its forks itself. */
static void recruit(struct pool *pool) {
  if (pool->spinner) pool_hurry(pool);
  if (pool->searching > 0 || worker_wake_one(pool)) return;
  if (pool->idle == pool->leaving && worker_is_wanted(pool)) worker_spawn(pool, nullptr);
}

void worker_recruit_for_forks(struct pool *pool) {
  bool has_forks = false;
  LIST_EACH (link, &pool->workers) {
    if (has_forks) break;
    latch_close(&worker_at(link)->latch);
    has_forks = !list_is_empty(&worker_at(link)->deque);
    latch_open(&worker_at(link)->latch);
  }
  if (has_forks) recruit(pool);
}

/* A worker that goes idle sets `wants_forks` and then looks into each deque, and a forker fills its
 * deque and then reads the flag. The deque's latch orders the two, so one sees the other. */
[[gnu::noinline]] static void announce_fork(struct pool *pool) {
  pool_lock(pool);
  pool->has_forked = true;
  recruit(pool);
  pool_unlock(pool);
}

enum admission worker_fork(struct worker *worker, struct task *task) {
  struct pool *pool = worker->pool;
  latch_close(&worker->latch);
  bool accepts = pool_accepts_from(pool, worker);
  if (accepts) {
    task->accepted = true;
    task->counted = true;
    task->takes_slot = false;
    task->deque_owner = worker;
    task_set_place(object_retain_own(task), PLACE_DEQUE);
    list_append(&worker->deque, &task->link);
    tally_add(&worker->tally.counters[TALLY_SUBMITTED], 1);
  }
  latch_open(&worker->latch);
  if (pool->wants_forks || !pool->has_forked) announce_fork(pool);
  return accepts ? ADMITTED : REFUSED_SHUTDOWN;
}

static struct task *unlink_fork(struct task *task) {
  list_remove(&task->link);
  task_set_place(task, PLACE_NONE);
  return task;
}

struct task *worker_take_fork(struct worker *worker, bool newest) {
  latch_close(&worker->latch);
  struct link *link = newest ? worker->deque.previous : worker->deque.next;
  struct task *task = link == &worker->deque ? nullptr : unlink_fork(task_at(link));
  latch_open(&worker->latch);
  return task;
}

/* For the deque's owner, or under the pool's lock, which keeps the owner from leaving. */
bool worker_remove_fork(struct task *task) {
  struct worker *owner = task->deque_owner;
  latch_close(&owner->latch);
  bool found = task->place == PLACE_DEQUE;
  if (found) unlink_fork(task);
  latch_open(&owner->latch);
  return found;
}

/* Each thief starts with its neighbour, so that they spread over the victims. */
struct task *worker_steal(struct worker *thief) {
  struct pool *pool = thief->pool;
  struct task *task = nullptr;
  pool->wants_forks = true;
  for (struct link *link = thief->link.next; !task && link != &thief->link; link = link->next) {
    if (link != &pool->workers) task = worker_take_fork(worker_at(link), false);
  }
  if (task) tally_add(&thief->tally.counters[TALLY_STEALS], 1);
  return task;
}

/* shutdown_now may have looked at this worker just before the task showed up here. */
void worker_enter_nested(struct worker *worker, struct nested_run *run) {
  latch_close(&worker->latch);
  run->outer = worker->nested;
  worker->nested = run;
  latch_open(&worker->latch);
  worker->depth++;
  if (pool_state(worker->pool) >= POOL_STOP) future_cancel(&run->task->future, true);
}

void worker_leave_nested(struct worker *worker, struct nested_run *run) {
  worker->depth--;
  latch_close(&worker->latch);
  worker->nested = run->outer;
  latch_open(&worker->latch);
}

static bool has_run_since(const struct task *task, int64_t time) {
  return task && future_status(&task->future) == FUTURE_RUNNING && task->started_at <= time;
}

struct task *worker_outermost_running(struct worker *worker, int64_t started_by) {
  if (has_run_since(worker->task, started_by)) return object_retain(worker->task);
  struct task *found = nullptr;
  latch_close(&worker->latch);
  for (const struct nested_run *run = worker->nested; run; run = run->outer) {
    if (has_run_since(run->task, started_by)) found = run->task;
  }
  object_retain(found);
  latch_open(&worker->latch);
  return found;
}

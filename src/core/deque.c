/* What a worker has under its own lock: its forks, and the tasks nested in its waits. A fork that
 * its own worker joins never touches the pool's lock. */
#include "core/worker.h"

/* A worker that goes idle sets `wants_forks` and then looks into each deque, and a forker fills its
 * deque and then reads the flag. The deque's lock orders the two, so one sees the other. */
static void announce_fork(struct pool *pool) {
  pool_lock(pool);
  pool->has_forked = true;
  if (pool->spinner) {
    pool_hurry(pool);
  } else if (!worker_wake_one(pool) && pool->idle == 0 && worker_is_wanted(pool)) {
    worker_spawn(pool, NULL); /* should that fail, the forker runs the task itself */
  }
  sleepers_wake_all(&pool->joiners);
  pool_unlock(pool);
}

enum admission worker_fork(struct worker *worker, struct task *task) {
  struct pool *pool = worker->pool;
  lock_briefly(&worker->lock);
  bool accepts = pool_accepts_from(pool, worker);
  if (accepts) {
    task->accepted = true;
    task->counted = true;
    task->takes_slot = false;
    task->deque_owner = worker;
    task_set_place(object_retain(task), PLACE_DEQUE);
    list_append(&worker->deque, &task->link);
    tally_add(&worker->tally.counters[TALLY_SUBMITTED], 1);
  }
  pthread_mutex_unlock(&worker->lock);
  if (pool->wants_forks || !pool->has_forked) announce_fork(pool);
  return accepts ? ADMITTED : REFUSED_SHUTDOWN;
}

static struct task *unlink_fork(struct link *link) {
  list_remove(link);
  task_set_place(task_at(link), PLACE_NONE);
  return task_at(link);
}

struct task *worker_take_fork(struct worker *worker, bool newest) {
  lock_briefly(&worker->lock);
  struct link *link = newest ? worker->deque.previous : worker->deque.next;
  struct task *task = link == &worker->deque ? NULL : unlink_fork(link);
  pthread_mutex_unlock(&worker->lock);
  return task;
}

/* For the deque's owner, or under the pool's lock, which keeps the owner from leaving. */
bool worker_remove_fork(struct task *task) {
  struct worker *owner = task->deque_owner;
  lock_briefly(&owner->lock);
  bool found = task->place == PLACE_DEQUE;
  if (found) unlink_fork(&task->link);
  pthread_mutex_unlock(&owner->lock);
  return found;
}

static struct task *count_steal(struct worker *thief, struct task *task) {
  if (task) tally_add(&thief->tally.counters[TALLY_STEALS], 1);
  return task;
}

/* Each thief starts with its neighbour, so that they spread over the victims. */
struct task *worker_steal(struct worker *thief) {
  struct pool *pool = thief->pool;
  struct task *task = NULL;
  pool->wants_forks = true;
  for (struct link *link = thief->link.next; !task && link != &thief->link; link = link->next) {
    if (link != &pool->workers) task = worker_take_fork(worker_at(link), false);
  }
  return count_steal(thief, task);
}

static bool is_running(const struct worker *worker, const struct task *task) {
  const struct nested_run *run = worker->nested;
  while (run && run->task != task) run = run->outer;
  return run || worker->task == task;
}

static struct task *take_fork_of(struct worker *victim, const struct task *parent) {
  if (!is_running(victim, parent)) return NULL;
  struct link *oldest = &victim->deque;
  while (oldest->previous != &victim->deque &&
         task_at(oldest->previous)->queued_at > parent->started_at) {
    oldest = oldest->previous;
  }
  return oldest == &victim->deque ? NULL : unlink_fork(oldest);
}

struct task *worker_steal_from_task(struct worker *thief, struct task *parent) {
  struct task *task = NULL;
  thief->pool->wants_forks = true;
  LIST_EACH (link, &thief->pool->workers) {
    struct worker *victim = worker_at(link);
    if (task || victim == thief) continue;
    lock_briefly(&victim->lock);
    task = take_fork_of(victim, parent);
    pthread_mutex_unlock(&victim->lock);
  }
  return count_steal(thief, task);
}

/* shutdown_now may have looked at this worker just before the task showed up here. */
void worker_enter_nested(struct worker *worker, struct nested_run *run) {
  lock_briefly(&worker->lock);
  run->outer = worker->nested;
  worker->nested = run;
  pthread_mutex_unlock(&worker->lock);
  worker->depth++;
  if (pool_state(worker->pool) >= POOL_STOP) future_cancel(&run->task->future, true);
}

void worker_leave_nested(struct worker *worker, struct nested_run *run) {
  worker->depth--;
  lock_briefly(&worker->lock);
  worker->nested = run->outer;
  pthread_mutex_unlock(&worker->lock);
}

static bool has_run_since(const struct task *task, int64_t time) {
  return task && future_status(&task->future) == FUTURE_RUNNING && task->started_at <= time;
}

struct task *worker_outermost_running(struct worker *worker, int64_t started_by) {
  if (has_run_since(worker->task, started_by)) return object_retain(worker->task);
  struct task *found = NULL;
  lock_briefly(&worker->lock);
  for (const struct nested_run *run = worker->nested; run; run = run->outer) {
    if (has_run_since(run->task, started_by)) found = run->task;
  }
  object_retain(found);
  pthread_mutex_unlock(&worker->lock);
  return found;
}

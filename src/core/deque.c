/* What a worker has under its latch: its forks, and the tasks nested in its waits. A fork that
 * its own worker joins never touches the pool's lock. */
#include "core/worker.h"

/* One at a time: each recruit that finds work recruits the next. If no thread can be started, the
 * forker runs its forks itself. */
static void recruit(struct pool *pool) {
  if (pool->spinner) pool_hurry(pool);
  if (pool->searching > 0 || worker_wake_one(pool)) return;
  if (pool->idle == pool->leaving && worker_is_wanted(pool)) worker_spawn(pool, NULL);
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
static void announce_fork(struct pool *pool) {
  pool_lock(pool);
  pool->has_forked = true;
  recruit(pool);
  pool_unlock(pool);
}

static bool has_same_name(const struct task *left, const struct task *right) {
  return task_heading(left)->label == task_heading(right)->label ||
         strcmp(task_name(left), task_name(right)) == 0;
}

static bool may_lead_to_wait(const struct object *object) {
  enum object_kind kind = object ? object->type->kind : OBJECT_INTERNAL;
  if (kind == OBJECT_SHARE) return ((const struct parcel *)object)->message.has_handles;
  return kind != OBJECT_INTERNAL && kind != OBJECT_ARRAY && kind != OBJECT_COUNTER;
}

/* A task's forks of its own function are pieces of its work. One that was given a channel or a
 * future is left out: it might wait for what its helper would only do afterwards. */
static bool recurses(const struct worker *worker, const struct task *fork) {
  const struct task *parent = worker->nested ? worker->nested->task : worker->task;
  for (size_t i = 0; fork->payload.has_handles && i < fork->payload.object_count; i++) {
    if (may_lead_to_wait(message_object(&fork->payload, i))) return false;
  }
  return parent && has_same_name(parent, fork);
}

static void wake_helpers(struct pool *pool) {
  pool_lock(pool);
  sleepers_wake_all(&pool->helpers);
  pool_unlock(pool);
}

enum admission worker_fork(struct worker *worker, struct task *task) {
  struct pool *pool = worker->pool;
  task->recurses = recurses(worker, task);
  latch_close(&worker->latch);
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
  bool is_awaited = worker->has_helpers && task->recurses;
  if (is_awaited) worker->has_helpers = false;
  latch_open(&worker->latch);
  if (is_awaited) wake_helpers(pool);
  if (pool->wants_forks || !pool->has_forked) announce_fork(pool);
  return accepts ? ADMITTED : REFUSED_SHUTDOWN;
}

static struct task *unlink_fork(struct link *link) {
  list_remove(link);
  task_set_place(task_at(link), PLACE_NONE);
  return task_at(link);
}

struct task *worker_take_fork(struct worker *worker, bool newest) {
  latch_close(&worker->latch);
  struct link *link = newest ? worker->deque.previous : worker->deque.next;
  struct task *task = link == &worker->deque ? NULL : unlink_fork(link);
  latch_open(&worker->latch);
  return task;
}

/* For the deque's owner, or under the pool's lock, which keeps the owner from leaving. */
bool worker_remove_fork(struct task *task) {
  struct worker *owner = task->deque_owner;
  latch_close(&owner->latch);
  bool found = task->place == PLACE_DEQUE;
  if (found) unlink_fork(&task->link);
  latch_open(&owner->latch);
  return found;
}

/* Each thief starts with its neighbour, so that they spread over the victims. */
struct task *worker_steal(struct worker *thief) {
  struct pool *pool = thief->pool;
  struct task *task = NULL;
  pool->wants_forks = true;
  for (struct link *link = thief->link.next; !task && link != &thief->link; link = link->next) {
    if (link != &pool->workers) task = worker_take_fork(worker_at(link), false);
  }
  if (task) tally_add(&thief->tally.counters[TALLY_STEALS], 1);
  return task;
}

/* A thread's stamps never go back, so the forks that are newer than the start of a task which is
 * still running were made during it. Those before them are few, unless they are no use anyway. */
static struct link *find_descendant(struct worker *runner, const struct task *awaited) {
  struct link *link = runner->deque.next;
  for (int i = 0; i < NESTING_LIMIT && link != &runner->deque; i++, link = link->next) {
    const struct task *fork = task_at(link);
    if (fork->recurses && fork->queued_at > awaited->started_at) return link;
  }
  return NULL;
}

struct task *worker_steal_descendant(struct worker *thief, const struct task *awaited) {
  struct worker *runner =
      future_status(&awaited->future) == FUTURE_RUNNING ? awaited->worker : NULL;
  if (!runner || runner == thief || awaited->future.pool != thief->pool) return NULL;
  latch_close(&runner->latch);
  bool is_running = future_status(&awaited->future) == FUTURE_RUNNING;
  struct link *link = is_running ? find_descendant(runner, awaited) : NULL;
  struct task *task = link ? unlink_fork(link) : NULL;
  runner->has_helpers |= !task;
  latch_open(&runner->latch);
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
  struct task *found = NULL;
  latch_close(&worker->latch);
  for (const struct nested_run *run = worker->nested; run; run = run->outer) {
    if (has_run_since(run->task, started_by)) found = run->task;
  }
  object_retain(found);
  latch_open(&worker->latch);
  return found;
}

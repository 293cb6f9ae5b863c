/* Nested waits. A worker that waits for a future runs the unstarted tasks of its own pool that the
 * future depends on, so that tasks can wait for tasks even on one worker. */
#include "core/worker.h"

struct join {
  struct worker *worker;
  struct future *future;
  const struct wait *wait;
  void *where;
  struct buffer needed; /* struct task *, each with a reference; sources before dependents */
  enum join_result result;
};

struct visit {
  struct future *future;
  size_t next_edge;
};

static struct task *own_task(const struct worker *worker, struct future *future) {
  return future->pool == worker->pool ? task_of(future) : NULL;
}

static size_t needed_count(const struct join *join) { return join->needed.size / sizeof(void *); }

static struct task *needed_task(const struct join *join, size_t index) {
  return ((struct task **)join->needed.bytes)[index];
}

static struct future *next_source(struct visit *visit) {
  const struct future *future = visit->future;
  size_t count = future_type(future)->needs_every_source ? future->edge_count : 0;
  size_t index = visit->next_edge++;
  if (index < count) return future->edges[index].source;
  return index == count ? future->awaited : NULL;
}

static void add_needed(struct join *join, struct future *future) {
  void *task = own_task(join->worker, future);
  void **slot = task ? buffer_extend(&join->needed, sizeof task) : NULL;
  if (slot) *slot = object_retain(task);
}

/* Under the graph lock. Depth first, on an explicit stack: chains can be very long. */
static void find_needed(struct join *join) {
  struct visit storage[16];
  struct buffer stack = BUFFER_OVER(storage);
  uint64_t stamp = unique_number();
  for (struct future *found = join->future; found || stack.size > 0;) {
    if (found && found->last_visit != stamp && !future_is_settled(found)) {
      found->last_visit = stamp;
      buffer_add(&stack, &(struct visit){found, 0}, sizeof(struct visit));
    }
    if (stack.size == 0 || stack.failed) break;
    struct visit *top = (struct visit *)(stack.bytes + stack.size) - 1;
    found = next_source(top);
    if (found) continue;
    add_needed(join, top->future);
    stack.size -= sizeof *top;
  }
  if (stack.failed || join->needed.failed) join->result = JOIN_NO_MEMORY;
  buffer_free(&stack);
}

static void forget_needed(struct join *join) {
  for (size_t i = 0; i < needed_count(join); i++) object_release(needed_task(join, i));
  join->needed.size = 0;
}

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
  if (task->deque_owner == worker && worker_remove_fork(task)) return true;
  pool_lock(worker->pool);
  bool taken = can_take(worker, task) && pool_unlink(worker->pool, task);
  pool_unlock(worker->pool);
  return taken;
}

static void run(struct join *join, struct task *task) {
  if (task_start(task, join->worker, platform_now())) {
    task_run_nested(task, join->worker->pool->driver, join->where);
  }
  object_release(task);
  if (join->wait->is_interrupted(join->wait->context)) join->result = JOIN_INTERRUPTED;
}

static bool is_over(const struct join *join) {
  return join->result != JOIN_SETTLED || future_is_settled(join->future);
}

static bool try_to_run(struct join *join, struct task *task) {
  if (future_status(&task->future) != FUTURE_PENDING) return false;
  if (join->worker->depth >= NESTING_LIMIT) {
    join->result = JOIN_TOO_DEEP;
    return true;
  }
  if (!take(join->worker, task)) return false;
  run(join, task);
  return true;
}

static bool run_needed(struct join *join) {
  bool ran = false;
  for (size_t i = 0; i < needed_count(join) && !is_over(join); i++) {
    ran |= try_to_run(join, needed_task(join, i));
  }
  return ran;
}

static struct task *innermost_task(const struct worker *worker) {
  return worker->nested ? worker->nested->task : worker->task;
}

/* Lets a worker of another pool, which waits for this task, see what it needs in turn. */
static void show_wait(struct join *join, struct future *future) {
  struct task *task = innermost_task(join->worker);
  if (!task) return;
  graph_lock();
  task->future.awaited = future;
  graph_unlock();
  if (future && future->pool != join->worker->pool) pool_alert_helpers(future->pool);
}

/* What the awaited task has forked is work towards it. Most of the nesting stays for real needs. */
static struct task *awaited_forker(const struct join *join) {
  const struct worker *worker = join->worker;
  bool may_steal = worker->pool->has_forked && worker->depth < NESTING_LIMIT / 4;
  return may_steal ? own_task(worker, join->future) : NULL;
}

/* The worker enlists before it looks, so that nothing queued after the look goes unannounced. */
static void help_or_sleep(struct join *join) {
  struct pool *pool = join->worker->pool;
  struct sleeper for_work;
  struct sleeper for_result;
  struct task *forker = awaited_forker(join);
  pool_lock(pool);
  struct task *stolen = forker ? worker_steal_from_task(join->worker, forker) : NULL;
  if (!stolen) sleeper_enlist(&for_work, forker ? &pool->joiners : &pool->helpers);
  pool_unlock(pool);
  if (stolen) {
    run(join, stolen);
    return;
  }
  graph_lock();
  bool enlisted = future_enlist(join->future, &for_result);
  if (enlisted) find_needed(join);
  graph_unlock();
  bool sleeps = !is_over(join) && !run_needed(join) && !is_over(join);
  forget_needed(join);
  if (sleeps && wait_spin_then_sleep(join->wait) != WAIT_READY) join->result = JOIN_INTERRUPTED;
  graph_lock();
  if (enlisted) list_remove(&for_result.link);
  graph_unlock();
  pool_lock(pool);
  list_remove(&for_work.link);
  pool_unlock(pool);
}

enum join_result worker_join(struct worker *worker, struct future *future, const struct wait *wait,
                             void *where) {
  struct join join = {worker, future, wait, where, .result = JOIN_SETTLED};
  struct task *task = own_task(worker, future);
  if (task) try_to_run(&join, task);
  if (is_over(&join)) return join.result;
  struct pool *pool = future->pool;
  if (pool) pool_hurry(pool);
  show_wait(&join, future);
  while (!is_over(&join)) help_or_sleep(&join);
  show_wait(&join, NULL);
  buffer_free(&join.needed);
  return join.result;
}

enum join_result worker_help(struct worker *worker, struct future *future, const struct wait *wait,
                             void *where) {
  struct join join = {worker, future, wait, where, .result = JOIN_SETTLED};
  graph_lock();
  find_needed(&join);
  graph_unlock();
  run_needed(&join);
  forget_needed(&join);
  buffer_free(&join.needed);
  return join.result;
}

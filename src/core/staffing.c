/* Workers coming and going.
 *
 * A worker keeps its place in the pool, counted as idle, until its thread has cleaned up. If there
 * is work for it by then, a fresh thread takes the place over. Threads thus never exceed `max`,
 * however slow `on_exit` is. */
#include <errno.h>
#include <stdio.h>

#include "core/host.h"
#include "core/launcher.h"
#include "core/worker.h"

struct failure *worker_refusal(const char *action, int error) {
  char message[160];
  snprintf(message, sizeof message, "no worker could be started: cannot %s: %s", action,
           strerror(error));
  return failure_new(&(struct failure_facts){.fields = {message}});
}

bool worker_is_wanted(const struct pool *pool) {
  const struct pool_config *config = &pool->config;
  return pool->threads < (config->eager || config->capacity == 0 ? config->max : config->core);
}

void worker_interrupt_start(struct worker *worker) {
  if (worker->planned && !worker->starting) return;
  atomic_store(&worker->stop_start, true);
  waiter_wake(&worker->waiter);
  if (worker->starting) worker->pool->driver->interrupt(worker, &worker->stop_start);
}

static void plan_and_work(void *argument);

static int launch(struct worker *worker, void (*run)(void *argument), size_t stack_size) {
  struct host *host = worker->pool->host;
  return thread_start(run, worker, stack_size, &host->threads, host);
}

/* Under the pool's lock, which the new thread takes before it does anything. */
static int launch_as_new(struct worker *worker) {
  struct pool *pool = worker->pool;
  int error = launch(worker, plan_and_work, 0);
  if (error != 0) return error;
  worker->index = ++pool->last_index;
  worker->id = unique_number();
  worker->planned = false;
  worker->worn_out = false;
  worker->tasks_run = 0;
  snprintf(worker->name, sizeof worker->name, "%s-thread-%llu", pool->name,
           (unsigned long long)worker->index);
  list_remove(&worker->link);
  list_append(&pool->workers, &worker->link);
  return 0;
}

int worker_spawn(struct pool *pool, struct task *first) {
  struct worker *worker = memory_zeroed(sizeof *worker);
  if (!worker) return pool->start_error = ENOMEM;
  worker->pool = pool;
  list_init(&worker->link);
  list_init(&worker->sleep_link);
  list_init(&worker->mail);
  list_init(&worker->deque);
  int error = pool->start_error = launch_as_new(worker);
  if (error != 0) {
    memory_free(worker);
    return error;
  }
  object_retain(pool);
  if (++pool->threads > pool->largest) pool->largest = pool->threads;
  worker_set_idle(worker, !first);
  if (first) worker_mail(worker, first);
  return 0;
}

static bool needs_successor(const struct worker *worker) {
  const struct pool *pool = worker->pool;
  if (pool->threads > pool->config.max) return false;
  bool is_core = pool->threads <= pool->config.core && !pool->config.core_timeout;
  return pool->queue.length >= (size_t)pool->idle || (is_core && pool_state(pool) == POOL_RUNNING);
}

/* Other workers get the task that this one was started for, if the queue has room for it. */
static void hand_back_mail(struct worker *worker, struct link *stranded) {
  struct pool *pool = worker->pool;
  LIST_EACH (link, &worker->mail) {
    struct task *task = task_at(link);
    pool_unlink(pool, task);
    if (!task->pinned && (!task->takes_slot || pool_room(pool) > 0)) {
      queue_add(&pool->queue, task);
      pool->has_news_for_helpers = true;
    } else {
      list_append(stranded, link);
    }
  }
  if (pool->threads == 0) pool_evict_queue(pool, stranded);
}

static void remove_worker(struct worker *worker) {
  struct pool *pool = worker->pool;
  list_remove(&worker->link);
  worker_set_idle(worker, false);
  pool->threads--;
  tally_merge(&pool->tally, &worker->tally);
  sleepers_wake_all(&pool->turn_waiters);
}

/* A failed start that no task has to show for it is reported, at most once a second. */
static void depart(struct worker *worker, struct failure *cause) {
  struct pool *pool = worker->pool;
  struct link stranded = LIST_INITIALIZER(stranded);
  remove_worker(worker);
  if (cause) hand_back_mail(worker, &stranded);
  bool reports = cause && list_is_empty(&stranded) && pool_state(pool) < POOL_STOP &&
                 log_limit_admit(&pool->limits[LIMIT_START_FAILED]) > 0;
  pool->settling++;
  pool_unlock(pool);
  if (reports) report_failure(pool, cause);
  pool_fail_evicted(pool, &stranded, cause);
  object_release(cause);
  memory_free(worker);
  object_release(pool);
}

static void leave(struct worker *worker, struct failure *cause) {
  struct pool *pool = worker->pool;
  waiter_adopt(nullptr);
  thread_set_name(nullptr);
  pool_lock(pool);
  for (struct task *task; (task = worker_take_fork(worker, false));) {
    task->order = ++pool->inbox.last_order;
    queue_add(&pool->queue, task); /* forked by `init` or `on_exit` */
  }
  pool->leaving -= worker->leaving;
  worker->leaving = false;
  if (cause || !needs_successor(worker) || launch_as_new(worker) != 0) {
    depart(worker, cause);
    return;
  }
  object_retain(pool); /* the successor may be gone before the unlock returns */
  pool_unlock(pool);
  object_release(pool);
}

static struct failure *apply_plan(const struct thread_plan *plan) {
  int error = plan->has_nice || plan->has_cpus ? launcher_enter() : 0;
  if (error != 0) return worker_refusal("start a thread", error);
  error = plan->has_nice ? platform_set_nice(plan->nice) : 0;
  if (error != 0) return worker_refusal("set the thread's nice value", error);
  error = plan->has_cpus ? platform_set_cpus(&plan->cpus) : 0;
  return error != 0 ? worker_refusal("bind the thread to its cpus", error) : nullptr;
}

static void begin_start(struct worker *worker) {
  pool_lock(worker->pool);
  worker->starting = true;
  worker->thread = pthread_self();
  atomic_store(&worker->stop_start, pool_state(worker->pool) >= POOL_STOP);
  pool_unlock(worker->pool);
}

static void end_start(struct worker *worker, bool serves) {
  pid_t thread_id = serves ? platform_thread_id() : 0;
  int64_t cpu_time = platform_cpu_time(worker->thread);
  pool_lock(worker->pool);
  worker->starting = false;
  worker->thread_id = thread_id;
  worker->cpu_time_before = cpu_time;
  atomic_store(&worker->stop_start, false);
  pool_unlock(worker->pool);
}

static void serve(struct worker *worker) {
  worker_serve(worker);
  int64_t cpu_time = platform_cpu_time(worker->thread) - worker->cpu_time_before;
  int64_t starved_time = platform_starved_time(worker->thread_id);
  pool_lock(worker->pool);
  worker->thread_id = 0;
  tally_add(&worker->tally.counters[TALLY_CPU_TIME], (uint64_t)cpu_time);
  tally_add(&worker->tally.counters[TALLY_STARVED_TIME], (uint64_t)starved_time);
  pool_unlock(worker->pool);
}

static void work(void *argument) {
  struct worker *worker = argument;
  const struct pool_driver *driver = worker->pool->driver;
  waiter_adopt(&worker->waiter);
  thread_set_name(worker->name);
  begin_start(worker);
  struct failure *failure = apply_plan(&worker->plan);
  if (!failure) failure = driver->start_worker(worker);
  end_start(worker, !failure);
  if (!failure) serve(worker);
  driver->stop_worker(worker);
  leave(worker, failure);
}

static bool has_turn(struct pool *pool, void *context) {
  const struct worker *worker = context;
  if (!pool->traits.has_thread_factory) return true;
  struct link *before = worker->link.previous;
  return before == &pool->workers || worker_at(before)->planned;
}

static struct failure *plan_thread(struct worker *worker) {
  struct pool *pool = worker->pool;
  pool_lock(pool);
  pool_await(pool, &pool->turn_waiters, &(struct wait){.deadline = NEVER}, has_turn, worker);
  worker->plan = (struct thread_plan){};
  memcpy(worker->plan.name, worker->name, sizeof worker->name);
  pool_unlock(pool);
  thread_set_name(worker->name);
  struct failure *failure = pool->driver->plan_thread(worker, &worker->plan);
  pool_lock(pool);
  memcpy(worker->name, worker->plan.name, sizeof worker->name);
  worker->planned = true;
  sleepers_wake_all(&pool->turn_waiters);
  pool_unlock(pool);
  return failure;
}

/* The factory runs here, not in the submitter, which may hold locks or be the timer. A stack size
 * can only be chosen for a new thread, so this one then hands over. */
static void plan_and_work(void *argument) {
  struct worker *worker = argument;
  waiter_adopt(&worker->waiter);
  struct failure *failure = plan_thread(worker);
  if (!failure && worker->plan.stack_size == 0) {
    work(worker);
    return;
  }
  waiter_adopt(nullptr);
  thread_set_name(nullptr);
  int error = failure ? 0 : launch(worker, work, worker->plan.stack_size);
  if (error != 0) failure = worker_refusal("start a thread with that stack size", error);
  if (!failure) return;
  worker->pool->driver->stop_worker(worker);
  leave(worker, failure);
}

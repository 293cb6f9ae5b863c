/* The executor: its state, its size, and the tasks that it has accepted.
 *
 *   RUNNING -> SHUTDOWN          pool_shutdown, or the last handle is dropped
 *   either  -> STOP              pool_shutdown_now
 *   either of those -> TIDYING   no task and no worker is left
 *   TIDYING -> TERMINATED        `on_terminated` has returned
 *
 * Lock order: registry, courtesy or lookouts, pool, inbox, worker, graph, future, then the timer's,
 * the service's or the log's. "Under the pool's lock" means between pool_lock and pool_unlock. That
 * pair takes the inbox too, and on the way out restores every invariant: no task waits while a
 * worker sleeps without a lookout, and no thread waits for something that is already true. */
#pragma once

#include "core/log.h"
#include "core/memory.h"
#include "core/queue.h"
#include "core/report.h"
#include "core/thread.h"

constexpr int POOL_NAME_SIZE = 224;
constexpr int POOL_MAX_THREADS = 32768;
constexpr int POOL_ANY_THREADS = POOL_MAX_THREADS + 1; /* for math.huge */
constexpr int POOL_ALERT_KINDS = 4;
constexpr size_t POOL_UNBOUNDED = SIZE_MAX / 2;

enum pool_state { POOL_RUNNING, POOL_SHUTDOWN, POOL_STOP, POOL_TIDYING, POOL_TERMINATED };

struct thread_plan {
  char name[THREAD_NAME_SIZE];
  size_t stack_size; /* 0 for the system's */
  bool has_nice;
  int nice;
  bool has_cpus;
  struct cpu_list cpus;
};

/* What gives tasks their meaning. Only `interrupt` is called with a lock held. */
struct pool_driver {
  /* On the new thread, for one worker of the pool at a time, in the order of their indexes. */
  struct failure *(*plan_thread)(struct worker *worker, struct thread_plan *plan);
  struct failure *(*start_worker)(struct worker *worker);
  void (*stop_worker)(struct worker *worker); /* also after a failed start */

  /* `where` is null for a worker's own loop, or else what the nested wait was given. */
  void (*run)(struct task *task, void *where, struct outcome *outcome);

  /* The worker has been idle for a while, and should let go of garbage. */
  void (*trim)(struct worker *worker);

  /* From another thread, once `stop` has been raised. */
  void (*interrupt)(struct worker *worker, const atomic_bool *stop);

  /* On the service thread. `on_error` returns false to leave the failure to the log. */
  bool (*on_error)(struct pool *pool, struct failure *failure);
  void (*on_alert)(struct pool *pool, const struct message *alert);
  void (*on_terminated)(struct pool *pool);

  /* Frees what the workers' hooks hold, and with `all` the service's. None of them will run again.
   */
  void (*close_hooks)(struct pool *pool, bool all);
};

/* What `configure` can change. */
struct pool_config {
  int core;
  int max;
  size_t capacity;
  int64_t keep_alive;
  bool core_timeout;
  bool eager;
  int policy;                      /* the core only stores the rest */
  struct parcel *handler;          /* kept, or null */
  double alerts[POOL_ALERT_KINDS]; /* thresholds; 0 for off */
  int autosize[2];                 /* least and most workers; 0 for off */
};

/* What is fixed when the pool is made. */
struct pool_traits {
  uint64_t max_tasks; /* 0 for no limit */
  bool daemon;
  bool is_common;
  bool is_kept; /* stays without a handle, until it is shut down */
  bool has_thread_factory;
  bool has_on_error;
  bool has_on_terminated;
  void *setup; /* an object of the driver's; the pool takes the reference */
};

enum pool_limit { LIMIT_DISCARDED, LIMIT_REJECTED, LIMIT_START_FAILED, LIMIT_COUNT };

/* Lets submitters add tasks without the lock that workers take for every task. `credit` is
 * how many plain ones the pool would queue without starting or waking a worker. */
struct inbox {
  struct latch lock;
  struct link tasks;
  size_t credit;
  int64_t priority; /* the queue's plain one */
  atomic_size_t length;
  size_t slots; /* that its tasks take */
  uint64_t last_order;
  struct link deferred;
  size_t scheduled; /* the timers among its own deferred tasks and the pool's */
};

/* Fields are grouped by who writes them, so that submitters and workers share few cache lines. */
struct pool { /* NOLINT(clang-analyzer-optin.performance.Padding) */
  struct object object;

  alignas(CACHE_LINE) const struct pool_driver *driver;
  struct host *host;
  struct pool_traits traits;
  _Atomic enum pool_state state; /* written under the lock */
  atomic_bool wants_forks;       /* a new fork would have someone to run it */
  atomic_bool has_forked;
  atomic_bool is_supervised;
  atomic_bool is_abandoned; /* nobody shut it down but the loss of its last handle */
  char name[POOL_NAME_SIZE];
  struct link registry;
  bool is_remembered;

  alignas(CACHE_LINE) struct inbox inbox;
  alignas(CACHE_LINE) atomic_bool hurry; /* tells the spinner to look now */
  atomic_size_t gathered; /* queued tasks that can wait for its next look; written under the lock */

  alignas(CACHE_LINE) struct latch lock;
  struct queue queue;
  struct link deferred; /* stages that wait for their source, and timers */
  uint64_t taken_order; /* no stage up to this one is in the inbox, nor a later task in the queue */
  int64_t quiet_until;
  bool queues_quietly; /* one more task would start or wake no worker */
  struct pool_config config;
  struct link workers;  /* in order of index */
  struct link sleepers; /* idle workers, the latest first */
  int threads;
  int idle; /* workers without a task, those that are starting or leaving included */
  int leaving;
  int searching; /* idle workers that will look at the queue without being woken */
  int largest;
  size_t longest_queue; /* since pool_take_longest_queue */
  int settling;         /* settled tasks whose dependents have yet to hear */
  struct worker *spinner;
  struct worker *lookout;
  struct worker *last_starter; /* the worker that took a task last, until it is idle */
  int prompt_runs;             /* for which even on one CPU a task wakes a worker at once */
  int64_t task_time;           /* that of the worker that came to the inbox last */
  bool brisk;                  /* recent tasks were shorter than waking a worker */
  bool has_news_for_helpers;
  int start_error; /* why the last thread could not be started, or 0 */
  uint64_t last_index;
  struct link room_waiters;
  struct link idle_waiters;
  struct link end_waiters;
  struct link turn_waiters; /* new workers, for the thread factory */
  struct link helpers;      /* workers in a nested wait */
  struct log_limit limits[LIMIT_COUNT];
  struct tally tally; /* all but the live workers' share */

  struct service service;
};

/* The caller gets a reference, and must hold the pool if it is to shut down by itself. */
struct pool *pool_new(struct host *host, const struct pool_driver *driver,
                      const struct pool_config *config, const struct pool_traits *traits);

void pool_lock(struct pool *pool);
void pool_unlock(struct pool *pool);

/* pool_unlock in two steps, for a caller that has something to publish last. */
struct pool_aftermath {
  struct link stranded;
  int start_error;
  bool tidies;
  struct wakes wakes;
};
void pool_take_inbox(struct pool *pool);
void pool_balance(struct pool *pool, struct pool_aftermath *aftermath);
void pool_release_locks(struct pool *pool, struct pool_aftermath *aftermath);

static inline enum pool_state pool_state(const struct pool *pool) {
  return atomic_load(&pool->state);
}

const char *pool_state_name(enum pool_state state);

/* With no lock held: someone is about to wait, so letting tasks gather no longer pays. The second
 * is for a thread that is about to sleep, and also wakes the workers that queued tasks need. */
void pool_expect_result(struct pool *pool);
void pool_demand_result(struct pool *pool);

static inline void pool_hurry(struct pool *pool) {
  atomic_store_explicit(&pool->hurry, true, memory_order_release);
}

/* Under the lock: how many more tasks the queue admits. */
size_t pool_room(const struct pool *pool);
bool pool_is_idle(struct pool *pool);

/* In the queue and the inbox. Its `lock` is enough, but then the very latest may be missed. */
static inline size_t pool_waiting_tasks(const struct pool *pool) {
  return pool->queue.length + atomic_load_explicit(&pool->inbox.length, memory_order_relaxed);
}

/* Under the lock: sleeps in `list` until `is_true`, which is called under the lock too. */
enum wait_result pool_await(struct pool *pool, struct link *list, const struct wait *wait,
                            bool (*is_true)(struct pool *pool, void *context), void *context);
enum wait_result pool_await_idle(struct pool *pool, const struct wait *wait);
enum wait_result pool_await_termination(struct pool *pool, const struct wait *wait);

/* A copy, whose handler the caller releases. */
struct pool_config pool_config(struct pool *pool);

/* Calls `change` under the lock, on a copy that takes effect if it returns true. */
bool pool_configure(struct pool *pool, bool (*change)(struct pool_config *config, void *context),
                    void *context);
int pool_prestart(struct pool *pool);

/* Logs at most a line a second about tasks that met `limit`, with their number. */
void pool_log_limited(struct pool *pool, enum pool_limit limit, const char *text);

void pool_shutdown(struct pool *pool);
void pool_abandon(void *pool); /* the same, for the loss of its last hold */

/* Returns how many tasks it stopped. With `stopped`, the unstarted ones that could run elsewhere
 * are added to it as struct stopped_task, oldest first, each with a reference. */
struct stopped_task {
  struct task *task;
  struct task *heir;
};
size_t pool_shutdown_now(struct pool *pool, struct buffer *stopped);
size_t pool_interrupt_running(struct pool *pool, const char *message);

/* Cancels the series, and with `every_timer` the one-shot timers too. Returns how many. */
size_t pool_cancel_timers(struct pool *pool, bool every_timer);
void pool_mark_terminated(struct pool *pool);

/* Admission. A pool that accepts a task takes its own reference, by object_retain_own: any other
 * thread that can reach the task must have a reference of its own. `submitter` is the calling
 * worker, or null. A task that has been cancelled meanwhile counts as admitted. */
enum admission { ADMITTED, REFUSED_FULL, REFUSED_SHUTDOWN, REFUSED_INTERRUPTED };

enum admission pool_offer(struct pool *pool, struct task *task, const struct worker *submitter);
enum admission pool_offer_waiting(struct pool *pool, struct task *task,
                                  const struct worker *submitter, const struct wait *wait);

/* Accepts a task that `worker` runs at once, and runs it. */
enum admission pool_run_on_own_worker(struct worker *worker, struct task *task, void *where);

/* Mails one task to each live worker. `prepare` runs under the lock, and returns `count` edges
 * whose sources are those tasks, or null to give up. */
enum admission pool_broadcast(struct pool *pool, const struct worker *submitter,
                              const struct edge *(*prepare)(void *context, size_t count),
                              void *context);

/* Accepts a stage now, to be queued by pool_release_deferred whatever the capacity. An abandoned
 * pool does so for as long as it still has work. */
enum admission pool_defer(struct pool *pool, struct task *task, const struct worker *submitter);
void pool_release_deferred(struct task *task, struct future *input);

/* Counts a rejection, and returns the configuration that applies to it, as pool_config does. */
struct pool_config pool_count_rejection(struct pool *pool);

/* The task for "discard_oldest", with a reference, or null. */
struct task *pool_oldest(struct pool *pool);

/* Publishes a claimed task's status, having taken it out of its pool. Returns whether the pool had
 * accepted it. */
bool pool_withdraw(struct task *task, enum future_status status, bool counts);

/* For the files of the executor. The inbox's lock is enough for these two, since a deferred task
 * changes nothing that pool_unlock looks after. Under the pool's, the pool must be running. */
bool pool_accepts_from(const struct pool *pool, const struct worker *submitter);
void pool_add_deferred(struct pool *pool, struct task *task);

/* Under the pool's lock. */
bool pool_unlink(struct pool *pool, struct task *task);
void pool_evict(struct pool *pool, struct link *tasks, struct link *evicted);
void pool_evict_queue(struct pool *pool, struct link *evicted);

/* With no lock held: fails evicted tasks, and undoes the `settling` that their evictor added. */
void pool_fail_evicted(struct pool *pool, struct link *evicted, const struct failure *cause);
void pool_end_settling(struct pool *pool);

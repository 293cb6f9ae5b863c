/* A pool's life, and the invariants that pool_unlock restores. */
#include "core/pool.h"

#include "core/courtesy.h"
#include "core/host.h"
#include "core/lookout.h"
#include "core/spinner.h"
#include "core/worker.h"

/* Each worker that is woken for a backlog wakes as many again, so no thread makes all the calls. */
constexpr int MOST_WOKEN_AT_ONCE = 4;

const char *pool_state_name(enum pool_state state) {
  static const char *const names[] = {"running", "shutdown", "stop", "tidying", "terminated"};
  return names[state];
}

static void destroy(void *object) {
  struct pool *pool = object;
  host_forget_pool(pool);
  courtesy_forget_pool(pool);
  pool->driver->close_hooks(pool, true);
  object_release(pool->traits.setup);
  object_release(pool->config.handler);
  object_release(pool->host);
}

static void init_lists(struct pool *pool) {
  struct link *lists[] = {&pool->registry,     &pool->inbox.tasks,    &pool->workers,
                          &pool->sleepers,     &pool->inbox.deferred, &pool->deferred,
                          &pool->room_waiters, &pool->idle_waiters,   &pool->end_waiters,
                          &pool->turn_waiters, &pool->helpers,        nullptr};
  for (struct link **list = lists; *list; list++) list_init(*list);
}

struct pool *pool_new(struct host *host, const struct pool_driver *driver,
                      const struct pool_config *config, const struct pool_traits *traits) {
  static const struct object_type type = {OBJECT_POOL, pool_abandon, destroy};
  struct pool *pool = memory_aligned(alignof(struct pool), sizeof *pool);
  if (!pool) return nullptr;
  memset(pool, 0, sizeof *pool);
  object_init(pool, &type);
  pool->host = object_retain(host);
  pool->driver = driver;
  pool->traits = *traits;
  pool->config = *config;
  object_retain(config->handler);
  init_lists(pool);
  queue_init(&pool->queue);
  service_init(&pool->service);
  if (traits->is_kept) object_hold(pool);
  return pool;
}

void pool_take_inbox(struct pool *pool) {
  struct inbox *inbox = &pool->inbox;
  latch_close(&inbox->lock);
  list_splice(&pool->deferred, &inbox->deferred);
  size_t length = atomic_load_explicit(&inbox->length, memory_order_relaxed);
  if (length == 0) return;
  atomic_store_explicit(&inbox->length, 0, memory_order_relaxed);
  queue_add_plain(&pool->queue, &inbox->tasks, length, inbox->slots);
  inbox->slots = 0;
  spinner_note_taken(pool, length);
  tally_add(&pool->tally.counters[TALLY_SUBMITTED], length);
}

[[gnu::noinline]] void pool_lock(struct pool *pool) {
  latch_close(&pool->lock);
  pool_take_inbox(pool);
}

static size_t excess(size_t amount, size_t limit) { return amount > limit ? amount - limit : 0; }

/* An idle worker is as good as a free slot, which is all that a direct hand-off needs. */
size_t pool_room(const struct pool *pool) {
  const struct queue *queue = &pool->queue;
  size_t surplus = excess((size_t)pool->threads, (size_t)pool->config.max);
  size_t free_workers = excess((size_t)pool->idle, surplus + queue->length - queue->slots_taken);
  return excess(pool->config.capacity + free_workers, queue->slots_taken);
}

bool pool_is_idle(struct pool *pool) {
  return pool->idle == pool->threads && pool->queue.length == 0 && pool->settling == 0;
}

static bool can_leave_to_lookout(const struct pool *pool) {
  return pool->lookout && lookout_would_suffice(pool);
}

void pool_expect_result(struct pool *pool) {
  (wait_may_spin() ? pool_hurry : pool_demand_result)(pool);
}

void pool_demand_result(struct pool *pool) {
  pool_lock(pool);
  pool->brisk = false;
  pool_unlock(pool);
}

static void wake_workers(struct pool *pool) {
  enum pool_state state = pool_state(pool);
  if (state >= POOL_STOP || (state == POOL_SHUTDOWN && list_is_empty(&pool->deferred))) {
    worker_wake_all(pool);
  }
  if (pool->queue.length == 0) return;
  spinner_hurry_if_needed(pool);
  for (int i = 0; i < MOST_WOKEN_AT_ONCE && (size_t)pool->searching < pool->queue.length; i++) {
    if (can_leave_to_lookout(pool) || !worker_wake_one(pool)) break;
  }
}

static void wake_waiters(struct pool *pool) {
  bool can_grow =
      pool->threads < pool->config.max && (pool->start_error == 0 || pool->threads == 0);
  if (can_grow || pool_room(pool) > 0) {
    sleepers_wake_one(&pool->room_waiters);
  }
  if (pool_is_idle(pool)) sleepers_wake_all(&pool->idle_waiters);
  if (pool->has_news_for_helpers && pool->queue.length > (size_t)pool->searching) {
    sleepers_wake_all(&pool->helpers);

    pool->has_news_for_helpers = false;
  }
  if (pool->queue.length == 0) pool->has_news_for_helpers = false;
}

static size_t inbox_credit(const struct pool *pool) {
  const struct pool_config *config = &pool->config;
  bool attended =
      list_is_empty(&pool->sleepers) || pool->searching > 0 || can_leave_to_lookout(pool);
  bool staffed = pool->threads > 0 && pool->threads >= config->core;
  if (!attended || !staffed || pool_state(pool) != POOL_RUNNING) return 0;
  if (config->eager && pool->threads < config->max) {
    return excess((size_t)pool->idle, pool->queue.length);
  }
  return pool_room(pool);
}

static bool is_spent(struct pool *pool) {
  enum pool_state state = pool_state(pool);
  return (state == POOL_SHUTDOWN || state == POOL_STOP) && pool->threads == 0 &&
         pool_is_idle(pool) && list_is_empty(&pool->deferred);
}

void pool_balance(struct pool *pool, struct pool_aftermath *aftermath) {
  list_init(&aftermath->stranded);
  bool unstaffed = pool->threads == 0 && pool->queue.length > 0;
  aftermath->start_error = unstaffed ? worker_spawn(pool, nullptr) : 0;
  if (aftermath->start_error != 0) {
    pool_evict_queue(pool, &aftermath->stranded);
    pool->settling++;
  }
  size_t queued = excess(pool->queue.length, (size_t)pool->idle);
  if (queued > pool->longest_queue) pool->longest_queue = queued;
  /* With a CPU for each worker no crowd can form at the lock, and waking at once is quicker. */
  if (pool->threads > wait_cpu_count()) wakes_postpone(&aftermath->wakes);
  wake_workers(pool);
  wake_waiters(pool);
  pool->taken_order = pool->inbox.last_order;
  pool->inbox.credit = inbox_credit(pool);
  pool->queues_quietly =
      pool->inbox.credit > 0 && pool->threads > 1 && pool->threads >= pool->config.max;
  pool->inbox.priority = pool->queue.plain_priority;
  bool wants_forks = pool->idle > 0 || worker_is_wanted(pool);
  if (pool->has_forked && wants_forks != pool->wants_forks) pool->wants_forks = wants_forks;
  aftermath->tidies = is_spent(pool);
  if (aftermath->tidies) pool->state = POOL_TIDYING;
}

static const char *const limit_subjects[] = {"discarded", "rejected"};

static void tidy(struct pool *pool) {
  for (int limit = LIMIT_DISCARDED; limit <= LIMIT_REJECTED; limit++) {
    latch_close(&pool->lock);
    unsigned long long unlogged = pool->limits[limit].unlogged;
    pool->limits[limit] = (struct log_limit){};
    latch_open(&pool->lock);
    if (unlogged == 0) continue;
    log_format(LOG_WARN, "pool %s %s %llu more since the last such line", pool->name,
               limit_subjects[limit], unlogged);
  }
  pool->driver->close_hooks(pool, false);
  report_end(pool);
}

void pool_release_locks(struct pool *pool, struct pool_aftermath *aftermath) {
  latch_open(&pool->inbox.lock);
  latch_open(&pool->lock);
  wakes_deliver();
  if (aftermath->start_error != 0) {
    struct failure *cause = worker_refusal("start a thread", aftermath->start_error);
    pool_fail_evicted(pool, &aftermath->stranded, cause);
    object_release(cause);
  }
  if (aftermath->tidies) tidy(pool);
}

[[gnu::noinline]] void pool_unlock(struct pool *pool) {
  struct pool_aftermath aftermath;
  pool_balance(pool, &aftermath);
  pool_release_locks(pool, &aftermath);
}

void pool_end_settling(struct pool *pool) {
  pool_lock(pool);
  pool->settling--;
  pool_unlock(pool);
}

void pool_mark_terminated(struct pool *pool) {
  pool_lock(pool);
  pool->state = POOL_TERMINATED;
  sleepers_wake_all(&pool->end_waiters);
  pool_unlock(pool);
}

void pool_log_limited(struct pool *pool, enum pool_limit limit, const char *text) {
  latch_close(&pool->lock);
  unsigned long long events = log_limit_admit(&pool->limits[limit]);
  latch_open(&pool->lock);
  if (events == 1) log_format(LOG_WARN, "pool %s %s %s", pool->name, limit_subjects[limit], text);
  if (events > 1) {
    log_format(LOG_WARN, "pool %s %s %s, and %llu more since the last such line", pool->name,
               limit_subjects[limit], text, events - 1);
  }
}

enum wait_result pool_await(struct pool *pool, struct link *list, const struct wait *wait,
                            bool (*is_true)(struct pool *pool, void *context), void *context) {
  enum wait_result result = WAIT_READY;
  while (result != WAIT_INTERRUPTED) {
    if (is_true(pool, context)) return WAIT_READY;
    if (result == WAIT_TIMEOUT) break;
    struct sleeper sleeper;
    sleeper_enlist(&sleeper, list);
    bool is_brisk = pool->brisk && pool->threads > 0;
    pool_unlock(pool);
    if (is_brisk) wait_spin_until_woken(wait->deadline);
    result = wait_sleep(wait);
    pool_lock(pool);
    list_remove(&sleeper.link);
  }
  return result;
}

static bool has_gone_idle(struct pool *pool, void *) { return pool_is_idle(pool); }

static bool has_terminated(struct pool *pool, void *) {
  return pool_state(pool) == POOL_TERMINATED;
}

enum wait_result pool_await_idle(struct pool *pool, const struct wait *wait) {
  pool_lock(pool);
  enum wait_result result = pool_await(pool, &pool->idle_waiters, wait, has_gone_idle, nullptr);
  pool_unlock(pool);
  return result;
}

enum wait_result pool_await_termination(struct pool *pool, const struct wait *wait) {
  pool_lock(pool);
  enum wait_result result = pool_await(pool, &pool->end_waiters, wait, has_terminated, nullptr);
  pool_unlock(pool);
  return result;
}

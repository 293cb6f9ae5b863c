/* How tasks get into a pool, and out of it without running. */
#include "core/pool.h"
#include "core/worker.h"

/* A blocked submitter lets about a sixteenth of a long queue drain, so that it is not woken for
 * every slot. The queue's turnover is taken from its oldest task's age. */
constexpr int SHORTEST_QUEUE_TO_DRAIN = 64;
constexpr int DRAINED_SHARE = 16;
constexpr int64_t SHORTEST_DRAIN = 50 * MICROSECOND;
constexpr int64_t LONGEST_DRAIN = MILLISECOND;

/* A stage that is queued quietly passes the tasks in the inbox. None has been there longer. */
constexpr int64_t LONGEST_QUIET = 50 * MICROSECOND;

static bool is_pending(const struct task *task) {
  return (atomic_load(&task->future.state) & FUTURE_STATUS_MASK) == FUTURE_PENDING;
}

bool pool_accepts_from(const struct pool *pool, const struct worker *submitter) {
  enum pool_state state = pool_state(pool);
  return state == POOL_RUNNING ||
         (state == POOL_SHUTDOWN && submitter && submitter->pool == pool && !submitter->leaving);
}

static void mark_accepted(struct pool *pool, struct task *task) {
  task->accepted = true;
  task->counted = true;
  task->order = ++pool->inbox.last_order;
  object_retain_own(task);
}

static void count_accepted(struct pool *pool, struct task *task) {
  mark_accepted(pool, task);
  tally_add(&pool->tally.counters[TALLY_SUBMITTED], 1);
}

/* A task that takes no slot is never refused. With no worker at all, the task is queued for
 * pool_unlock to start one, or to fail the task with the reason why it could not. */
static bool place(struct pool *pool, struct task *task) {
  const struct pool_config *config = &pool->config;
  bool all_busy = pool->queue.length >= (size_t)pool->idle;
  bool can_grow = pool->threads < config->max;
  bool grows_first =
      pool->threads < config->core || pool->threads == 0 || (config->eager && all_busy && can_grow);
  bool has_room = pool_room(pool) > 0;
  bool started = (grows_first || (!has_room && can_grow)) && worker_spawn(pool, task) == 0;
  if (!started && !has_room && task->takes_slot && pool->threads > 0) return false;
  count_accepted(pool, task);
  if (!started) queue_add(&pool->queue, task);
  return true;
}

static bool add_to_inbox(struct pool *pool, struct task *task) {
  struct inbox *inbox = &pool->inbox;
  latch_close(&inbox->lock);
  bool added = inbox->credit > 0 && task_priority(task) == inbox->priority && is_pending(task);
  if (added) {
    inbox->credit--;
    inbox->slots += task->takes_slot;
    mark_accepted(pool, task);
    task_set_place(task, PLACE_QUEUE);
    list_append(&inbox->tasks, &task->link);
    size_t length = atomic_load_explicit(&inbox->length, memory_order_relaxed);
    atomic_store_explicit(&inbox->length, length + 1, memory_order_relaxed);
  }
  latch_open(&inbox->lock);
  return added;
}

struct offer {
  struct task *task;
  const struct worker *submitter;
  enum admission admission;
};

static bool is_decided(struct pool *pool, void *context) {
  struct offer *offer = context;
  if (!pool_accepts_from(pool, offer->submitter)) {
    offer->admission = REFUSED_SHUTDOWN;
  } else if (!is_pending(offer->task) || place(pool, offer->task)) {
    offer->admission = ADMITTED;
  }
  return offer->admission != REFUSED_FULL;
}

[[gnu::noinline]] static enum admission offer_under_lock(struct pool *pool, struct task *task,
                                                         const struct worker *submitter) {
  struct offer offer = {task, submitter, REFUSED_FULL};
  pool_lock(pool);
  is_decided(pool, &offer);
  pool_unlock(pool);
  return offer.admission;
}

enum admission pool_offer(struct pool *pool, struct task *task, const struct worker *submitter) {
  return add_to_inbox(pool, task) ? ADMITTED : offer_under_lock(pool, task, submitter);
}

/* Under the pool's lock, which it leaves for a while. Returns false if it was interrupted. */
static bool let_queue_drain(struct pool *pool, const struct wait *wait) {
  if (pool->queue.length < SHORTEST_QUEUE_TO_DRAIN) return true;
  int64_t now = platform_now();
  int64_t pause = (now - queue_next(&pool->queue)->queued_at) / DRAINED_SHARE;
  struct wait brief = *wait;
  brief.deadline = now + (pause < LONGEST_DRAIN ? pause : LONGEST_DRAIN);
  if (pause < SHORTEST_DRAIN || brief.deadline > wait->deadline) return true;
  pool_unlock(pool);
  enum wait_result result = wait_sleep(&brief);
  pool_lock(pool);
  return result != WAIT_INTERRUPTED;
}

enum admission pool_offer_waiting(struct pool *pool, struct task *task,
                                  const struct worker *submitter, const struct wait *wait) {
  struct offer offer = {task, submitter, REFUSED_FULL};
  pool_lock(pool);
  bool is_interrupted =
      !let_queue_drain(pool, wait) ||
      pool_await(pool, &pool->room_waiters, wait, is_decided, &offer) == WAIT_INTERRUPTED;
  pool_unlock(pool);
  return is_interrupted ? REFUSED_INTERRUPTED : offer.admission;
}

enum admission pool_run_on_own_worker(struct worker *worker, struct task *task, void *where) {
  struct pool *pool = worker->pool;
  pool_lock(pool);
  bool accepts = pool_accepts_from(pool, worker);
  bool starts = accepts && task_start(task, worker, platform_stamp());
  if (starts) count_accepted(pool, task);
  pool_unlock(pool);
  if (starts) {
    task_run_nested(task, pool->driver, where);
    object_release(task);
  }
  return accepts ? ADMITTED : REFUSED_SHUTDOWN;
}

static void mail_to_all(struct pool *pool, const struct edge *letters) {
  LIST_EACH (link, &pool->workers) {
    if (worker_at(link)->leaving) continue;
    struct task *task = task_of(letters++->source);
    task->pinned = true;
    count_accepted(pool, task);
    worker_mail(worker_at(link), task);
  }
  sleepers_wake_all(&pool->helpers);
}

enum admission pool_broadcast(struct pool *pool, const struct worker *submitter,
                              const struct edge *(*prepare)(void *context, size_t count),
                              void *context) {
  pool_lock(pool);
  bool accepts = pool_accepts_from(pool, submitter);
  const struct edge *letters =
      accepts ? prepare(context, (size_t)(pool->threads - pool->leaving)) : nullptr;
  if (letters) mail_to_all(pool, letters);
  pool_unlock(pool);
  return letters ? ADMITTED : accepts ? REFUSED_FULL : REFUSED_SHUTDOWN;
}

void pool_add_deferred(struct pool *pool, struct task *task) {
  mark_accepted(pool, task);
  task->counted = false; /* until it is queued, so that an idle pool's counters add up */
  task->takes_slot = false;
  task_set_place(task, PLACE_DEFERRED);
  list_append(&pool->inbox.deferred, &task->link);
  pool->inbox.scheduled += task->schedule != SCHEDULE_NONE;
}

enum admission pool_defer(struct pool *pool, struct task *task, const struct worker *submitter) {
  latch_close(&pool->inbox.lock);
  bool accepts = pool_accepts_from(pool, submitter) ||
                 (pool->is_abandoned && pool_state(pool) == POOL_SHUTDOWN);
  if (accepts) pool_add_deferred(pool, task);
  latch_open(&pool->inbox.lock);
  return accepts ? ADMITTED : REFUSED_SHUTDOWN;
}

/* Takes the pool's lock. A stage that has left the inbox can mostly go on *quietly*, without that,
 * whose cache line then stays with the submitters. Returns whether this one can. */
static bool lock_to_move(struct pool *pool, const struct task *task) {
  latch_close(&pool->lock);
  bool is_quiet = pool->queues_quietly && task->place == PLACE_DEFERRED &&
                  task->stage != STAGE_NONE && task->order <= pool->taken_order &&
                  list_is_empty(&pool->helpers) &&
                  task_priority(task) == pool->queue.plain_priority;
  if (!is_quiet) pool_take_inbox(pool);
  return is_quiet;
}

static void unlock_after_move(struct pool *pool, bool is_quiet) {
  if (is_quiet)
    latch_open(&pool->lock);
  else
    pool_unlock(pool);
}

/* Workers leave the inbox alone while the queue has tasks, which chains of stages can keep up. */
static bool stays_quiet(struct pool *pool, int64_t now) {
  if (now < pool->quiet_until) return true;
  pool->quiet_until = now + LONGEST_QUIET;
  pool_take_inbox(pool);
  return false;
}

static void queue_quietly(struct pool *pool, struct task *task) {
  task->counted = true;
  task->order = pool->taken_order;
  tally_add(&pool->tally.counters[TALLY_SUBMITTED], 1);
  queue_add(&pool->queue, task);
  if (pool->spinner) pool_hurry(pool);
}

static void queue_released(struct pool *pool, struct task *task) {
  place(pool, task);
  object_release(task); /* the reference of its deferral; the caller has another */
  pool->has_news_for_helpers = true;
}

void pool_release_deferred(struct task *task, struct future *input) {
  struct pool *pool = task->future.pool;
  bool is_quiet = lock_to_move(pool, task);
  if (task->place == PLACE_DEFERRED && is_pending(task)) {
    pool_unlink(pool, task);
    task->input = object_retain(input);
    task_begin_waiting(task);
    is_quiet = is_quiet && stays_quiet(pool, task->queued_at);
    (is_quiet ? queue_quietly : queue_released)(pool, task);
  }
  unlock_after_move(pool, is_quiet);
}

struct task *pool_oldest(struct pool *pool) {
  pool_lock(pool);
  struct task *task = object_retain(queue_oldest(&pool->queue, (size_t)pool->idle));
  pool_unlock(pool);
  return task;
}

/* Returns whether the task was in a list, whose reference is then the caller's. */
bool pool_unlink(struct pool *pool, struct task *task) {
  switch (atomic_load(&task->place)) {
    case PLACE_NONE: return false;
    case PLACE_QUEUE: queue_remove(&pool->queue, task); return true;
    case PLACE_DEQUE: return worker_remove_fork(task);
    case PLACE_DEFERRED:
      if (task->schedule != SCHEDULE_NONE) pool->inbox.scheduled--;
      break;
    default: break;
  }
  list_remove(&task->link);
  task_set_place(task, PLACE_NONE);
  return true;
}

static void count_withdrawn(struct pool *pool, struct task *task, enum future_status status) {
  if (!task->counted) tally_add(&pool->tally.counters[TALLY_SUBMITTED], 1);
  tally_add(&pool->tally.counters[status - FUTURE_DONE], 1);
}

bool pool_withdraw(struct task *task, enum future_status status, bool counts) {
  struct pool *pool = task->future.pool;
  bool is_quiet = lock_to_move(pool, task);
  bool was_listed = pool_unlink(pool, task);
  bool was_accepted = task->accepted;
  if (was_accepted && counts) count_withdrawn(pool, task, status);
  if (!was_accepted) sleepers_wake_all(&pool->room_waiters); /* its submitter may be one */
  bool needs_notice = future_publish(&task->future, status);
  pool->settling += needs_notice;
  unlock_after_move(pool, is_quiet);
  if (needs_notice) {
    future_notify(&task->future);
    pool_end_settling(pool);
  }
  if (was_listed) object_release(task);
  return was_accepted;
}

void pool_evict(struct pool *pool, struct link *tasks, struct link *evicted) {
  LIST_EACH (link, tasks) {
    pool_unlink(pool, task_at(link));
    list_append(evicted, link);
  }
}

void pool_evict_queue(struct pool *pool, struct link *evicted) {
  pool_evict(pool, &pool->queue.plain, evicted);
  pool_evict(pool, &pool->queue.ranked, evicted);
}

void pool_fail_evicted(struct pool *pool, struct link *evicted, const struct failure *cause) {
  struct abort_order order = {.reach = REACH_UNSTARTED, .status = FUTURE_FAILED, .cause = cause};
  for (struct link *link; (link = list_pop(evicted));) {
    task_abort(task_at(link), order);
    object_release(task_at(link));
  }
  pool_end_settling(pool);
}

/* What happens to a host's pools when it closes.
 *
 * Its pools may feed one another, so they all stay open until all are quiet. Threads cannot be
 * frozen to look at, so a verdict needs two surveys in a row between which nothing happened. */
#include "core/host.h"
#include "core/relay.h"
#include "core/worker.h"

constexpr int64_t FIRST_PAUSE = 50 * MICROSECOND;
constexpr int64_t LONGEST_PAUSE = 10 * MILLISECOND;
constexpr int64_t PATIENCE = 2 * SECOND;
constexpr int64_t GRACE_WHEN_STOPPED = 800 * MILLISECOND;

#define EACH_POOL(pool, owner)                                                                \
  for (struct pool * (pool) = host_next_pool(nullptr); (pool); (pool) = host_next_pool(pool)) \
    if ((pool)->host == (owner))

struct survey {
  uint64_t activity; /* changes whenever a task is accepted or a thread goes to sleep */
  bool may_get_help; /* as of before the rest was looked at */
  int open_pools;
  int unfinished_pools;
  int deferred_pools;
  int parked;        /* threads with work in hand, in a wait without a deadline */
  int moving;        /* anything else that is still going on */
  int patient_pools; /* unfinished, and to be waited for however long they take */
};

static bool is_stopped_at_exit(const struct pool *pool) {
  return pool->traits.daemon || pool->host->interrupted_at != 0;
}

static void survey_thread(struct survey *survey, struct waiter *waiter) {
  survey->activity += atomic_load(&waiter->sleeps);
  ++*(waiter_is_parked(waiter) ? &survey->parked : &survey->moving);
}

static void survey_pool(struct survey *survey, struct pool *pool) {
  pool_lock(pool);
  enum pool_state state = pool_state(pool);
  bool is_ending =
      state != POOL_RUNNING && state != POOL_TERMINATED && list_is_empty(&pool->deferred);
  survey->activity += pool->inbox.last_order + state;
  survey->activity += tally_read(&pool->tally.counters[TALLY_SUBMITTED]); /* for quiet stages */
  survey->open_pools += pool_state(pool) == POOL_RUNNING;
  survey->deferred_pools += !list_is_empty(&pool->deferred);
  survey->moving += pool->settling + (pool->inbox.scheduled > 0);
  LIST_EACH (link, &pool->workers) {
    struct worker *worker = worker_at(link);
    bool rests = worker->idle && worker->planned && !worker->starting && !worker->leaving;
    if (!rests) survey_thread(survey, &worker->waiter);
    if (rests && (pool->queue.length > 0 || is_ending)) survey->moving++;
  }
  bool is_tidying = is_ending && pool->threads == 0;
  pool_unlock(pool);
  latch_close(&pool->service.lock);
  bool serves = pool->service.running;
  if (serves) survey_thread(survey, &pool->service.waiter);
  if (!serves) survey->moving += is_tidying;
  latch_open(&pool->service.lock);
  bool unfinished = serves || pool_state(pool) != POOL_TERMINATED;
  survey->unfinished_pools += unfinished;
  survey->patient_pools += unfinished && !is_stopped_at_exit(pool);
}

static void cancel_timers(struct pool *pool) {
  size_t count = pool_cancel_timers(pool, true);
  if (count == 0) return;
  log_format(LOG_WARN, "pool %s: cancelled %zu scheduled task%s not yet due at exit", pool->name,
             count, count == 1 ? "" : "s");
}

static void stop(struct pool *pool, const char *reason) {
  size_t count = pool_shutdown_now(pool, nullptr);
  if (count == 0 || pool->traits.daemon) return;
  log_format(LOG_WARN, "pool %s: stopped %zu task%s %s", pool->name, count, count == 1 ? "" : "s",
             reason);
}

static void describe_worker(struct buffer *text, const struct worker *worker) {
  buffer_format(text, ", thread %s", worker->name);
  if (worker->task) {
    buffer_format(text, " in task %s", task_name(worker->task));
  } else {
    buffer_add_text(text, worker->leaving ? " retiring" : " starting");
  }
}

static void describe_pool(struct buffer *text, struct pool *pool) {
  enum { LISTED_WORKERS = 4 };
  pool_lock(pool);
  bool has_work = !pool_is_idle(pool) || pool->leaving > 0 || pool_state(pool) == POOL_TIDYING;
  if (has_work) buffer_format(text, "; pool %s: %zu queued", pool->name, pool->queue.length);
  int busy = 0;
  LIST_EACH (link, &pool->workers) {
    const struct worker *worker = worker_at(link);
    if ((!worker->idle || worker->leaving) && ++busy <= LISTED_WORKERS) {
      describe_worker(text, worker);
    }
  }
  if (busy > LISTED_WORKERS) buffer_format(text, " and %d more", busy - LISTED_WORKERS);
  pool_unlock(pool);
}

static void tell(struct host *host, const char *heading) {
  struct buffer text = {};
  buffer_add_text(&text, heading);
  EACH_POOL (pool, host) describe_pool(&text, pool);
  log_to_terminal(buffer_text(&text));
  buffer_free(&text);
}

/* Reaches the waits that no future stands for: hooks, and `__close` after an interrupt. */
static void end_remaining_waits(struct pool *pool) {
  pool_lock(pool);
  LIST_EACH (link, &pool->workers) {
    struct worker *worker = worker_at(link);
    if (!waiter_is_parked(&worker->waiter) || !list_is_empty(&worker->sleep_link)) continue;
    atomic_store(&worker->waiter.must_give_up, true);
    waiter_wake(&worker->waiter);
  }
  pool_unlock(pool);
  if (!waiter_is_parked(&pool->service.waiter)) return;
  atomic_store(&pool->service.waiter.must_give_up, true);
  waiter_wake(&pool->service.waiter);
}

static void break_deadlock(struct host *host) {
  tell(host, "at exit, interrupting tasks in waits that nothing can end");
  size_t count = 0;
  EACH_POOL (pool, host)
    count += pool_interrupt_running(pool, "interrupted: nothing could end its wait");
  if (count > 0) return;
  EACH_POOL (pool, host) end_remaining_waits(pool);
}

/* A deadline, a task of another host or another machine may yet end a wait here. */
static bool is_help_possible(const struct host *host) {
  struct survey elsewhere = {};
  for (struct pool *pool = host_next_pool(nullptr); pool; pool = host_next_pool(pool)) {
    if (pool->host != host && !pool->host->front && pool->host != host->front)
      survey_pool(&elsewhere, pool);
  }
  return elsewhere.moving > 0 || timer_has_deadlines() || relay_is_any_pending();
}

/* Nothing has moved between two surveys, so only the next step can make anything move. */
static void take_next_step(struct host *host, const struct survey *survey) {
  if (survey->parked == 0 && survey->open_pools > 0) {
    EACH_POOL (pool, host) pool_shutdown(pool);
  } else if (survey->may_get_help) {
    return;
  } else if (survey->parked > 0) {
    break_deadlock(host);
  } else if (survey->deferred_pools > 0) {
    EACH_POOL (pool, host) stop(pool, "at exit, waiting for futures that nothing can settle");
  }
}

static struct survey take_survey(struct host *host, bool is_past_grace) {
  struct survey survey = {.may_get_help = is_help_possible(host)};
  EACH_POOL (pool, host) {
    if (is_stopped_at_exit(pool) && pool_state(pool) < POOL_STOP) stop(pool, "after Ctrl-C");
    cancel_timers(pool);
    struct survey before = survey;
    survey_pool(&survey, pool);
    if (!is_stopped_at_exit(pool) || !is_past_grace) continue;
    before.unfinished_pools = survey.unfinished_pools; /* nothing more is expected of it */
    survey = before;
  }
  return survey;
}

/* Returns false if it gave up on threads that are still running. */
static bool drain(struct host *host) {
  int64_t start = platform_now();
  int64_t pause = FIRST_PAUSE;
  bool has_told = false;
  struct survey previous = {.moving = 1};
  for (;;) {
    struct survey survey = take_survey(host, platform_now() - start > GRACE_WHEN_STOPPED / 2);
    if (survey.unfinished_pools == 0 && atomic_load(&host->threads) == 0) return true;
    bool is_still = survey.moving == 0 && previous.moving == 0 &&
                    survey.activity == previous.activity && survey.parked == previous.parked;
    if (is_still) take_next_step(host, &survey);
    int64_t now = platform_now();
    bool only_stopped = survey.unfinished_pools > 0 && survey.patient_pools == 0;
    if (only_stopped && now - start > GRACE_WHEN_STOPPED) return false;
    if (!has_told && now - start > PATIENCE) tell(host, "waiting for work to finish before exit");
    has_told = now - start > PATIENCE;
    previous = survey;
    wait_sleep(&(struct wait){.deadline = now + pause});
    pause = pause < LONGEST_PAUSE ? pause + pause / 2 : LONGEST_PAUSE;
  }
}

static bool clear_handler(struct pool_config *config, void *) {
  config->handler = nullptr;
  return true;
}

/* Hooks and handlers can hold handles that lead back to their own pool. */
static void break_cycles(struct pool *pool) {
  if (pool_state(pool) != POOL_TERMINATED) return;
  pool_configure(pool, clear_handler, nullptr);
  latch_close(&pool->service.lock);
  bool is_quiet = !pool->service.running;
  pool->service.closed = true;
  latch_open(&pool->service.lock);
  if (is_quiet) pool->driver->close_hooks(pool, true);
}

static void finish(struct host *host, bool drained, bool with_poolless) {
  report_all_unobserved(host, with_poolless);
  if (!drained || !drain(host)) tell(host, "exiting without threads that are inside a C call");
}

void host_finish(struct host *host) { finish(host, drain(host), true); }

void host_close(struct host *host) {
  bool drained = drain(host);
  bool was_last = host_mark_closed(host);
  finish(host, drained, was_last);
  if (host->backstage) host_close(host->backstage);
  EACH_POOL (pool, host) {
    break_cycles(pool);
    if (pool->is_remembered) object_release(pool);
  }
  if (was_last) timer_stop();
  thread_reap();
  object_release(host);
}

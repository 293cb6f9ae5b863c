/* The worker's loop: take a task, run it, and rest when there is none. */
#include "core/worker.h"

#include "core/courtesy.h"
#include "core/lookout.h"
#include "core/spinner.h"

/* A worker saves up what its tasks take less than BRISK_TASK, so that one which was slowed by a
 * cold cache or by the scheduler leaves the pool brisk. */
constexpr int64_t BRISK_SAVINGS = 16 * BRISK_TASK;
constexpr int64_t MOST_SAVINGS = 64 * BRISK_TASK;

constexpr int RECENT_TASKS = 8;

/* After a long wait for its last task, a worker spins only as long as a round trip needs. */
constexpr int64_t LONG_REST = 400 * MICROSECOND;
constexpr int64_t SHORT_SPIN = 15 * MICROSECOND;

/* An idle worker collects its garbage once, and spends at most a twentieth of its time on that. */
constexpr int64_t TRIM_DELAY = 100 * MILLISECOND;
constexpr int TRIM_COST_FACTOR = 20;

enum step { STEP_RUN, STEP_SPIN, STEP_SLEEP, STEP_TRIM, STEP_RETIRE };

struct turn {
  enum step step;
  int64_t now;
  int64_t wake_time;
  struct gathering gathering;
  uint64_t last_order; /* of the newest task, when the worker last looked at the inbox */
  struct lookout_post post;
  bool was_lookout;
  bool has_rested_long;
  bool is_settling;     /* counted in the pool's `settling` */
  struct ending ending; /* of the task just run, if any */
  struct task *dead;    /* a task that was cancelled as it was taken */
};

void worker_set_idle(struct worker *worker, bool idle) {
  worker->pool->idle += (int)idle - (int)worker->idle;
  worker->idle = idle;
  if (idle && worker->pool->last_starter == worker) worker->pool->last_starter = nullptr;
}

static void set_searching(struct worker *worker, bool searching) {
  worker->pool->searching += (int)searching - (int)worker->searching;
  worker->searching = searching;
}

static void end_rest(struct worker *worker) {
  struct pool *pool = worker->pool;
  list_remove(&worker->sleep_link);
  if (pool->spinner == worker) pool->spinner = nullptr;
  if (pool->lookout == worker) pool->lookout = nullptr;
}

static void wake(struct worker *worker) {
  end_rest(worker);
  set_searching(worker, worker->idle);
  courtesy_note_wake(worker->pool);
  waiter_wake(&worker->waiter);
}

bool worker_wake_one(struct pool *pool) {
  if (list_is_empty(&pool->sleepers)) return false;
  wake(CONTAINER(pool->sleepers.next, struct worker, sleep_link));
  return true;
}

void worker_wake_all(struct pool *pool) {
  while (worker_wake_one(pool)) continue;
  if (pool->spinner) pool_hurry(pool);
}

void worker_mail(struct worker *worker, struct task *task) {
  task_set_place(task, PLACE_MAIL);
  list_append(&worker->mail, &task->link);
  if (!worker->idle) return;
  worker_set_idle(worker, false);
  pool_hurry(worker->pool);
  wake(worker);
}

static bool must_retire(const struct worker *worker) {
  const struct pool *pool = worker->pool;
  uint64_t max_tasks = pool->traits.max_tasks;
  return worker->worn_out || (max_tasks > 0 && worker->tasks_run >= max_tasks) ||
         pool->threads - pool->leaving > pool->config.max;
}

static struct task *take(struct worker *worker) {
  struct pool *pool = worker->pool;
  struct task *task = list_is_empty(&worker->mail) ? nullptr : task_at(worker->mail.next);
  struct task *fork = !task && pool->has_forked ? worker_take_fork(worker, true) : nullptr;
  if (fork) return fork;
  if (!task && must_retire(worker)) return nullptr;
  if (!task) task = queue_next(&pool->queue);
  if (!task) return pool->has_forked ? worker_steal(worker) : nullptr;
  pool_unlink(pool, task);
  task->future.successor = queue_look_ahead(&pool->queue);
  return task;
}

static int64_t retirement_time(const struct worker *worker) {
  const struct pool *pool = worker->pool;
  enum pool_state state = pool_state(pool);
  bool ending = state >= POOL_STOP || (state == POOL_SHUTDOWN && list_is_empty(&pool->deferred));
  if (ending || must_retire(worker)) return 0;
  bool is_spare = pool->config.core_timeout || pool->threads - pool->leaving > pool->config.core;
  return is_spare ? time_after(worker->idle_since, pool->config.keep_alive) : NEVER;
}

static int64_t earlier(int64_t left, int64_t right) { return left < right ? left : right; }

static void plan_sleep(struct worker *worker, struct turn *turn) {
  struct pool *pool = worker->pool;
  list_prepend(&pool->sleepers, &worker->sleep_link);
  if (!pool->lookout && (lookout_would_suffice(pool) || (turn->was_lookout && pool->brisk))) {
    pool->lookout = worker;
    turn->post.pool = pool;
    turn->wake_time = earlier(turn->wake_time, turn->now + LOOKOUT_SLEEP);
  }
}

static void become_idle(struct worker *worker, int64_t now) {
  if (!worker->idle) worker->idle_since = now;
  worker_set_idle(worker, true);
}

static enum step plan_spin(struct worker *worker, struct turn *turn) {
  spinner_appoint(worker->pool, worker, &turn->gathering);
  set_searching(worker, true);
  return STEP_SPIN;
}

static enum step plan_rest(struct worker *worker, struct turn *turn) {
  struct pool *pool = worker->pool;
  become_idle(worker, turn->now);
  int64_t retire_at = retirement_time(worker);
  int64_t trim_at = worker->idle_since + TRIM_DELAY + worker->trim_delay;
  turn->wake_time = worker->has_garbage ? earlier(retire_at, trim_at) : retire_at;
  if (retire_at <= turn->now) {
    worker->leaving = true;
    pool->leaving++;
    return STEP_RETIRE;
  }
  if (turn->wake_time <= turn->now) return STEP_TRIM;
  if (turn->step == STEP_RUN && !pool->spinner && wait_may_spin()) return plan_spin(worker, turn);
  plan_sleep(worker, turn);
  return STEP_SLEEP;
}

static bool may_sleep_on(struct worker *worker, const struct turn *turn) {
  return turn->step == STEP_SLEEP && worker->idle &&
         lookout_finds_tasks_attended(worker->pool, turn->now) &&
         retirement_time(worker) > turn->now;
}

static void plan_turn(struct worker *worker, struct turn *turn) {
  struct task *task = may_sleep_on(worker, turn) ? nullptr : take(worker);
  if (task && worker->idle) {
    turn->has_rested_long = turn->now - worker->idle_since > LONG_REST;
    worker_set_idle(worker, false);
    if (worker->pool->has_forked) worker_recruit_for_forks(worker->pool);
  }
  if (task) worker->pool->last_starter = worker;
  bool started = task && task_start(task, worker, turn->now);
  worker->task = started ? task : nullptr;
  turn->dead = started ? nullptr : task;
  turn->step = task ? STEP_RUN : plan_rest(worker, turn);
}

static bool should_grow_run(struct worker *worker, struct turn *turn) {
  return turn->ending.task && list_is_empty(&worker->mail) && !must_retire(worker) &&
         spinner_should_grow_run(worker->pool, &turn->gathering);
}

static void plan_growth(struct worker *worker, struct turn *turn) {
  become_idle(worker, turn->now);
  worker->task = turn->dead = nullptr;
  turn->wake_time = NEVER;
  turn->step = plan_spin(worker, turn);
}

/* Going from one queued task to the next changes nothing that pool_balance looks after, and the
 * inbox only holds later tasks, so that step leaves the submitters' cache line alone. */
static bool can_step_quietly(const struct worker *worker, bool brisk) {
  const struct pool *pool = worker->pool;
  return !worker->idle && !list_is_empty(&pool->queue.plain) && pool->brisk == brisk &&
         list_is_empty(&pool->room_waiters) && !must_retire(worker);
}

/* A worker that goes on to another task keeps the pool from looking idle by itself. */
static void publish(struct worker *worker, struct turn *turn) {
  if (!turn->ending.task) return;
  task_publish(&turn->ending);
  turn->is_settling = turn->ending.needs_notice && worker->idle;
  worker->pool->settling += turn->is_settling;
}

static void take_stock(struct worker *worker, struct turn *turn, bool brisk) {
  struct pool *pool = worker->pool;
  turn->was_lookout = pool->lookout == worker;
  bool saw_nothing_new = turn->was_lookout && turn->last_order == pool->inbox.last_order;
  turn->last_order = pool->inbox.last_order;
  if (turn->ending.task) pool->task_time = worker->task_time;
  pool->brisk = brisk && !saw_nothing_new;
  if (turn->was_lookout) lookout_review(pool, turn->now);
  if (turn->ending.task && pool->prompt_runs > 0) pool->prompt_runs--;
}

/* The last result is published under the lock that marks the worker free, so whoever sees the
 * result finds the worker free. */
static void begin_turn(struct worker *worker, struct turn *turn) {
  struct pool *pool = worker->pool;
  latch_close(&pool->lock);
  bool brisk = turn->ending.task ? worker->savings >= BRISK_SAVINGS : pool->brisk;
  if (can_step_quietly(worker, brisk)) {
    plan_turn(worker, turn);
    publish(worker, turn);
    latch_open(&pool->lock);
    return;
  }
  struct pool_aftermath aftermath;
  pool_take_inbox(pool);
  take_stock(worker, turn, brisk);
  end_rest(worker);
  set_searching(worker, false);
  (should_grow_run(worker, turn) ? plan_growth : plan_turn)(worker, turn);
  pool_balance(pool, &aftermath);
  publish(worker, turn);
  pool_release_locks(pool, &aftermath);
}

static void finish_previous(struct worker *worker, struct turn *turn) {
  if (turn->dead)
    future_await_claimant(&turn->dead->future); /* it is counted before this worker rests */
  object_release(turn->dead);
  if (!turn->ending.task) return;
  task_finish(&turn->ending);
  if (turn->is_settling) pool_end_settling(worker->pool);
  object_release(turn->ending.task);
  turn->ending.task = nullptr;
}

static void note_task_time(struct worker *worker, int64_t time) {
  tally_add(&worker->tally.counters[TALLY_BUSY_TIME], (uint64_t)time);
  worker->task_time += (time - worker->task_time) / RECENT_TASKS;
  int64_t savings = worker->savings + BRISK_TASK - time;
  worker->savings = savings > 0 ? earlier(savings, MOST_SAVINGS) : 0;
}

static void run(struct worker *worker, struct turn *turn) {
  struct task *task = worker->task;
  if (!task) return;
  int64_t started_at = task->started_at;
  task_perform(task, worker->pool->driver, nullptr, &turn->ending);
  turn->now = turn->ending.time;
  worker->has_garbage = true;
  note_task_time(worker, turn->now - started_at);
}

static void trim(struct worker *worker) {
  int64_t start = platform_now();
  worker->pool->driver->trim(worker);
  worker->trim_delay = TRIM_COST_FACTOR * (platform_now() - start);
  worker->has_garbage = false;
}

static void rest(struct worker *worker, struct turn *turn) {
  if (turn->step == STEP_SPIN) {
    /* A hurry can be for a task that another worker has; the spin then starts over. */
    int64_t deadline =
        earlier(turn->wake_time, turn->has_rested_long ? turn->now + SHORT_SPIN : NEVER);
    if (spinner_spin(worker->pool, &turn->gathering, deadline)) turn->step = STEP_RUN;
  } else if (turn->step == STEP_TRIM) {
    trim(worker);
  } else {
    wait_sleep(&(struct wait){.deadline = turn->wake_time});
    if (turn->post.pool) lookouts_delist(&turn->post);
  }
  turn->now = platform_now();
}

void worker_serve(struct worker *worker) {
  struct turn turn = {.step = STEP_RUN, .now = platform_now()};
  worker->idle_since = turn.now;
  worker->has_garbage = true;
  for (;;) {
    begin_turn(worker, &turn);
    /* Before anyone hears of its last task, since on one CPU they would run first. */
    if (turn.post.pool) lookouts_enlist(&turn.post);
    finish_previous(worker, &turn);
    if (turn.step == STEP_RETIRE) return;
    if (turn.step == STEP_RUN) {
      run(worker, &turn);
    } else {
      rest(worker, &turn);
    }
  }
}

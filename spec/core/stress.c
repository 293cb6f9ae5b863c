/* usage: stress OPERATIONS. In each round several threads work on two fresh pools at once. */
#include "stress.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "core/gather.h"
#include "core/schedule.h"
#include "core/snapshot.h"
#include "core/stage.h"

enum { THREADS = 4, POOLS = 2, RECENT = 64, ROUND = 5000 };

constexpr int64_t PATIENCE = 60 * SECOND;

struct actor {
  pthread_t thread;
  struct pool **pools;
  struct future *futures[ROUND];
  unsigned seed;
  int count;
};

/* Futures that any thread may cancel or chain, whoever made them. Like a program's
 * handles and messages, the list and each of its readers have references of their own. */
static pthread_mutex_t recent_lock = PTHREAD_MUTEX_INITIALIZER;
static struct future *recent[RECENT];

static int pick(unsigned *seed, int choices) { return rand_r(seed) % choices; }

static struct wait patiently() { return (struct wait){.deadline = platform_now() + PATIENCE}; }

static void set_recent(int place, struct future *future) {
  pthread_mutex_lock(&recent_lock);
  struct future *replaced = recent[place];
  recent[place] = object_retain(future);
  pthread_mutex_unlock(&recent_lock);
  object_release(replaced);
}

static void keep(struct actor *actor, void *future) {
  actor->futures[actor->count++] = future;
  set_recent(pick(&actor->seed, RECENT), future);
}

static struct future *any_recent(struct actor *actor) {
  pthread_mutex_lock(&recent_lock);
  struct future *future = object_retain(recent[pick(&actor->seed, RECENT)]);
  pthread_mutex_unlock(&recent_lock);
  return future;
}

static struct task_options *random_options(unsigned *seed) {
  static const struct object_type type = {};
  struct task_options *options = object_new(&type, sizeof *options);
  if (!options) abort();
  options->priority = pick(seed, 5) - 2;
  options->expires = pick(seed, 3) ? NEVER : pick(seed, 200) * MICROSECOND;
  options->time_limit = pick(seed, 3) ? NEVER : pick(seed, 50) * MICROSECOND;
  return options;
}

static struct task *random_task(struct actor *actor, struct pool *pool) {
  unsigned *seed = &actor->seed;
  struct task_options *options = pick(seed, 8) == 0 ? random_options(seed) : nullptr;
  return job_new(pool, options, pick(seed, 3) ? BEHAVE_RETURN : pick(seed, BEHAVIOURS),
                 pick(seed, 4));
}

static void give_up(struct task *task) { future_cancel(&task->future, false); }

static void submit(struct actor *actor, struct pool *pool, struct pool *other) {
  struct task *task = random_task(actor, pool);
  keep(actor, task);
  task_begin_waiting(task);
  enum admission admission = pool_offer(pool, task, nullptr);
  if (admission == ADMITTED) return;
  int policy = pick(&actor->seed, 16);
  if (policy < 8 && task_redirect(task, other)) {
    admission = pool_offer(other, task, nullptr);
  } else if (policy == 8) {
    struct wait wait = patiently();
    admission = pool_offer_waiting(pool, task, nullptr, &wait);
    require(admission != REFUSED_FULL, "a blocked submitter gets room");
  } else if (policy == 9 && task_start(task, nullptr, platform_now())) {
    task_run_nested(task, &stress_driver, actor);
  } else if (policy == 10) {
    struct task *oldest = pool_oldest(pool);
    if (oldest) give_up(oldest);
    object_release(oldest);
    admission = pool_offer(pool, task, nullptr);
  }
  if (admission != ADMITTED) give_up(task);
}

static void defer(struct actor *actor, struct pool *pool, struct future *source) {
  struct task *task = random_task(actor, pool);
  enum admission admission;
  if (source) {
    task->stage = STAGE_THEN + pick(&actor->seed, 3);
    admission = stage_attach(task, source, nullptr);
  } else {
    task->schedule = SCHEDULE_ONCE + pick(&actor->seed, 3);
    task->period = 50 * MICROSECOND;
    admission = schedule_task(task, pick(&actor->seed, 300) * MICROSECOND, nullptr);
  }
  if (admission != ADMITTED) give_up(task);
  keep(actor, task);
}

static void combine(struct actor *actor, struct future *first) {
  struct future *second = any_recent(actor);
  struct gather *gather =
      gather_new(pick(&actor->seed, 2) ? GATHER_ANY : GATHER_RACE, 2, nullptr, nullptr);
  if (!gather) abort();
  gather->edges[0].source = first;
  gather->edges[1].source = second ? second : first;
  if (pick(&actor->seed, 4) == 0) gather->time_limit = pick(&actor->seed, 100) * MICROSECOND;
  gather->future.observed = true; /* it has no pool to report to */
  gather_start(gather);
  keep(actor, gather);
  object_release(second);
}

static bool choose_sizes(struct pool_config *config, void *seed) {
  static const size_t capacities[] = {0, 1, 16, 1024, POOL_UNBOUNDED};
  config->core = pick(seed, 4);
  config->max = (config->core > 0 ? config->core : 1) + pick(seed, 3);
  config->capacity = capacities[pick(seed, 5)];
  config->keep_alive = pick(seed, 8) ? 10 * MILLISECOND : 0;
  config->core_timeout = pick(seed, 4) == 0;
  config->eager = pick(seed, 2);
  return true;
}

static void operate(struct actor *actor) {
  int choice = pick(&actor->seed, 1000);
  int side = pick(&actor->seed, POOLS);
  struct pool *pool = actor->pools[side];
  struct future *future = any_recent(actor);
  if (choice < 700 || !future) {
    submit(actor, pool, actor->pools[1 - side]);
  } else if (choice < 850) {
    future_cancel(future, choice % 2);
  } else if (choice < 950) {
    defer(actor, pool, choice < 930 ? future : nullptr);
  } else if (choice < 980) {
    combine(actor, future);
  } else if (choice < 990) {
    struct wait wait = patiently();
    require(future_wait(future, &wait) == WAIT_READY, "every future settles");
  } else if (choice < 995) {
    pool_configure(pool, choose_sizes, &actor->seed);
  } else if (pick(&actor->seed, 200) > 0) {
    pool_prestart(pool);
  } else if (choice % 2) {
    pool_shutdown(pool);
  } else {
    pool_shutdown_now(pool, nullptr);
  }
  object_release(future);
}

static void *act(void *actor) {
  for (int i = 0; i < ROUND; i++) operate(actor);
  return nullptr;
}

static void check_futures(const struct actor *actor) {
  for (int i = 0; i < actor->count; i++) {
    struct future *future = actor->futures[i];
    struct wait wait = patiently();
    require(future_wait(future, &wait) == WAIT_READY, "every future settles");
    const struct task *task = task_of(future);
    if (!task || task->stage != STAGE_NONE || future_status(future) != FUTURE_DONE) continue;
    require(((struct job *)task->future.context)->runs == 1, "a task that is done has run once");
  }
}

static void check_and_end(struct pool *pool) {
  static struct pool_snapshot snapshot;
  struct wait wait = patiently();
  pool_shutdown(pool);
  require(pool_await_termination(pool, &wait) == WAIT_READY, "a pool that is shut down terminates");
  memset(&snapshot, 0, sizeof snapshot);
  require(pool_take_snapshot(pool, &snapshot, 0), "a terminated pool has no workers");
  const tally_count *count = snapshot.tally.counters;
  require(
      count[TALLY_SUBMITTED] == count[TALLY_DONE] + count[TALLY_FAILED] + count[TALLY_CANCELLED],
      "the counters add up");
  require(snapshot.load.largest <= 5, "threads stay within max");
  object_release(pool);
}

static struct pool *random_pool(struct host *host, unsigned *seed) {
  struct pool_config config = {};
  choose_sizes(&config, seed);
  struct pool_traits traits = {.max_tasks = pick(seed, 8) ? 0 : 100,
                               .has_thread_factory = pick(seed, 2),
                               .has_on_error = true,
                               .has_on_terminated = pick(seed, 2)};
  struct pool *pool = pool_new(host, &stress_driver, &config, &traits);
  if (!pool) abort();
  object_release(host_add_pool(pool, nullptr));
  return pool;
}

static void play_round(struct host *host, unsigned *seed) {
  static struct actor actors[THREADS];
  struct pool *pools[POOLS] = {random_pool(host, seed), random_pool(host, seed)};
  failing_starts = pick(seed, 8) ? 0 : 3;
  for (struct actor *actor = actors; actor < actors + THREADS; actor++) {
    *actor = (struct actor){.seed = (unsigned)rand_r(seed), .pools = pools};
    require(pthread_create(&actor->thread, nullptr, act, actor) == 0, "the test's threads start");
  }
  for (int i = 0; i < THREADS; i++) pthread_join(actors[i].thread, nullptr);
  for (int i = 0; i < RECENT; i++) set_recent(i, nullptr);
  for (int i = 0; i < THREADS; i++) check_futures(&actors[i]);
  for (int i = 0; i < POOLS; i++) check_and_end(pools[i]);
  for (struct actor *actor = actors; actor < actors + THREADS; actor++) {
    for (int i = 0; i < actor->count; i++) object_release(actor->futures[i]);
  }
}

int main(int count, char **arguments) {
  const char *given_seed = getenv("LUAPOOL_SEED");
  unsigned seed = (unsigned)(given_seed ? strtol(given_seed, nullptr, 10) : time(nullptr));
  long wanted = count > 1 ? strtol(arguments[1], nullptr, 10) : 0;
  printf("stress: LUAPOOL_SEED=%u\n", seed);
  fflush(stdout);
  struct host *host = host_open();
  require(host && timer_prepare() == 0, "the host opens");
  contend_for_latch();
  long done = 0;
  for (; done < wanted; done += (long)THREADS * ROUND) play_round(host, &seed);
  host_close(host);
  printf("%ld operations, nothing lost\n", done);
  return 0;
}

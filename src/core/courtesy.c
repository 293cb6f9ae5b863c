#include "core/courtesy.h"

#include "core/lookout.h"

/* Each look takes the pool's lock, and may cost a wake. */
constexpr int64_t TIME_BETWEEN_LOOKS = 100 * MICROSECOND;

/* A sleep until the next result of shorter tasks would be over before the kernel used the CPU. */
constexpr int64_t LONG_TASK = 50 * MICROSECOND;
constexpr int64_t NAP = 30 * MICROSECOND; /* the kernel's timer slack adds up to 50 */

constexpr int64_t WORTH_A_SLEEP = 50 * MICROSECOND;
constexpr int64_t WORTH_A_NAP = 200 * MICROSECOND;

static thread_local int64_t next_look;

static struct {
  alignas(CACHE_LINE) struct latch latch; /* keeps the pool from being freed */
  struct pool *_Atomic pool;
} latest;

void courtesy_note_wake(struct pool *pool) {
  if (latest.pool != pool) latest.pool = pool;
}

/* The latch also waits out a thread that read the pool before another took its place. */
void courtesy_forget_pool(struct pool *pool) {
  latch_close(&latest.latch);
  atomic_compare_exchange_strong(&latest.pool, &pool, nullptr);
  latch_open(&latest.latch);
}

void courtesy_reset_after_fork() {
  latest.latch = (struct latch){};
  latest.pool = nullptr;
}

struct backlog {
  int64_t task_time;
  size_t length; /* 0 unless it needs a worker that is not up yet, and with that every CPU */
};

static struct backlog backlog_of(struct pool *pool) {
  latch_close(&pool->lock);
  size_t length = pool_waiting_tasks(pool);
  size_t idle = (size_t)pool->idle;
  size_t needed = length < idle ? length : idle;
  bool needs_wake = needed > (pool->spinner != nullptr);
  bool needs_every_cpu = (size_t)pool->threads - idle + needed >= (size_t)wait_cpu_count();
  struct backlog backlog = {pool->task_time, needs_wake && needs_every_cpu ? length : 0};
  latch_open(&pool->lock);
  return backlog;
}

static struct backlog latest_backlog() {
  latch_close(&latest.latch);
  struct pool *pool = latest.pool;
  struct backlog backlog = pool ? backlog_of(pool) : (struct backlog){};
  latch_open(&latest.latch);
  return backlog;
}

[[gnu::noinline]] static bool give_way(int64_t deadline) {
  struct backlog backlog = latest_backlog();
  double work = (double)backlog.length * (double)backlog.task_time;
  bool naps = backlog.task_time < LONG_TASK && work >= WORTH_A_NAP;
  if (naps) wait_nap(NAP, deadline);
  return !naps && backlog.task_time >= BRISK_TASK && work >= WORTH_A_SLEEP;
}

bool courtesy_give_way(int64_t deadline) {
  int64_t now = platform_stamp();
  if (now < next_look || !wait_may_spin() || wait_is_over(deadline)) return false;
  next_look = now + TIME_BETWEEN_LOOKS;
  return give_way(deadline);
}

enum wait_result courtesy_wait(const struct wait *wait) {
  bool is_woken = !courtesy_give_way(wait->deadline) && wait_spin_until_woken(wait->deadline);
  if (!is_woken) lookouts_wake_if_needed(wait->deadline);
  return wait_sleep(wait);
}

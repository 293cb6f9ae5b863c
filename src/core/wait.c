#include "core/wait.h"

#include <sched.h>

enum { AWAKE, WOKEN, SLEEPING, PARKED };

constexpr int64_t SPIN_TIME = 50 * MICROSECOND;
constexpr int64_t SPIN_TIME_BEFORE_YIELD = 4 * MICROSECOND;
constexpr int POLLS_PER_CLOCK_READ = 8;

/* A yield that takes a time between these has let another spinning thread have its turn. */
constexpr int64_t SHORTEST_TURN = 3 * MICROSECOND / 2;
constexpr int64_t LONGEST_TURN = 20 * MICROSECOND;

/* A signal ends a sleep at once; this bounds the delay when it comes just before one. */
constexpr int64_t POLL_INTERVAL = 100 * MILLISECOND;

static thread_local struct waiter own_waiter;
static thread_local struct waiter *adopted_waiter;
static thread_local struct wakes *postponed;
static thread_local bool takes_turns;
static atomic_int cpu_count;

struct waiter *waiter_current() { return adopted_waiter ? adopted_waiter : &own_waiter; }

void waiter_adopt(struct waiter *waiter) { adopted_waiter = waiter; }

/* The exchange publishes the waker's writes, and tells whether a system call is needed. */
void waiter_wake(struct waiter *waiter) {
  if (atomic_exchange(&waiter->state, WOKEN) < SLEEPING) return;
  if (postponed && postponed->count < MOST_POSTPONED_WAKES)
    postponed->words[postponed->count++] = &waiter->state;
  else
    platform_wake(&waiter->state);
}

void wakes_postpone(struct wakes *wakes) {
  wakes->count = 0;
  postponed = wakes;
}

/* Waking only needs the address, whatever is there by then. */
void wakes_deliver() {
  const struct wakes *wakes = postponed;
  postponed = nullptr;
  for (int i = 0; wakes && i < wakes->count; i++) platform_wake(wakes->words[i]);
}

bool waiter_is_parked(struct waiter *waiter) { return atomic_load(&waiter->state) == PARKED; }

static bool is_interrupted(struct waiter *waiter, const struct wait *wait) {
  if (!wait->is_interrupted) return false;
  return wait->is_interrupted(wait->context) || atomic_exchange(&waiter->must_give_up, false);
}

static enum wait_result sleep_until_woken(struct waiter *waiter, const struct wait *wait,
                                          unsigned state) {
  for (;;) {
    if (is_interrupted(waiter, wait)) return WAIT_INTERRUPTED;
    int64_t now = platform_now();
    if (now >= wait->deadline) return WAIT_TIMEOUT;
    if (atomic_load(&waiter->state) == WOKEN) return WAIT_READY;
    bool sliced = wait->polls && wait->deadline - now > POLL_INTERVAL;
    platform_sleep(&waiter->state, state, sliced ? now + POLL_INTERVAL : wait->deadline);
  }
}

enum wait_result wait_sleep(const struct wait *wait) {
  struct waiter *waiter = waiter_current();
  unsigned state = wait->deadline == NEVER ? PARKED : SLEEPING;
  unsigned expected = AWAKE;
  atomic_fetch_add(&waiter->sleeps, 1);
  /* This fails when a wake came first, which the loop then finds. */
  atomic_compare_exchange_strong(&waiter->state, &expected, state);
  enum wait_result result = sleep_until_woken(waiter, wait, state);
  atomic_exchange(&waiter->state, AWAKE);
  return result;
}

void wait_nap(int64_t time, int64_t deadline) {
  atomic_uint unknown_to_wakers = 0;
  int64_t end = platform_now() + time;
  platform_sleep(&unknown_to_wakers, 0, end < deadline ? end : deadline);
}

void wait_set_cpu_count(int cpus) { atomic_store(&cpu_count, cpus); }

int wait_cpu_count() { return atomic_load_explicit(&cpu_count, memory_order_relaxed); }

bool wait_may_spin() { return wait_cpu_count() > 1; }

/* The spinners of two pools can end up on one CPU. A submitter that took turns too would make more
 * of its round trips from its worker's CPU, where they are slow. */
static void yield(int64_t now) {
  sched_yield();
  int64_t time = adopted_waiter ? platform_now() - now : 0;
  takes_turns = time > SHORTEST_TURN && time < LONGEST_TURN;
}

bool wait_spin(int64_t deadline, bool (*is_ready)(void *context, int64_t elapsed), void *context) {
  if (!wait_may_spin()) return false;
  int64_t start = platform_now();
  for (int64_t now = start; now < deadline && now - start < SPIN_TIME; now = platform_now()) {
    for (int i = 0; i < POLLS_PER_CLOCK_READ; i++) {
      if (is_ready(context, now - start)) return true;
      platform_relax();
    }
    /* By now the other thread may be waiting for this very CPU. */
    if (takes_turns || now - start > SPIN_TIME_BEFORE_YIELD) yield(now);
  }
  return false;
}

static bool is_woken(void *waiter, int64_t) {
  return atomic_load(&((struct waiter *)waiter)->state) == WOKEN;
}

bool wait_spin_until_woken(int64_t deadline) {
  return wait_spin(deadline, is_woken, waiter_current());
}

void sleeper_enlist(struct sleeper *sleeper, struct link *list) {
  sleeper->waiter = waiter_current();
  list_append(list, &sleeper->link);
}

void sleepers_wake_one(struct link *list) {
  struct link *first = list_pop(list);
  if (first) waiter_wake(CONTAINER(first, struct sleeper, link)->waiter);
}

void sleepers_wake_all(struct link *list) {
  while (!list_is_empty(list)) sleepers_wake_one(list);
}

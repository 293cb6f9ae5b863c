#include "core/latch.h"

#include <sched.h>

#include "core/wait.h"

constexpr int SPINS = 120;
constexpr int YIELDS = 4;

/* A holder that has just read `is_wanted` misses a sleeper, who must then look again by itself. */
constexpr int64_t SHORTEST_SLEEP = 100 * MICROSECOND;
constexpr int64_t LONGEST_SLEEP = 20 * MILLISECOND;

/* Reading first leaves the cache line to the holder. */
static bool try_close(struct latch *latch) {
  return !atomic_load_explicit(&latch->is_closed, memory_order_relaxed) &&
         !atomic_exchange_explicit(&latch->is_closed, true, memory_order_acquire);
}

/* Whoever has slept leaves `is_wanted` set, so that its own opening wakes the next sleeper. */
static void sleep_until_closed(struct latch *latch) {
  for (int64_t pause = SHORTEST_SLEEP;; pause = pause < LONGEST_SLEEP / 2 ? 2 * pause : pause) {
    atomic_store(&latch->is_wanted, true);
    if (try_close(latch)) return;
    platform_sleep(&latch->is_wanted, true, platform_now() + pause);
  }
}

/* With more threads than CPUs, the holder is often waiting for one. If everyone went to sleep
 * meanwhile, each would have to be woken in turn. */
[[gnu::noinline]] void latch_await(struct latch *latch) {
  for (int i = 0; i < SPINS && wait_may_spin(); i++) {
    platform_relax();
    if (try_close(latch)) return;
  }
  for (int i = 0; i < YIELDS; i++) {
    sched_yield();
    if (try_close(latch)) return;
  }
  sleep_until_closed(latch);
}

/* Waking only needs the address, whatever is there by then. */
[[gnu::noinline]] void latch_open_and_wake(struct latch *latch) {
  atomic_store_explicit(&latch->is_wanted, false, memory_order_relaxed);
  atomic_store_explicit(&latch->is_closed, false, memory_order_release);
  platform_wake(&latch->is_wanted);
}

/* The one way to block, but for a lock. Only this file knows about deadlines and interruption.
 *
 * A thread enlists a sleeper under the lock of whatever it waits for, unlocks, calls wait_sleep,
 * then locks and looks again. A wake that comes before the sleep is kept, and wakes can be stale.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "core/latch.h"
#include "core/list.h"
#include "core/platform.h"

/* One per thread. Wake it only under a lock that keeps its thread from leaving. */
struct waiter {
  atomic_uint state;
  atomic_uint sleeps;
  atomic_bool must_give_up; /* ends its next interruptible wait, whatever that is for */
};

struct sleeper {
  struct link link;
  struct waiter *waiter;
};

struct wait {
  int64_t deadline;
  bool (*is_interrupted)(void *context); /* optional */
  void *context;
  bool polls; /* nobody wakes this thread when it is interrupted, so it looks now and then */
};

enum wait_result { WAIT_READY, WAIT_TIMEOUT, WAIT_INTERRUPTED };

struct waiter *waiter_current();

/* Makes `waiter` the calling thread's, so that others can find it; null undoes that. */
void waiter_adopt(struct waiter *waiter);
void waiter_wake(struct waiter *waiter);

/* Between these two, the thread's wakes put off their system calls. One that is made under a lock
 * keeps everyone else out for long, and often gives the holder's CPU to the woken thread. They do
 * not nest. */
constexpr int MOST_POSTPONED_WAKES = 8;
struct wakes {
  int count;
  atomic_uint *words[MOST_POSTPONED_WAKES];
};
void wakes_postpone(struct wakes *wakes);
void wakes_deliver(); /* does nothing without the first */

/* Whether the thread sleeps with no deadline. `sleeps` tells one such sleep from the next. */
bool waiter_is_parked(struct waiter *waiter);

enum wait_result wait_sleep(const struct wait *wait);

/* A sleep too brief to interrupt. A wake meanwhile is kept for wait_sleep. */
void wait_nap(int64_t time, int64_t deadline);

/* Not by platform_stamp, which can lag behind the clock that gave the deadline. */
static inline bool wait_is_over(int64_t deadline) {
  return deadline != NEVER && platform_now() >= deadline;
}

void wait_set_cpu_count(int cpus);
int wait_cpu_count();

/* Spinning is pointless when the thread that it waits for has no other CPU to run on. */
bool wait_may_spin();

/* Polls for a few microseconds, which is cheaper than a sleep and a wake. */
bool wait_spin(int64_t deadline, bool (*is_ready)(void *context, int64_t elapsed), void *context);

/* For an `is_ready` whose every look would take a cache line from a busy thread. */
struct looks {
  int64_t interval;
  int64_t last;
};

static inline bool is_time_to_look(struct looks *looks, int64_t elapsed) {
  if (elapsed - looks->last < looks->interval) return false;
  looks->last = elapsed;
  return true;
}

/* A spin on the thread's own wake, which it leaves for wait_sleep to find. */
bool wait_spin_until_woken(int64_t deadline);

void sleeper_enlist(struct sleeper *sleeper, struct link *list);
void sleepers_wake_one(struct link *list);
void sleepers_wake_all(struct link *list);

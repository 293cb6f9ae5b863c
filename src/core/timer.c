#include "core/timer.h"

#include <sched.h>

#include "core/memory.h"
#include "core/object.h"
#include "core/thread.h"
#include "core/wait.h"

static struct {
  alignas(CACHE_LINE) struct latch lock; /* so the whole shares no line with another variable */
  struct heap heap;
  uint64_t last_order;
  size_t deadlines;
  int64_t wake_time; /* when the thread will next look by itself */
  bool running;
  bool stopping;
  struct waiter waiter;
  atomic_int census;
} timers;

/* Running, and not stopping. Submitters read it without the lock, which workers keep busy. */
static atomic_bool is_prepared;

static void unlink_timer(struct timer *timer) {
  heap_remove(&timers.heap, &timer->node);
  timer->action = nullptr;
  timers.deadlines -= timer->is_deadline;
}

static void fire(struct timer *timer) {
  timer_action *action = timer->action;
  void *owner = timer->owner;
  unlink_timer(timer);
  timers.deadlines++; /* an action in flight can end a wait too */
  latch_open(&timers.lock);
  action(owner);
  object_release(owner);
  latch_close(&timers.lock);
  timers.deadlines--;
}

static void sleep_until(int64_t when) {
  timers.wake_time = when;
  latch_open(&timers.lock);
  wait_sleep(&(struct wait){.deadline = when});
  latch_close(&timers.lock);
  timers.wake_time = 0;
}

static void run_timers(void *) {
  thread_set_name("luapool-timer");
  waiter_adopt(&timers.waiter);
  latch_close(&timers.lock);
  while (timers.heap.first || !timers.stopping) {
    struct heap_node *first = timers.heap.first;
    if (first && first->key <= platform_now()) {
      fire(CONTAINER(first, struct timer, node));
    } else {
      sleep_until(first ? first->key : NEVER);
    }
  }
  timers.running = false;
  latch_open(&timers.lock);
}

int timer_prepare() {
  if (atomic_load(&is_prepared)) return 0;
  latch_close(&timers.lock);
  int error = timers.running ? 0 : thread_start(run_timers, nullptr, 0, &timers.census, nullptr);
  timers.running = error == 0;
  timers.stopping = false;
  atomic_store(&is_prepared, timers.running);
  latch_open(&timers.lock);
  return error;
}

[[gnu::noinline]] void timer_arm(struct timer *timer, void *owner, int64_t when,
                                 timer_action *action, bool is_deadline) {
  latch_close(&timers.lock);
  if (timer->action) {
    unlink_timer(timer);
  } else {
    object_retain(owner);
  }
  *timer = (struct timer){{.key = when, .order = ++timers.last_order}, action, owner, is_deadline};
  heap_insert(&timers.heap, &timer->node);
  timers.deadlines += is_deadline;
  if (when < timers.wake_time) {
    timers.wake_time = when;
    waiter_wake(&timers.waiter);
  }
  latch_open(&timers.lock);
}

void timer_disarm(struct timer *timer) {
  latch_close(&timers.lock);
  void *owner = timer->action ? timer->owner : nullptr;
  if (owner) unlink_timer(timer);
  latch_open(&timers.lock);
  object_release(owner);
}

bool timer_has_deadlines() {
  latch_close(&timers.lock);
  bool found = timers.deadlines > 0;
  latch_open(&timers.lock);
  return found;
}

void timer_stop() {
  latch_close(&timers.lock);
  timers.stopping = true;
  atomic_store(&is_prepared, false);
  waiter_wake(&timers.waiter);
  while (timers.stopping && !timers.heap.first && atomic_load(&timers.census) > 0) {
    latch_open(&timers.lock);
    sched_yield();
    latch_close(&timers.lock);
  }
  latch_open(&timers.lock);
}

void timer_reset_after_fork() {
  timers.lock = (struct latch){};
  timers.heap = (struct heap){};
  timers.deadlines = 0;
  timers.running = false;
  atomic_store(&is_prepared, false);
  atomic_store(&timers.waiter.state, 0);
  atomic_store(&timers.census, 0);
}

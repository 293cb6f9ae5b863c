#include "core/timer.h"

#include <sched.h>
#include <stdalign.h>

#include "core/memory.h"
#include "core/object.h"
#include "core/thread.h"
#include "core/wait.h"

static struct {
  pthread_mutex_t lock;
  struct heap heap;
  uint64_t last_order;
  size_t deadlines;
  int64_t wake_time; /* when the thread will next look by itself */
  bool running;
  bool stopping;
  struct waiter waiter;
  atomic_int census;
} timers = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Running, and not stopping. Submitters read it without the lock, which workers keep busy. */
static alignas(CACHE_LINE) atomic_bool is_prepared;

static void unlink_timer(struct timer *timer) {
  heap_remove(&timers.heap, &timer->node);
  timer->action = NULL;
  timers.deadlines -= timer->is_deadline;
}

static void fire(struct timer *timer) {
  timer_action *action = timer->action;
  void *owner = timer->owner;
  unlink_timer(timer);
  timers.deadlines++; /* an action in flight can end a wait too */
  pthread_mutex_unlock(&timers.lock);
  action(owner);
  object_release(owner);
  lock_briefly(&timers.lock);
  timers.deadlines--;
}

static void sleep_until(int64_t when) {
  timers.wake_time = when;
  pthread_mutex_unlock(&timers.lock);
  wait_sleep(&(struct wait){.deadline = when});
  lock_briefly(&timers.lock);
  timers.wake_time = 0;
}

static void run_timers(void *unused) {
  (void)unused;
  thread_set_name("luapool-timer");
  waiter_adopt(&timers.waiter);
  lock_briefly(&timers.lock);
  while (timers.heap.first || !timers.stopping) {
    struct heap_node *first = timers.heap.first;
    if (first && first->key <= platform_now()) {
      fire(CONTAINER(first, struct timer, node));
    } else {
      sleep_until(first ? first->key : NEVER);
    }
  }
  timers.running = false;
  pthread_mutex_unlock(&timers.lock);
}

int timer_prepare(void) {
  if (atomic_load(&is_prepared)) return 0;
  lock_briefly(&timers.lock);
  int error = timers.running ? 0 : thread_start(run_timers, NULL, 0, &timers.census, NULL);
  timers.running = error == 0;
  timers.stopping = false;
  atomic_store(&is_prepared, timers.running);
  pthread_mutex_unlock(&timers.lock);
  return error;
}

OUT_OF_LINE void timer_arm(struct timer *timer, void *owner, int64_t when, timer_action *action,
                           bool is_deadline) {
  lock_briefly(&timers.lock);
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
  pthread_mutex_unlock(&timers.lock);
}

void timer_disarm(struct timer *timer) {
  lock_briefly(&timers.lock);
  void *owner = timer->action ? timer->owner : NULL;
  if (owner) unlink_timer(timer);
  pthread_mutex_unlock(&timers.lock);
  object_release(owner);
}

bool timer_has_deadlines(void) {
  lock_briefly(&timers.lock);
  bool found = timers.deadlines > 0;
  pthread_mutex_unlock(&timers.lock);
  return found;
}

void timer_stop(void) {
  lock_briefly(&timers.lock);
  timers.stopping = true;
  atomic_store(&is_prepared, false);
  waiter_wake(&timers.waiter);
  while (timers.stopping && !timers.heap.first && atomic_load(&timers.census) > 0) {
    pthread_mutex_unlock(&timers.lock);
    sched_yield();
    lock_briefly(&timers.lock);
  }
  pthread_mutex_unlock(&timers.lock);
}

void timer_reset_after_fork(void) {
  pthread_mutex_init(&timers.lock, NULL);
  timers.heap.first = NULL;
  timers.deadlines = 0;
  timers.running = false;
  atomic_store(&is_prepared, false);
  atomic_store(&timers.waiter.state, 0);
  atomic_store(&timers.census, 0);
}

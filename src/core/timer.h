/* The process's timers, on one thread that starts on demand. Its lock is innermost. */
#pragma once

#include "core/heap.h"

typedef void timer_action(void *owner);

/* Embedded in its owner, an object that the timer keeps while it is armed. */
struct timer {
  struct heap_node node;
  timer_action *action; /* null when not armed */
  void *owner;
  bool is_deadline;
};

/* Starts the thread, after which arming cannot fail. Returns an errno value. */
int timer_prepare();

/* Arming again replaces the earlier action. A deadline, unlike a schedule, can end a wait. */
void timer_arm(struct timer *timer, void *owner, int64_t when, timer_action *action,
               bool is_deadline);

/* An action that has already been picked up still runs. The caller keeps the owner alive. */
void timer_disarm(struct timer *timer);

bool timer_has_deadlines();

/* Ends the thread if no timer is armed. */
void timer_stop();
void timer_reset_after_fork();

/* A waiting thread that leaves its CPU to the workers.
 *
 * Linux puts a woken thread on an idle CPU if there is one, and otherwise mostly where it last ran.
 * While a waiter spins, its CPU is not idle. The last worker that a batch needs then lands behind
 * another, and a batch of a few milliseconds is over before anything moves it.
 *
 * A wait on a channel or for `all` knows of no pool, so every waiter looks at the same one: that
 * which last woke a worker. */
#pragma once

#include "core/pool.h"

void courtesy_note_wake(struct pool *pool);   /* under the pool's lock */
void courtesy_forget_pool(struct pool *pool); /* with no lock held, before it is freed */
void courtesy_reset_after_fork();

/* With no lock held, before a spin. Unless the wait only polls, it may nap, which no wake cuts
 * short. Returns whether to leave the spin out. */
bool courtesy_give_way(int64_t deadline);

/* That, a spin on the thread's own wake, lookouts_wake_if_needed unless it came, and wait_sleep. */
enum wait_result courtesy_wait(const struct wait *wait);

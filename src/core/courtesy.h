/* What a waiting thread does so that the workers get on with what it waits for.
 *
 * A wait on a channel or for `all` knows of no pool, so every waiter attends to the same one: that
 * which last woke a worker. With any other, the wait is only slower. */
#pragma once

#include "core/pool.h"

void courtesy_note_wake(struct pool *pool);   /* under the pool's lock */
void courtesy_forget_pool(struct pool *pool); /* with no lock held, before it is freed */
void courtesy_reset_after_fork();

/* The rest are called with no lock held.
 *
 * Linux puts a woken thread on an idle CPU if there is one, and otherwise mostly where it last ran.
 * While a waiter spins, its CPU is not idle. The last worker that a batch needs then lands behind
 * another, and a batch of a few milliseconds is over before anything moves it. So this comes before
 * a spin. Unless the wait only polls, it may nap, which no wake cuts short. It returns whether to
 * leave the spin out. */
bool courtesy_give_way(int64_t deadline);

/* Comes before a sleep: wakes workers for tasks that would otherwise wait for the lookout. */
void courtesy_demand_workers(int64_t deadline);

/* wait_spin_then_sleep, with both of those. */
enum wait_result courtesy_wait(const struct wait *wait);

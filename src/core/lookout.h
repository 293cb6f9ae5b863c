/* Leaving workers asleep though there are tasks. While those are shorter than a wake, the worker
 * that is up does better alone; and on one CPU, the submitter does. Should that be wrong, one of
 * the sleepers, the lookout, finds the backlog within its short sleep. All under the pool's lock.
 */
#pragma once

#include "core/pool.h"

/* A pool is brisk while its tasks take less than this, which is about what a wake costs. */
constexpr int64_t BRISK_TASK = 4 * MICROSECOND;

constexpr int64_t LOOKOUT_SLEEP = 500 * MICROSECOND;

/* Whether queued tasks need wake nobody, as long as there is a lookout. */
bool lookout_would_suffice(const struct pool *pool);

/* For a worker that has woken up: whether one more would only take the submitter's CPU. */
bool lookout_finds_tasks_attended(const struct pool *pool, int64_t now);

/* For a lookout whose sleep has run out. */
void lookout_review(struct pool *pool, int64_t now);

/* Leaving workers asleep though there are tasks. While those are shorter than a wake, the worker
 * that is up does better alone; and on one CPU, the submitter does. Should that be wrong, one of
 * the sleepers, the lookout, finds the backlog within its short sleep. */
#pragma once

#include "core/pool.h"

/* A pool is brisk while its tasks take less than this, which is about what a wake costs. */
constexpr int64_t BRISK_TASK = 4 * MICROSECOND;

constexpr int64_t LOOKOUT_SLEEP = 500 * MICROSECOND;

/* Under the pool's lock, as are the two after it: whether queued tasks need wake nobody, as long as
 * there is a lookout. */
bool lookout_would_suffice(const struct pool *pool);

/* For a worker that has woken up: whether one more would only take the submitter's CPU. */
bool lookout_finds_tasks_attended(const struct pool *pool, int64_t now);

/* For a lookout whose sleep has run out. */
void lookout_review(struct pool *pool, int64_t now);

/* The rest are called with no lock held. A lookout is in the process's list while it sleeps. */
struct lookout_post {
  struct link link;
  struct pool *pool; /* set from its appointment until it is delisted */
};
void lookouts_enlist(struct lookout_post *post);
void lookouts_delist(struct lookout_post *post);
void lookouts_reset_after_fork();

/* For a thread that is about to sleep: it may be waiting for a task that is left to a lookout. */
void lookouts_wake_if_needed(int64_t deadline);

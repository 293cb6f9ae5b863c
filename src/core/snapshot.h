/* A pool's figures at one moment. */
#pragma once

#include "core/pool.h"

struct worker_snapshot {
  char name[THREAD_NAME_SIZE];
  char task[THREAD_NAME_SIZE]; /* empty when it runs none */
  uint64_t index;
  pid_t thread_id;
  int64_t elapsed;
  size_t heap_bytes;
};

/* A task that an idle worker is about to take counts as active, not as queued. */
struct pool_load {
  enum pool_state state;
  int core;
  int max;
  size_t capacity;
  int threads;
  int active;
  int largest;
  size_t queued;
  size_t scheduled;
  int start_error;
  bool has_blocked_submitters;
};

struct pool_snapshot {
  struct pool_load load;
  struct tally tally;
  int64_t longest_wait; /* of the tasks that are queued now */
  int worker_count;
  struct worker_snapshot workers[];
};

struct pool_load pool_load(struct pool *pool);

/* The most tasks that have been queued at once since the last call. */
size_t pool_take_longest_queue(struct pool *pool);

/* Fills a zeroed snapshot. Returns false if the pool has more than `room` workers. */
bool pool_take_snapshot(struct pool *pool, struct pool_snapshot *snapshot, int room);

/* Completes TALLY_STARVED_TIME, which takes reading a file for each worker. */
void snapshot_add_starved_time(struct pool_snapshot *snapshot);

#include "core/snapshot.h"

#include <stdio.h>

#include "core/worker.h"

static struct pool_load read_load(const struct pool *pool) {
  size_t spoken_for =
      pool->queue.length < (size_t)pool->idle ? pool->queue.length : (size_t)pool->idle;
  return (struct pool_load){.state = pool_state(pool),
                            .core = pool->config.core,
                            .max = pool->config.max,
                            .capacity = pool->config.capacity,
                            .threads = pool->threads,
                            .active = pool->threads - pool->idle + (int)spoken_for,
                            .largest = pool->largest,
                            .queued = pool->queue.length - spoken_for,
                            .scheduled = pool->scheduled};
}

struct pool_load pool_load(struct pool *pool) {
  pool_lock(pool);
  struct pool_load load = read_load(pool);
  pool_unlock(pool);
  return load;
}

static void add_worker(struct pool_snapshot *snapshot, const struct worker *worker, int64_t now) {
  struct worker_snapshot *entry = &snapshot->workers[snapshot->worker_count++];
  memcpy(entry->name, worker->name, sizeof entry->name);
  entry->heap_bytes = atomic_load_explicit(&worker->heap_bytes, memory_order_relaxed);
  if (worker->task) {
    snprintf(entry->task, sizeof entry->task, "%s", task_name(worker->task));
    entry->elapsed = now - worker->task->started_at;
  }
  tally_merge(&snapshot->tally, &worker->tally);
}

bool pool_take_snapshot(struct pool *pool, struct pool_snapshot *snapshot, int room) {
  pool_lock(pool);
  bool fits = pool->threads <= room;
  if (fits) {
    int64_t now = platform_now();
    snapshot->load = read_load(pool);
    LIST_EACH (link, &pool->workers) add_worker(snapshot, worker_at(link), now);
    tally_merge(&snapshot->tally, &pool->tally);
  }
  pool_unlock(pool);
  return fits;
}

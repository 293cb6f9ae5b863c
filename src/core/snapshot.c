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
                            .scheduled = pool->inbox.scheduled,
                            .start_error = pool->start_error,
                            .has_blocked_submitters = !list_is_empty(&pool->room_waiters)};
}

struct pool_load pool_load(struct pool *pool) {
  pool_lock(pool);
  struct pool_load load = read_load(pool);
  pool_unlock(pool);
  return load;
}

size_t pool_take_longest_queue(struct pool *pool) {
  pool_lock(pool);
  size_t longest = pool->longest_queue;
  pool->longest_queue = 0;
  pool_unlock(pool);
  return longest;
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
  tally_add(&snapshot->tally.counters[TALLY_BUSY_TIME], (uint64_t)entry->elapsed);
  entry->index = worker->index;
  entry->thread_id = worker->thread_id;
  if (worker->thread_id == 0) return;
  int64_t cpu_time = platform_cpu_time(worker->thread) - worker->cpu_time_before;
  tally_add(&snapshot->tally.counters[TALLY_CPU_TIME], (uint64_t)cpu_time);
}

bool pool_take_snapshot(struct pool *pool, struct pool_snapshot *snapshot, int room) {
  pool_lock(pool);
  bool fits = pool->threads <= room;
  if (fits) {
    int64_t now = platform_now();
    snapshot->load = read_load(pool);
    LIST_EACH (link, &pool->workers) add_worker(snapshot, worker_at(link), now);
    tally_merge(&snapshot->tally, &pool->tally);
    const struct task *oldest = queue_oldest(&pool->queue, (size_t)pool->idle);
    snapshot->longest_wait = oldest ? now - oldest->queued_at : 0;
  }
  pool_unlock(pool);
  return fits;
}

void snapshot_add_starved_time(struct pool_snapshot *snapshot) {
  for (int i = 0; i < snapshot->worker_count; i++) {
    pid_t thread = snapshot->workers[i].thread_id;
    int64_t time = thread != 0 ? platform_starved_time(thread) : 0;
    tally_add(&snapshot->tally.counters[TALLY_STARVED_TIME], (uint64_t)time);
  }
}

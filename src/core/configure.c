/* Reading and changing a pool's size while it runs. */
#include "core/pool.h"
#include "core/worker.h"

static struct pool_config copy_config(struct pool *pool, uint64_t rejections) {
  latch_close(&pool->lock);
  tally_add(&pool->tally.counters[TALLY_REJECTED], rejections);
  struct pool_config config = pool->config;
  object_retain(config.handler);
  latch_open(&pool->lock);
  return config;
}

struct pool_config pool_config(struct pool *pool) { return copy_config(pool, 0); }

struct pool_config pool_count_rejection(struct pool *pool) { return copy_config(pool, 1); }

static void staff_backlog(struct pool *pool) {
  int wanted = pool->config.eager ? pool->config.max : pool->config.core;
  while (pool->threads < wanted && pool->queue.length > (size_t)pool->idle) {
    if (worker_spawn(pool, nullptr) != 0) break;
  }
}

/* Whether an idle worker's reasons to stay are the same under both. */
static bool keeps_workers_alike(const struct pool_config *left, const struct pool_config *right) {
  return left->core == right->core && left->max == right->max &&
         left->keep_alive == right->keep_alive && left->core_timeout == right->core_timeout;
}

bool pool_configure(struct pool *pool, bool (*change)(struct pool_config *config, void *context),
                    void *context) {
  pool_lock(pool);
  struct pool_config config = pool->config;
  struct parcel *replaced = nullptr;
  bool applies = change(&config, context);
  if (applies) {
    replaced = pool->config.handler;
    object_retain(config.handler);
    bool wakes = !keeps_workers_alike(&pool->config, &config);
    pool->config = config;
    staff_backlog(pool);
    if (wakes) worker_wake_all(pool);
  }
  pool_unlock(pool);
  object_release(replaced);
  return applies;
}

int pool_prestart(struct pool *pool) {
  int started = 0;
  pool_lock(pool);
  while (pool_state(pool) == POOL_RUNNING && pool->threads < pool->config.core) {
    if (worker_spawn(pool, nullptr) != 0) break;
    started++;
  }
  pool_unlock(pool);
  return started;
}

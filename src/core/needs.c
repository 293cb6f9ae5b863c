#include "core/needs.h"

#include "core/graph.h"
#include "core/pool.h"

struct visit {
  struct future *future;
  size_t edge_count;
  size_t next_edge;
};

static struct visit visit_of(struct future *future) {
  bool has_needs = future_type(future)->needs_every_source;
  return (struct visit){future, has_needs ? graph_edge_count(future) : 0, 0};
}

static struct future *next_source(struct visit *visit) {
  struct future *future = visit->future;
  size_t count = visit->edge_count;
  size_t index = visit->next_edge++;
  if (index < count) return future->edges[index].source;
  const struct task *task = task_of(future);
  struct future *joined = task ? task->joined : nullptr;
  if (index == count) return joined ? joined : future->awaited;
  return joined && index == count + 1 ? future->awaited : nullptr;
}

static void add(struct needs *needs, struct future *future) {
  void *task = future_status(future) == FUTURE_PENDING ? task_of(future) : nullptr;
  void **slot = task ? buffer_extend(&needs->tasks, sizeof task) : nullptr;
  if (slot) *slot = object_retain(task);
}

/* Depth first, on an explicit stack: chains can be very long. */
void needs_find(struct needs *needs, struct future *future) {
  struct visit storage[16];
  struct buffer stack = BUFFER_OVER(storage);
  needs->stamp = unique_number();
  for (struct future *found = future;;) {
    if (found && found->last_visit != needs->stamp && !future_is_settled(found)) {
      found->last_visit = needs->stamp;
      struct visit visit = visit_of(found);
      buffer_add(&stack, &visit, sizeof visit);
    }
    if (stack.size == 0 || stack.failed) break;
    struct visit *top = (struct visit *)(stack.bytes + stack.size) - 1;
    found = next_source(top);
    if (found) continue;
    add(needs, top->future);
    stack.size -= sizeof *top;
  }
  needs->is_incomplete = stack.failed || needs->tasks.failed;
  buffer_free(&stack);
}

/* A task that is still deferred is announced when it is released. */
void needs_announce(const struct needs *needs) {
  const struct pool *last = nullptr;
  for (size_t i = 0; i < needs_count(needs); i++) {
    const struct task *task = needs_task(needs, i);
    struct pool *pool = task->future.pool;
    if (pool == last || task->place == PLACE_DEFERRED) continue;
    last = pool;
    pool_lock(pool);
    sleepers_wake_all(&pool->helpers);
    pool_unlock(pool);
  }
}

void needs_forget(struct needs *needs) {
  for (size_t i = 0; i < needs_count(needs); i++) object_release(needs_task(needs, i));
  buffer_free(&needs->tasks);
}

#include "core/blocks.h"

#include "core/task.h"

constexpr size_t BLOCK_SIZE = sizeof(struct task);
constexpr int MOST_SPARE_BLOCKS = 1024;

void *block_take(struct spares *spares) {
  if (!spares) return memory_allocate(BLOCK_SIZE);
  void *block = spares->first ? spares_take(spares) : memory_allocate(BLOCK_SIZE);
  if (!block) return nullptr;
  void *fresh = spares->first ? nullptr : memory_allocate(BLOCK_SIZE);
  if (fresh) spares_add(spares, fresh);
  if (!spares->first) return block;
#pragma GCC unroll 8
  for (size_t at = 0; at <= offsetof(struct task, edge); at += CACHE_LINE)
    platform_prefetch((const char *)spares->first + at);
  return block;
}

void block_give(struct spares *spares, void *block) {
  if (spares->count < MOST_SPARE_BLOCKS)
    spares_add(spares, block);
  else
    memory_free(block);
}

void blocks_free(struct spares *spares) {
  while (spares->first) memory_free(spares_take(spares));
}

void *future_new(const struct future_type *type, size_t size, struct spares *spares) {
  bool is_oversized = size > BLOCK_SIZE;
  struct future *future = is_oversized ? memory_allocate(size) : block_take(spares);
  if (!future) return nullptr;
  future_init(memset(future, 0, size), type);
  future->is_oversized = is_oversized;
  return future;
}

/* Until it is destroyed, the reporter of failures can still find a failed one. */
bool future_recycle(struct future *future, struct spares *spares) {
  const struct object_type *type = future->object.type;
  if (future->is_oversized || !object_has_one_owner(future)) return false;
  enum future_status status = future_status(future);
  if (status == FUTURE_FAILED || (type->abandon && status <= FUTURE_CLAIMED)) return false;
  type->destroy(future);
  block_give(spares, future);
  return true;
}

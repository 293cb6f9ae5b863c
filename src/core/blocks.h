/* The memory of futures. Each gets a block that would hold a task, unless it needs more, so that a
 * thread's spare blocks serve every kind. Whoever takes one may pass null for the spares. */
#pragma once

#include "core/future.h"
#include "core/spares.h"

/* Not zeroed; null without memory. It leaves another spare, which is in the cache by the next call.
 */
void *block_take(struct spares *spares);
void block_give(struct spares *spares, void *block);
void blocks_free(struct spares *spares);

/* A zeroed, pending future of `size` bytes, or null. */
void *future_new(const struct future_type *type, size_t size, struct spares *spares);

/* Destroys the future and keeps its block, if the caller's is the only reference and dropping that
 * would do nothing else. Returns whether it did. */
bool future_recycle(struct future *future, struct spares *spares);

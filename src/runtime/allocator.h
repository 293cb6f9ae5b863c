/* An engine's Lua heap, and its `memory_limit`.
 *
 * Refusing at the limit would fail a task for its predecessors' garbage, and pcall could swallow
 * the error. So passing the limit only arms the hook, which collects and then judges. Requests are
 * refused outright at twice the limit. */
#pragma once

#include "runtime/engine.h"

void *allocator_function(void *engine, void *block, size_t old_size, size_t size);

/* 0 for none. */
void allocator_set_limit(struct engine *engine, size_t limit);

/* Collects, and returns whether the heap is over the limit or a request was refused. Call it when
 * `needs_memory_check` is set. */
bool allocator_is_exceeded(struct engine *engine, lua_State *L);

/* Stops a running task with the `memory_limit` error. */
void allocator_fail_task(const struct engine *engine, struct task *task);

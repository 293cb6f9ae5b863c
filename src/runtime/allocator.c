#include "runtime/allocator.h"

#include <stdio.h>

#include "runtime/interrupt.h"
#include "transfer/call.h"
#include "transfer/tracker.h"

/* A heap that lives just under its limit is collected once per sixteenth of the limit allocated,
 * not once per allocation. */
constexpr int SLACK_DIVISOR = 16;

static size_t heap_bytes(const struct engine *engine) {
  return atomic_load_explicit(engine->heap_bytes, memory_order_relaxed);
}

/* Lua answers a refusal by collecting and asking again; only a second refusal is the task's doing.
 */
[[gnu::noinline]] static bool admit(struct engine *engine, size_t total, size_t size) {
  bool refuses = total / 2 > engine->memory_limit;
  if (refuses) {
    engine->refused_size = size;
    engine->trigger = 0;
  } else if (size == engine->refused_size) {
    engine->refused_size = 0;
  }
  engine->needs_memory_check = true;
  interrupt_rearm(engine);
  return !refuses;
}

void *allocator_function(void *engine, void *block, size_t old_size, size_t size) {
  struct engine *self = engine;
  if (!block) old_size = 0; /* it is then a type tag */
  size_t total = heap_bytes(self) + size - old_size;
  void *result = nullptr;
  if (size == 0) {
    tracker_note_free(block, old_size);
    memory_free(block);
  } else {
    if (total > self->trigger && size > old_size && !admit(self, total, size)) return nullptr;
    result = block ? memory_resize(block, size) : memory_allocate(size);
    if (!result) return nullptr;
  }
  atomic_store_explicit(self->heap_bytes, total, memory_order_relaxed);
  return result;
}

void allocator_set_limit(struct engine *engine, size_t limit) {
  engine->memory_limit = limit;
  engine->trigger = limit > 0 ? limit : SIZE_MAX;
  engine->needs_memory_check = false;
}

bool allocator_is_exceeded(struct engine *engine, lua_State *L) {
  size_t limit = engine->memory_limit;
  bool was_refused = engine->refused_size != 0;
  call_forget_precedents(L, &engine->interpreter->codec);
  lua_gc(L, LUA_GCCOLLECT);
  if (heap_bytes(engine) > limit) lua_gc(L, LUA_GCCOLLECT); /* for what finalizers let go */
  size_t bytes = heap_bytes(engine);
  size_t next = bytes + limit / SLACK_DIVISOR;
  engine->trigger = next > limit && bytes <= limit ? next : limit;
  engine->refused_size = 0;
  engine->needs_memory_check = false;
  return was_refused || bytes > limit;
}

void allocator_fail_task(const struct engine *engine, struct task *task) {
  char message[96];
  snprintf(message, sizeof message, "passed the worker's memory limit of %zu bytes",
           engine->memory_limit);
  task_abort(task, (struct abort_order){.reach = REACH_STARTED,
                                        .status = FUTURE_FAILED,
                                        .kind = FAILURE_MEMORY_LIMIT,
                                        .message = message});
}

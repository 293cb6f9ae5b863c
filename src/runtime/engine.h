/* A Lua state that the library made: a worker's, or one for a pool's hooks. One thread uses it at a
 * time. */
#pragma once

#include "runtime/interpreter.h"

struct engine {
  lua_State *state;
  struct interpreter *interpreter;
  lua_State *volatile running; /* the coroutine to hook; a signal handler reads it */

  atomic_size_t *heap_bytes;
  size_t trigger; /* growing past this gets the allocator's attention */
  size_t memory_limit;
  size_t refused_size; /* of a request that was refused and has not succeeded since */
  bool needs_memory_check;
  atomic_size_t own_heap_bytes;

  pthread_mutex_t children_lock;
  struct link children; /* processes; only the engine's thread changes the list */
};

/* `worker` is null for a hook state. `open_core` opens the module "luapool.core". Returns null
 * without memory. */
struct engine *engine_new(struct pool *pool, struct worker *worker, lua_CFunction open_core);
void engine_close(struct engine *engine);

/* For the coroutines of an engine only. */
static inline struct engine *engine_of(lua_State *L) {
  return *(struct engine **)lua_getextraspace(L);
}

/* Calls `function` with `argument` as a light userdata. If it raises, returns the failure, whose
 * message starts with `prefix`. The stack is left as it was. */
struct failure *engine_call(lua_State *L, lua_CFunction function, void *argument,
                            const char *prefix);

/* The message handler that makes error objects, and the conversion of what it has left on top. */
int engine_handle_error(lua_State *L);
struct failure *engine_pop_failure(lua_State *L, const char *prefix);

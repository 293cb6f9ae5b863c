#include "runtime/engine.h"

#include <lualib.h>

#include "core/worker.h"
#include "runtime/allocator.h"
#include "runtime/library.h"
#include "transfer/error.h"

struct opening {
  struct pool *pool;
  struct worker *worker;
  lua_CFunction open_core;
};

static int open_engine(lua_State *L) {
  const struct opening *opening = lua_touserdata(L, 1);
  struct engine *engine = engine_of(L);
  struct host *host = opening->pool->host;
  luaL_openlibs(L);
  library_install(L);
  engine->interpreter = interpreter_open_for(L, engine, host->front ? host->front : host);
  engine->interpreter->worker = opening->worker;
  engine->interpreter->codec.own_pool = opening->pool;
  engine->interpreter->codec.watches_debug = true;
  luaL_requiref(L, "luapool.core", opening->open_core, false);
  return 0;
}

struct engine *engine_new(struct pool *pool, struct worker *worker, lua_CFunction open_core) {
  struct engine *engine = memory_zeroed(sizeof *engine);
  if (!engine) return nullptr;
  engine->heap_bytes = worker ? &worker->heap_bytes : &engine->own_heap_bytes;
  engine->trigger = SIZE_MAX;
  pthread_mutex_init(&engine->children_lock, nullptr);
  list_init(&engine->children);
  lua_State *L = engine->state = engine->running = lua_newstate(allocator_function, engine);
  if (L) {
    *(struct engine **)lua_getextraspace(L) = engine;
    lua_gc(L, LUA_GCSTOP); /* nothing that start-up makes is garbage */
    lua_pushcfunction(L, open_engine);
    lua_pushlightuserdata(L, &(struct opening){pool, worker, open_core});
    int status = lua_pcall(L, 1, 0, 0);
    lua_gc(L, LUA_GCRESTART);
    if (status == LUA_OK) return engine;
  }
  engine_close(engine);
  return nullptr;
}

void engine_close(struct engine *engine) {
  if (!engine) return;
  allocator_set_limit(engine, 0);
  if (engine->state) lua_close(engine->state);
  pthread_mutex_destroy(&engine->children_lock);
  memory_free(engine);
}

int engine_handle_error(lua_State *L) {
  const struct interpreter *interpreter = (const struct interpreter *)codec_find(L);
  if (!activation_is_stopping(interpreter)) error_wrap(L, &interpreter->codec, 1);
  return 1;
}

struct conversion {
  const char *prefix;
  struct failure *failure;
};

/* Lua does not call the handler when it runs out of memory or of C stack. */
static int convert(lua_State *L) {
  struct conversion *conversion = lua_touserdata(L, 2);
  struct codec *codec = codec_find(L);
  lua_settop(L, 1);
  error_wrap(L, codec, -1);
  conversion->failure = error_to_failure(L, codec, conversion->prefix);
  return 0;
}

[[gnu::noinline]] struct failure *engine_pop_failure(lua_State *L, const char *prefix) {
  struct conversion conversion = {prefix, nullptr};
  int error = lua_gettop(L);
  lua_pushcfunction(L, convert);
  lua_pushvalue(L, error);
  lua_pushlightuserdata(L, &conversion);
  if (lua_pcall(L, 2, 0, 0) != LUA_OK) {
    const char *reason = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "interrupted";
    conversion.failure = failure_new(&(struct failure_facts){.fields = {reason}});
  }
  lua_settop(L, error - 1);
  return conversion.failure;
}

[[gnu::noinline]] struct failure *engine_call(lua_State *L, lua_CFunction function, void *argument,
                                              const char *prefix) {
  int top = lua_gettop(L);
  lua_pushcfunction(L, engine_handle_error);
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, argument);
  bool failed = lua_pcall(L, 1, 0, top + 1) != LUA_OK;
  struct failure *failure = failed ? engine_pop_failure(L, prefix) : nullptr;
  lua_settop(L, top);
  return failure;
}

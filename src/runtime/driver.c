/* A worker's state from start to stop. */
#include "runtime/driver.h"

#include <errno.h>

#include "core/blocks.h"
#include "runtime/allocator.h"
#include "runtime/interrupt.h"
#include "runtime/process.h"
#include "runtime/signal.h"
#include "transfer/call.h"
#include "transfer/handle.h"
#include "transfer/loan.h"
#include "transfer/search_path.h"
#include "transfer/transfer.h"

static const char hooks_key;
static const char worker_key;

static void clear_worker_hooks(struct setup *setup) {
  engine_close(setup->factory_engine);
  setup->factory_engine = nullptr;
  message_clear(&setup->worker_hooks);
  message_clear(&setup->factory);
}

static void clear_setup(void *object) {
  struct setup *setup = object;
  clear_worker_hooks(setup);
  engine_close(setup->service_engine);
  setup->service_engine = nullptr;
  message_clear(&setup->service_hooks);
  object_release(setup->search_path);
  setup->search_path = nullptr;
}

static void close_hooks(struct pool *pool, bool all) {
  if (all) {
    clear_setup(pool->traits.setup);
  } else {
    clear_worker_hooks(pool->traits.setup);
  }
}

struct setup *setup_new(lua_CFunction open_core) {
  static const struct object_type type = {.destroy = clear_setup};
  struct setup *setup = object_new(&type, sizeof *setup);
  if (setup) setup->open_core = open_core;
  return setup;
}

void driver_load_hooks(lua_State *L, const struct setup *setup, const struct message *hooks) {
  struct codec *codec = codec_of(L);
  search_path_apply(L, codec, setup->search_path);
  lua_createtable(L, (int)hooks->value_count, 0);
  for (int hook = transfer_decode(L, codec, hooks, DECODE_HOOKS); hook > 0; hook--) {
    lua_rawseti(L, -hook - 1, hook);
  }
  lua_rawsetp(L, LUA_REGISTRYINDEX, &hooks_key);
}

bool driver_push_hook(lua_State *L, int hook) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &hooks_key);
  bool exists = lua_rawgeti(L, -1, hook) != LUA_TNIL;
  lua_replace(L, -2);
  lua_pop(L, !exists);
  return exists;
}

struct failure *driver_attribute(struct failure *failure, struct pool *pool,
                                 const struct worker *worker) {
  if (!failure || failure_is_shared(failure)) return failure;
  const struct workplace *workplace = worker ? worker->driver_state : nullptr;
  failure->pool = object_retain(pool);
  failure->handler = workplace ? object_retain(workplace->on_error) : nullptr;
  return failure;
}

[[gnu::noinline]] void driver_report(struct failure *failure, struct pool *pool,
                                     const struct worker *worker) {
  if (!failure) return;
  report_failure(pool, driver_attribute(failure, pool, worker));
  object_release(failure);
}

void driver_push_worker(lua_State *L, struct interpreter *interpreter) {
  const struct worker *worker = interpreter->worker;
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &worker_key) != LUA_TNIL || !worker) return;
  lua_pop(L, 1);
  lua_createtable(L, 0, 5);
  lua_pushstring(L, worker->name);
  lua_setfield(L, -2, "name");
  lua_pushinteger(L, (lua_Integer)worker->index);
  lua_setfield(L, -2, "index");
  lua_pushinteger(L, (lua_Integer)worker->id);
  lua_setfield(L, -2, "id");
  handle_push(L, &interpreter->codec, worker->pool);
  lua_setfield(L, -2, "pool");
  lua_newtable(L);
  lua_setfield(L, -2, "state");
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &worker_key);
}

static void call_with_worker(lua_State *L) {
  driver_push_worker(L, interpreter_of(L));
  lua_call(L, 1, 0);
}

static void remember_globals(lua_State *L) {
  const struct codec *codec = codec_of(L);
  lua_pushglobaltable(L);
  for (lua_pushnil(L); lua_next(L, -2);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    codec_remember(L, codec, TABLE_WORKER_GLOBALS);
  }
}

static int run_init(lua_State *L) {
  const struct worker *worker = lua_touserdata(L, 1);
  const struct workplace *workplace = worker->driver_state;
  const struct setup *setup = worker->pool->traits.setup;
  driver_load_hooks(L, setup, &setup->worker_hooks);
  if (driver_push_hook(L, HOOK_INIT)) call_with_worker(L);
  if (workplace->init) {
    transfer_decode(L, codec_of(L), &workplace->init->message, DECODE_HOOKS);
    call_with_worker(L);
  }
  if (!setup->has_init && !workplace->init) return 0;
  remember_globals(L);
  search_path_keep_changes(L, codec_of(L));
  return 0;
}

static struct failure *start_worker(struct worker *worker) {
  const struct setup *setup = worker->pool->traits.setup;
  struct workplace *workplace = worker->driver_state;
  struct engine *engine = engine_new(worker->pool, worker, setup->open_core);
  if (!engine) return worker_refusal("make a Lua state", ENOMEM);
  workplace->engine = engine;
  allocator_set_limit(engine, setup->memory_limit);
  engine->interpreter->codec.keeps_no_loans = setup->memory_limit > 0;
  signal_listen(engine);
  struct activation activation;
  activation_begin(engine->interpreter, &activation, nullptr, &worker->stop_start);
  struct failure *failure =
      engine_call(engine->state, run_init, worker, "the worker's init failed");
  activation_seal(engine->interpreter);
  activation_end(engine->state, engine->interpreter, &activation);
  workplace->has_started = !failure;
  return driver_attribute(failure, worker->pool, worker);
}

static int run_on_exit(lua_State *L) {
  if (driver_push_hook(L, HOOK_ON_EXIT)) call_with_worker(L);
  return 0;
}

static void stop_worker(struct worker *worker) {
  struct workplace *workplace = worker->driver_state;
  if (!workplace) return;
  struct engine *engine = workplace->engine;
  if (workplace->has_started) {
    allocator_set_limit(engine, 0);
    driver_report(engine_call(engine->state, run_on_exit, nullptr, "on_exit failed"), worker->pool,
                  worker);
  }
  if (engine) signal_listen(nullptr);
  engine_close(engine);
  object_drop(workplace->init);
  object_drop(workplace->on_error);
  memory_free(workplace);
  worker->driver_state = nullptr;
}

/* The second cycle frees what the first one's finalizers let go. */
static void trim(struct worker *worker) {
  const struct workplace *workplace = worker->driver_state;
  lua_State *L = workplace->engine->state;
  struct codec *codec = &workplace->engine->interpreter->codec;
  loans_settle(L, codec, true);
  call_forget_precedents(L, codec);
  for (int cycle = 0; cycle < 2 && lua_gc(L, LUA_GCISRUNNING) == 1; cycle++)
    lua_gc(L, LUA_GCCOLLECT);
  blocks_free(&codec->spare_blocks);
  memory_trim();
}

static void interrupt(struct worker *worker, const atomic_bool *stop) {
  const struct workplace *workplace = worker->driver_state;
  struct engine *engine = workplace->engine;
  if (!engine) return; /* it looks at the flag before it runs anything */
  signal_send(worker->thread);
  process_kill(engine, stop);
}

const struct pool_driver lua_driver = {.plan_thread = driver_plan_thread,
                                       .start_worker = start_worker,
                                       .stop_worker = stop_worker,
                                       .run = driver_run,
                                       .trim = trim,
                                       .interrupt = interrupt,
                                       .on_error = driver_on_error,
                                       .on_alert = driver_on_alert,
                                       .on_terminated = driver_on_terminated,
                                       .close_hooks = close_hooks};

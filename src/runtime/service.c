/* The hooks that exist once per pool, and the states that they live in. */
#include "runtime/driver.h"
#include "transfer/error.h"
#include "transfer/shared.h"
#include "transfer/transfer.h"

struct loading {
  const struct setup *setup;
  const struct message *hooks;
};

static int load_hooks(lua_State *L) {
  const struct loading *loading = lua_touserdata(L, 1);
  driver_load_hooks(L, loading->setup, loading->hooks);
  return 0;
}

struct engine *driver_hook_engine(struct pool *pool, struct engine **engine,
                                  const struct message *hooks, struct failure **failure) {
  if (*engine) return *engine;
  const struct setup *setup = pool->traits.setup;
  struct engine *fresh = engine_new(pool, nullptr, setup->open_core);
  *failure = fresh ? engine_call(fresh->state, load_hooks, &(struct loading){setup, hooks}, nullptr)
                   : failure_out_of_memory();
  if (*failure) {
    engine_close(fresh);
    return nullptr;
  }
  return *engine = fresh;
}

/* A hook's own failure goes straight to the log. Returns whether the hook succeeded. */
static bool call_hook(struct pool *pool, lua_CFunction call, void *argument, const char *heading) {
  struct setup *setup = pool->traits.setup;
  struct failure *failure = nullptr;
  struct engine *engine =
      driver_hook_engine(pool, &setup->service_engine, &setup->service_hooks, &failure);
  if (engine) failure = engine_call(engine->state, call, argument, nullptr);
  if (failure) failure_log(failure, heading);
  object_release(failure);
  return !failure;
}

static int call_on_error(lua_State *L) {
  const struct failure *failure = lua_touserdata(L, 1);
  if (failure->handler) {
    shared_push(L, codec_of(L), failure->handler);
  } else {
    driver_push_hook(L, HOOK_ON_ERROR);
  }
  error_push(L, codec_of(L), failure);
  lua_call(L, 1, 0);
  return 0;
}

bool driver_on_error(struct pool *pool, struct failure *failure) {
  return call_hook(pool, call_on_error, failure, "on_error failed");
}

static int call_on_alert(lua_State *L) {
  if (!driver_push_hook(L, HOOK_ON_ALERT)) return 0;
  lua_call(L, transfer_decode(L, codec_of(L), lua_touserdata(L, 1), DECODE_RESULT), 0);
  return 0;
}

void driver_on_alert(struct pool *pool, const struct message *alert) {
  call_hook(pool, call_on_alert, (void *)alert, "on_alert failed");
}

static int call_on_terminated(lua_State *L) {
  if (driver_push_hook(L, HOOK_ON_TERMINATED)) lua_call(L, 0, 0);
  return 0;
}

void driver_on_terminated(struct pool *pool) {
  if (pool->traits.has_on_terminated)
    call_hook(pool, call_on_terminated, nullptr, "on_terminated failed");
}

/* Futures made from futures: stages, deadlines, and lists. */
#include "binding/binding.h"
#include "binding/mailbox.h"
#include "binding/rejection.h"
#include "binding/setup.h"
#include "binding/submit.h"
#include "core/stage.h"
#include "runtime/driver.h"
#include "transfer/tracker.h"
#include "transfer/transfer.h"

static struct target choose_target(lua_State *L, const struct handle *handle) {
  struct future *source = handle->object;
  struct target target = {.interpreter = interpreter_at(handle), .pool = source->pool};
  if (!lua_isnil(L, 3) && !test_target(L, 3, &target)) raise_bad_value(L, 3, "the pool", "a pool");
  if (!target.pool) target.pool = push_common_pool(L, target.interpreter);
  if (!target.context) target.context = source->context;
  /* A task that got no search path names nothing, and so cannot return anything that does. */
  target.has_any_input = !task_of(source) || task_heading(task_of(source))->search_path;
  return target;
}

/* The collector can end a future's pool at any time. Common lacks what shapes its tasks. */
static bool can_common_stand_in(const struct pool *pool) {
  const struct pool_traits *traits = &pool->traits;
  const struct setup *setup = traits->setup;
  return pool->is_abandoned && !traits->daemon && !traits->has_thread_factory &&
         !traits->has_on_error && !setup->has_init && !setup->has_task_hooks &&
         setup->memory_limit == 0;
}

[[gnu::noinline]] static enum admission attach_to_common(lua_State *L, const struct handle *source,
                                                         struct task *task) {
  struct interpreter *interpreter = interpreter_at(source);
  if (!task_redirect(task, push_common_pool(L, interpreter))) raise_out_of_memory(L);
  enum admission admission = stage_attach(task, source->object, interpreter->worker);
  lua_pop(L, 1);
  return admission;
}

[[gnu::flatten]] static int add_stage(lua_State *L, enum task_stage stage) {
  const struct handle *handle = check_self_handle(L, OBJECT_FUTURE);
  lua_settop(L, 3);
  struct target target = choose_target(L, handle);
  target.has_any_input |= stage == STAGE_CATCH; /* the error may come from `init` or a factory */
  struct task *task = push_task(L, &target, 2, 2);
  task->stage = stage;
  enum admission admission = stage_attach(task, handle->object, target.interpreter->worker);
  if (admission != ADMITTED && lua_isnil(L, 3) && can_common_stand_in(target.pool))
    admission = attach_to_common(L, handle, task);
  if (admission != ADMITTED) apply_policy(L, task, POLICY_ABORT, admission);
  return return_unused(L);
}

static int and_then(lua_State *L) { return add_stage(L, STAGE_THEN); }

static int catch_error(lua_State *L) { return add_stage(L, STAGE_CATCH); }

static int finally(lua_State *L) { return add_stage(L, STAGE_FINALLY); }

static struct gather *push_gather(lua_State *L, enum gather_kind kind, size_t count) {
  struct codec *codec = codec_of(L);
  struct handle *handle = tracker_new_handle(L, codec);
  struct gather *gather = gather_new(kind, count, &transfer_gather_codec, &codec->spare_blocks);
  handle_adopt_future(handle, allocated(L, gather));
  find_origin(L, &gather->future.origin);
  return gather;
}

[[gnu::flatten]] static int timeout(lua_State *L) {
  struct future *source = check_self(L, OBJECT_FUTURE);
  int64_t limit = check_seconds(L, 2, "the timeout");
  if (limit == NEVER) {
    lua_settop(L, 1);
    return 1;
  }
  prepare_timers(L);
  struct gather *gather = push_gather(L, GATHER_RACE, 1);
  gather->future.pool = object_retain(source->pool);
  gather->future.context = object_retain(source->context);
  gather->time_limit = limit;
  gather->edges[0].source = source;
  gather_start(gather);
  return 1;
}

static size_t check_list(lua_State *L) {
  if (!lua_istable(L, 1)) raise_bad_value(L, 1, "the futures", "a list");
  size_t count = lua_rawlen(L, 1);
  size_t entries = 0;
  for (lua_pushnil(L); lua_next(L, 1); lua_pop(L, 1)) entries += handle_test(L, -1) != nullptr;
  return entries > count ? count + 1 : count; /* a hole or a stray key is then found as a nil */
}

static struct future *push_entry(lua_State *L, size_t index) {
  lua_rawgeti(L, 1, (lua_Integer)index + 1);
  struct handle *handle = handle_test(L, -1);
  if (!handle || handle->kind != OBJECT_FUTURE) {
    raise_bad_value(L, -2, lua_pushfstring(L, "item %I of the list", (lua_Integer)index + 1),
                    "a future");
  }
  return handle_peek(L, handle);
}

/* Returns a mailbox that has each future of the list, tagged with its index. */
static int watch_all(lua_State *L) {
  enum { MAILBOX = 2, FUTURE, TAG };
  size_t count = check_list(L);
  lua_settop(L, 1);
  push_mailbox(L, false, count);
  for (size_t i = 0; i < count; i++, lua_settop(L, MAILBOX)) {
    push_entry(L, i);
    lua_pushinteger(L, (lua_Integer)i + 1);
    watch_future(L, MAILBOX, FUTURE, TAG);
  }
  return 1;
}

/* Nothing allocates between reading the list and starting, so no finalizer can change it. */
static int combine(lua_State *L, enum gather_kind kind) {
  size_t count = check_list(L);
  if (count == 0 && kind != GATHER_ALL) {
    raise_usage(L, "%s: the list is empty, so its future could never settle", call_name(L));
  }
  struct gather *gather = push_gather(L, kind, count);
  for (size_t i = 0; i < count; i++, lua_pop(L, 1)) gather->edges[i].source = push_entry(L, i);
  struct pool *pool = count > 0 ? gather->edges[count - 1].source->pool : nullptr;
  if (pool) pool_expect_result(pool); /* a wait for the gather knows of no pool */
  gather_start(gather);
  return 1;
}

static int all(lua_State *L) { return combine(L, GATHER_ALL); }

static int any(lua_State *L) { return combine(L, GATHER_ANY); }

static int race(lua_State *L) { return combine(L, GATHER_RACE); }

const luaL_Reg combine_functions[] = {
    {"all", all}, {"any", any}, {"race", race}, {"watch_all", watch_all}, {nullptr, nullptr}};

const luaL_Reg combine_methods[] = {{"and_then", and_then},
                                    {"catch", catch_error},
                                    {"finally", finally},
                                    {"timeout", timeout},
                                    {nullptr, nullptr}};

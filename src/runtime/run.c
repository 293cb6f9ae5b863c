/* Running one task in a Lua state: a worker's, or that of a caller who runs it. */
#include "runtime/allocator.h"
#include "runtime/driver.h"
#include "runtime/interrupt.h"
#include "transfer/error.h"
#include "transfer/exports.h"
#include "transfer/handle.h"
#include "transfer/search_path.h"
#include "transfer/transfer.h"

struct run {
  struct interpreter *interpreter;
  struct task *task;
  struct outcome *outcome;
  int description; /* a registry reference to what `before` got, once it has returned */
  bool has_hooks;
  bool has_path;
};

static void push_description_of(lua_State *L, const struct run *run) {
  const struct task *task = run->task;
  const struct context *context = task->future.context;
  lua_createtable(L, 0, 4);
  lua_pushstring(L, task_name(task));
  lua_setfield(L, -2, "name");
  lua_pushinteger(L, task_priority(task));
  lua_setfield(L, -2, "priority");
  error_set_origin(L, &task->future.origin);
  if (context) {
    transfer_decode(L, &run->interpreter->codec, &context->fields, DECODE_RESULT);
    lua_setfield(L, -2, "context");
  }
}

static void run_before(lua_State *L, struct run *run) {
  push_description_of(L, run);
  if (driver_push_hook(L, HOOK_BEFORE)) {
    lua_pushvalue(L, -2);
    lua_call(L, 1, 0);
  }
  run->description = luaL_ref(L, LUA_REGISTRYINDEX);
}

static int run_after(lua_State *L) {
  const struct run *run = lua_touserdata(L, 1);
  const struct future *future = &run->task->future;
  const struct failure *failure =
      future_is_settled(future) ? future->failure : run->outcome->failure;
  if (!driver_push_hook(L, HOOK_AFTER)) return 0;
  lua_rawgeti(L, LUA_REGISTRYINDEX, run->description);
  if (failure) error_push(L, &run->interpreter->codec, failure);
  lua_call(L, failure ? 2 : 1, 0);
  return 0;
}

static int push_input(lua_State *L, struct codec *codec, const struct task *task) {
  if (task->stage == STAGE_THEN)
    return transfer_decode(L, codec, future_result(task->input), DECODE_RESULT);
  if (task->stage != STAGE_CATCH) return 0;
  error_push(L, codec, task->input->failure);
  atomic_store(&task->input->observed, true);
  return 1;
}

int driver_push_call(lua_State *L, struct codec *codec, const struct task *task,
                     enum call_use use) {
  int count = call_push(L, codec, task, use);
  bool has_input = task->stage != STAGE_NONE && task->input;
  return has_input ? count + push_input(L, codec, task) : count;
}

/* A stage that returns a future goes on to follow it, and a `finally` ends as its input did. */
static struct future *future_to_follow(lua_State *L, const struct task *task, int first) {
  if (task->stage == STAGE_NONE) return nullptr;
  const struct handle *handle = lua_gettop(L) == first ? handle_test(L, first) : nullptr;
  if (handle && handle->kind == OBJECT_FUTURE) return handle_object(L, handle);
  return task->stage == STAGE_FINALLY ? task->input : nullptr;
}

/* With the results from slot 2 on. */
static void hand_in(lua_State *L, struct run *run) {
  const struct task *task = run->task;
  int last = lua_gettop(L);
  if (last > LUA_MINSTACK / 2) luaL_checkstack(L, LUA_MINSTACK, "too many results");
  run->outcome->followed = object_retain(future_to_follow(L, task, 2));
  if (run->outcome->followed || task_is_series(task)) return;
  struct encoding results = {.first = 2, .count = last - 1, .noun = "result", .is_numbered = true};
  transfer_encode(L, &run->interpreter->codec, &results, &run->outcome->result);
}

static bool is_inline(const struct run *run) {
  const struct interpreter *interpreter = run->interpreter;
  return task_heading(run->task)->sender == interpreter->codec.id && interpreter->activation->outer;
}

/* Applying the path that it already has would undo what the task outside has changed since. */
static bool has_path(const struct run *run) {
  const struct codec *codec = &run->interpreter->codec;
  const struct search_path *path = task_heading(run->task)->search_path;
  return !path || !run->interpreter->worker ||
         (is_inline(run) ? path == codec->search_path : search_path_is(codec, path));
}

/* Slot 1 keeps the function, which the codec may remember, alive through its own tail calls. */
static int run_body(lua_State *L) {
  struct run *run = lua_touserdata(L, 1);
  struct task *task = run->task;
  struct codec *codec = &run->interpreter->codec;
  const struct heading *heading = task_heading(task);
  if (!run->has_path) search_path_apply(L, codec, heading->search_path);
  if (run->has_hooks) run_before(L, run);
  int count = driver_push_call(L, codec, task, is_inline(run) ? CALL_INLINE : CALL_RUN);
  /* A handle to the worker's own pool does not keep it running, but the payload's mention does.
   * And a borrowed string may be going back in the result. */
  bool is_needed = task_is_series(task) || task->payload.has_handles || task->payload.has_loans;
  if (!is_needed) task_release_inputs(task);
  if (!heading->function && lua_type(L, 2) == LUA_TSTRING) {
    lua_pushvalue(L, 2);
    exports_resolve_task(L, codec);
    lua_replace(L, 2);
  }
  lua_copy(L, 2, 1);
  lua_call(L, count - 1, LUA_MULTRET);
  hand_in(L, run);
  return 0;
}

static int end_plain_call(lua_State *L) {
  hand_in(L, lua_touserdata(L, 1));
  return 0;
}

static bool push_plain_call(lua_State *L, const struct run *run) {
  const struct task *task = run->task;
  if (!run->has_path || run->has_hooks || task_is_series(task) || task->stage == STAGE_CATCH)
    return false;
  return call_push_plain(L, &run->interpreter->codec, task, is_inline(run)) &&
         (task->stage != STAGE_THEN || transfer_push_scalars(L, future_result(task->input)));
}

/* With the message handler on top. A plain call is set up without anything that could raise, and so
 * needs no protected frame around its own. Returns the status. */
static int call(lua_State *L, struct run *run, int handler) {
  const struct task *task = run->task;
  lua_pushcfunction(L, end_plain_call);
  lua_pushlightuserdata(L, run);
  int first = handler + 3;
  if (!push_plain_call(L, run)) {
    lua_settop(L, handler);
    lua_pushcfunction(L, run_body);
    lua_pushlightuserdata(L, run);
    return lua_pcall(L, 1, 0, handler);
  }
  int status = lua_pcall(L, lua_gettop(L) - first, LUA_MULTRET, handler);
  int count = lua_gettop(L) - first + 1;
  if (status != LUA_OK) return status;
  if (task->stage != STAGE_FINALLY &&
      transfer_encode_inline(L, first, count, &run->outcome->result))
    return status;
  return lua_pcall(L, 1 + count, 0, handler);
}

/* What a failed task leaves in the worker would leave later tasks no room. */
[[gnu::noinline]] static void check_memory(lua_State *L, const struct run *run) {
  struct engine *engine = run->interpreter->engine;
  const struct future *future = &run->task->future;
  if (allocator_is_exceeded(engine, L)) allocator_fail_task(engine, run->task);
  bool is_guilty = future_is_settled(future) && future->failure &&
                   future->failure->facts.kind == FAILURE_MEMORY_LIMIT;
  bool is_outermost = !run->interpreter->activation->outer;
  if (is_guilty && is_outermost && *engine->heap_bytes > engine->memory_limit / 2) {
    run->interpreter->worker->worn_out = true;
  }
}

static void perform(lua_State *L, struct run *run) {
  struct interpreter *interpreter = run->interpreter;
  int top = lua_gettop(L);
  lua_pushcfunction(L, engine_handle_error);
  run->has_path = has_path(run);
  bool failed = call(L, run, top + 1) != LUA_OK;
  bool was_stopped = activation_is_stopping(interpreter);
  if (failed && was_stopped) interrupt_log_cleanup_error(L, interpreter);
  if (failed && !was_stopped) {
    interpreter->codec.running_function = nullptr;
    struct failure *failure = engine_pop_failure(L, nullptr);
    run->outcome->failure = driver_attribute(failure, run->task->future.pool, interpreter->worker);
  }
  lua_settop(L, top);
  const struct engine *engine = interpreter->engine;
  if (engine && engine->memory_limit > 0 && (engine->needs_memory_check || was_stopped)) {
    check_memory(L, run);
  }
  activation_seal(interpreter);
}

static int restore_search_path(lua_State *L) {
  search_path_apply(L, codec_of(L), lua_touserdata(L, 1));
  return 0;
}

static struct interpreter *find_interpreter(const struct task *task, void *where) {
  if (!task->worker) return (struct interpreter *)codec_find(where);
  const struct workplace *workplace = task->worker->driver_state;
  return workplace->engine->interpreter;
}

[[gnu::flatten]] void driver_run(struct task *task, void *where, struct outcome *outcome) {
  struct interpreter *interpreter = find_interpreter(task, where);
  lua_State *L = where ? where : interpreter->main;
  struct pool *pool = task->future.pool;
  const struct worker *worker = interpreter->worker;
  const struct setup *setup = pool->traits.setup;
  struct run run = {interpreter, task, outcome, LUA_NOREF,
                    .has_hooks = worker && worker->pool == pool && setup->has_task_hooks};
  struct search_path *current = interpreter->codec.search_path;
  const struct search_path *path = task_heading(task)->search_path;
  void *outer_path = where && worker && path && path != current ? object_retain(current) : nullptr;
  struct activation activation;
  activation_begin(interpreter, &activation, task, &task->stop);
  perform(L, &run);
  if (run.description != LUA_NOREF) {
    interpreter->codec.stops = activation.outer_stops;
    driver_report(engine_call(L, run_after, &run, "the after hook failed"), pool, worker);
    luaL_unref(L, LUA_REGISTRYINDEX, run.description);
  }
  if (outer_path)
    driver_report(engine_call(L, restore_search_path, outer_path, nullptr), pool, worker);
  object_release(outer_path);
  activation_end(L, interpreter, &activation);
}

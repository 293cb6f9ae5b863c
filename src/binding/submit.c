/* The submitting methods, which pools and views share. */
#include "binding/submit.h"

#include "binding/binding.h"
#include "binding/broadcast.h"
#include "binding/future.h"
#include "binding/mailbox.h"
#include "binding/rejection.h"
#include "binding/setup.h"
#include "core/schedule.h"
#include "core/worker.h"
#include "runtime/driver.h"
#include "transfer/call.h"
#include "transfer/exports.h"
#include "transfer/tracker.h"

#define A_TASK "a function, a table with __call or a name such as \"module.function\""

[[gnu::noinline]] static void check_task(lua_State *L, int index) {
  int type = lua_type(L, index);
  if (type == LUA_TFUNCTION) return;
  if (type != LUA_TSTRING) {
    check_callable(L, index, "the task", A_TASK);
    return;
  }
  size_t size;
  const char *name = lua_tolstring(L, index, &size);
  const char *dot = strrchr(name, '.');
  if (strlen(name) != size || !dot || dot == name || !dot[1])
    raise_bad_value(L, index, "the task", A_TASK);
}

struct task *make_task(lua_State *L, const struct target *target, int first, int last) {
  struct codec *codec = &target->interpreter->codec;
  const struct setup *setup = target->pool->traits.setup;
  void *inherited = codec->task ? codec->task->future.context : nullptr;
  struct heading heading = {.pool = target->pool,
                            .options = target->options,
                            .context = target->context ? target->context : inherited};
  bool runs_other_code = target->has_any_input || setup->has_task_hooks;
  if (options_need_timer(target->options)) prepare_timers(L);
  interrupt_carry_on(target->interpreter);
  struct task *task = call_repeat(L, codec, &heading, first, last, runs_other_code);
  if (!task) {
    check_task(L, first);
    task = call_to_task(L, codec, &heading, first, last, runs_other_code);
  }
  if (target->origin)
    task->future.origin = *target->origin;
  else
    find_origin(L, &task->future.origin);
  return task;
}

void check_has_task(lua_State *L, int first, int last) {
  if (last < first) raise_bad_value(L, first, "the task", A_TASK);
}

struct task *push_task(lua_State *L, const struct target *target, int first, int last) {
  check_has_task(L, first, last);
  struct handle *handle = tracker_new_handle(L, &target->interpreter->codec);
  return handle_adopt_future(handle, make_task(L, target, first, last));
}

static enum admission offer(const struct target *target, struct task *task) {
  task_begin_waiting(task);
  return pool_offer(target->pool, task, target->interpreter->worker);
}

int return_unused(lua_State *L) {
  ((struct handle *)lua_touserdata(L, -1))->state = HANDLE_UNUSED;
  return 1;
}

[[gnu::flatten]] static int submit(lua_State *L) {
  struct target target = check_submitting_target(L);
  struct task *task = push_task(L, &target, 2, lua_gettop(L));
  enum admission admission = offer(&target, task);
  bool was_shown = admission != ADMITTED && reject(L, task, admission);
  return was_shown ? 1 : return_unused(L);
}

static int try_submit(lua_State *L) {
  struct target target = check_submitting_target(L);
  struct task *task = push_task(L, &target, 2, lua_gettop(L));
  enum admission admission = offer(&target, task);
  if (admission == ADMITTED) return return_unused(L);
  lua_pushnil(L);
  push_refusal(L, task, admission);
  return 2;
}

/* Takes a target, a mailbox and a tag, then what submit does. It waits for room whatever the
 * pool's policy is. The mailbox has the future before anything can interrupt the caller. */
static int submit_watched_as(lua_State *L, bool takes_slot) {
  struct target target = check_submitting_target(L);
  target.origin = mailbox_origin(L, 2);
  struct task *task = push_task(L, &target, 4, lua_gettop(L));
  task->takes_slot = takes_slot;
  watch_future(L, 2, lua_gettop(L), 3);
  enum admission admission = offer(&target, task);
  if (admission != ADMITTED) apply_policy(L, task, POLICY_BLOCK, admission);
  pool_expect_result(target.pool);
  return 1;
}

static int submit_watched(lua_State *L) { return submit_watched_as(L, true); }

/* For work that the pool has accepted before, and that does not wait for room again. */
static int resubmit_watched(lua_State *L) { return submit_watched_as(L, false); }

static int reject_unattended(lua_State *L) {
  reject(L, lua_touserdata(L, 1), (enum admission)lua_tointeger(L, 2));
  return 0;
}

static int execute(lua_State *L) {
  struct target target = check_submitting_target(L);
  struct task *task = make_task(L, &target, 2, lua_gettop(L));
  task->unattended = true;
  task->future.reports_at_once = true;
  enum admission admission = offer(&target, task);
  int status = LUA_OK;
  if (admission != ADMITTED) {
    lua_pushcfunction(L, reject_unattended);
    lua_pushlightuserdata(L, task);
    lua_pushinteger(L, admission);
    status = lua_pcall(L, 2, 0, 0);
  }
  object_release(task);
  if (status != LUA_OK) raise_top(L);
  return 0;
}

static int invoke(lua_State *L) {
  submit(L);
  lua_replace(L, 1);
  lua_settop(L, 1);
  return future_get(L);
}

[[gnu::flatten]] static int fork_task(lua_State *L) {
  struct interpreter *interpreter = interpreter_of(L);
  struct worker *worker = interpreter->worker;
  if (!worker) {
    push_common_pool(L, interpreter);
    lua_insert(L, 1);
  }
  struct target target = worker ? (struct target){.interpreter = interpreter, .pool = worker->pool}
                                : check_self_target(L);
  struct task *task = push_task(L, &target, worker ? 1 : 2, lua_gettop(L));
  task_begin_waiting(task);
  task->takes_slot = false;
  enum admission admission =
      worker ? worker_fork(worker, task) : pool_offer(target.pool, task, nullptr);
  if (admission != ADMITTED) apply_policy(L, task, POLICY_ABORT, admission);
  return return_unused(L);
}

[[gnu::flatten]] static int schedule_as(lua_State *L, enum task_schedule schedule) {
  struct target target = check_submitting_target(L);
  bool is_series = schedule != SCHEDULE_ONCE;
  int64_t delay = check_seconds(L, 2, "the delay");
  int64_t period = is_series ? check_seconds(L, 3, "the period") : 0;
  if (is_series && period == 0) raise_bad_value(L, 3, "the period", "more than 0 seconds");
  prepare_timers(L);
  struct task *task = push_task(L, &target, is_series ? 4 : 3, lua_gettop(L));
  task->schedule = schedule;
  task->period = period;
  enum admission admission = schedule_task(task, delay, target.interpreter->worker);
  if (admission != ADMITTED) apply_policy(L, task, POLICY_ABORT, admission);
  return return_unused(L);
}

static int schedule(lua_State *L) { return schedule_as(L, SCHEDULE_ONCE); }

static int at_fixed_rate(lua_State *L) { return schedule_as(L, SCHEDULE_FIXED_RATE); }

static int with_fixed_delay(lua_State *L) { return schedule_as(L, SCHEDULE_FIXED_DELAY); }

/* Checks a task as submit does, and returns its name, unless that takes copying it. */
static int describe_task(lua_State *L) {
  check_task(L, 1);
  exports_refresh(L, codec_of(L), SCRUTINY_MODULES);
  lua_pushstring(L, exports_push_task_name(L, codec_of(L), 1));
  return 1;
}

const luaL_Reg submit_functions[] = {{"describe_task", describe_task},
                                     {"fork", fork_task},
                                     {"submit_watched", submit_watched},
                                     {"resubmit_watched", resubmit_watched},
                                     {nullptr, nullptr}};

const luaL_Reg submit_methods[] = {{"submit", submit},
                                   {"try_submit", try_submit},
                                   {"execute", execute},
                                   {"invoke", invoke},
                                   {"broadcast", broadcast},
                                   {"schedule", schedule},
                                   {"at_fixed_rate", at_fixed_rate},
                                   {"with_fixed_delay", with_fixed_delay},
                                   {nullptr, nullptr}};

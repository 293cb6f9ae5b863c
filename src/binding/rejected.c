/* The task object that a rejection handler gets, and that shutdown_now returns. */
#include <stdio.h>

#include "binding/binding.h"
#include "binding/rejection.h"
#include "binding/relay.h"
#include "binding/view.h"
#include "core/stage.h"
#include "runtime/driver.h"
#include "transfer/transfer.h"

/* Its user values keep the task, and the future that it shows. For a task from shutdown_now those
 * differ: the future is cancelled, and the task is its heir. */
struct rejected {
  struct task *task;
  enum admission refusal;
  bool is_heir;
  bool is_remote;
  bool is_decided;
};

enum { KEPT_TASK = 1, KEPT_FUTURE };

struct rejected *push_rejected(lua_State *L, struct task *task, struct future *future,
                               enum admission refusal) {
  struct rejected *rejected = lua_newuserdatauv(L, sizeof *rejected, KEPT_FUTURE);
  *rejected = (struct rejected){task, refusal, .is_heir = future != &task->future};
  handle_push(L, codec_of(L), task);
  lua_setiuservalue(L, -2, KEPT_TASK);
  handle_push(L, codec_of(L), future);
  lua_setiuservalue(L, -2, KEPT_FUTURE);
  luaL_setmetatable(L, REJECTED_TYPE);
  return rejected;
}

void settle_rejected(struct rejected *rejected, bool is_quiet) {
  if (rejected->is_decided) return;
  rejected->is_decided = true;
  if (is_quiet) {
    withdraw_task(rejected->task, "its pool's on_reject raised");
  } else {
    discard_task(rejected->task, "discarded: its pool's on_reject left it undecided");
  }
}

static struct rejected *check_rejected(lua_State *L) {
  struct rejected *rejected = luaL_testudata(L, 1, REJECTED_TYPE);
  if (!rejected) raise_bad_self(L, "task");
  lua_getiuservalue(L, 1, KEPT_TASK);
  handle_object(L, lua_touserdata(L, -1));
  lua_pop(L, 1);
  return rejected;
}

static struct rejected *check_undecided(lua_State *L) {
  struct rejected *rejected = check_rejected(L);
  if (rejected->is_decided) {
    raise_usage(L, "%s: this task has already been forwarded, run, queued, unpacked or discarded",
                call_name(L));
  }
  return rejected;
}

static struct task *decide(struct rejected *rejected) {
  rejected->is_decided = true;
  if (rejected->is_heir) task_begin_waiting(rejected->task);
  return rejected->task;
}

static int push_own_future(lua_State *L) {
  lua_getiuservalue(L, 1, KEPT_TASK);
  return 1;
}

static void push_settings(lua_State *L, const struct task *task) {
  static const struct task_options none = {.expires = NEVER, .time_limit = NEVER};
  const struct task_options *options = task_options(task) ? task_options(task) : &none;
  const struct context *context = task->future.context;
  int64_t waited = task->queued_at ? platform_now() - task->queued_at : 0;
  lua_newtable(L);
  set_string(L, "name", options->name);
  if (options->priority != 0) set_integer(L, "priority", options->priority);
  if (options->expires != NEVER)
    set_seconds(L, "expires", options->expires > waited ? options->expires - waited : 0);
  if (options->time_limit != NEVER) set_seconds(L, "time_limit", options->time_limit);
  if (task->unattended) set_integer(L, "unattended", true);
  if (!context) return;
  transfer_decode(L, codec_of(L), &context->fields, DECODE_RESULT);
  lua_setfield(L, -2, "context");
}

/* Any other kind of pool has `__forward(pool, settings, task, ...)`, which returns a future. */
static int forward_elsewhere(lua_State *L, struct rejected *rejected) {
  struct task *task = rejected->task;
  if (luaL_getmetafield(L, 2, "__forward") == LUA_TNIL)
    raise_bad_value(L, 2, "the target", "a pool");
  lua_pushvalue(L, 2);
  push_settings(L, task);
  lua_call(L, 2 + driver_push_call(L, codec_of(L), task, CALL_COPY), 1);
  struct future *future = check_object(L, -1, OBJECT_FUTURE, "what __forward returns");
  rejected->is_decided = true;
  if (future_advance(&task->future, REACH_UNSTARTED, FUTURE_FOLLOWING, nullptr)) {
    if (task->uses_timer) timer_disarm(&task->timer);
    stage_follow(task, object_retain(future));
  } else {
    cancel_anywhere(L, future, true);
  }
  return push_own_future(L);
}

static int forward(lua_State *L) {
  struct rejected *rejected = check_undecided(L);
  struct target target;
  if (!handle_test(L, 2) || !test_target(L, 2, &target)) return forward_elsewhere(L, rejected);
  if (!task_redirect(rejected->task, target.pool)) raise_out_of_memory(L);
  struct task *task = decide(rejected);
  enum admission admission = pool_offer(target.pool, task, target.interpreter->worker);
  if (admission != ADMITTED) reject(L, task, admission);
  return push_own_future(L);
}

static int run(lua_State *L) {
  run_in_caller(L, decide(check_undecided(L)));
  return push_own_future(L);
}

static int discard(lua_State *L) {
  discard_task(decide(check_undecided(L)), "discarded by its pool's on_reject");
  return 0;
}

void rejected_mark_remote(struct rejected *rejected) { rejected->is_remote = true; }

static int wait(lua_State *L) {
  struct rejected *rejected = check_undecided(L);
  int64_t deadline = check_deadline(L, 2);
  if (rejected->is_heir) {
    error_raise(L, codec_of(L), FAILURE_REJECTED,
                "its pool has stopped; forward the task to another");
  }
  if (rejected->is_remote)
    raise_usage(L, "wait: a Redis pool's handler cannot wait; set on_reject to \"block\"");
  rejected->is_decided = true; /* if the wait raises, it has withdrawn the task */
  rejected->is_decided = wait_for_room(L, rejected->task, deadline);
  lua_pushboolean(L, rejected->is_decided);
  return 1;
}

static int unpack(lua_State *L) {
  struct rejected *rejected = check_undecided(L);
  int count = driver_push_call(L, codec_of(L), rejected->task, CALL_COPY);
  rejected->is_decided = true;
  withdraw_task(rejected->task, "unpacked by its pool's on_reject, to be run elsewhere");
  return count;
}

static int get_field(lua_State *L) {
  const struct rejected *rejected = check_rejected(L);
  const char *key = lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : "";
  if (strcmp(key, "name") == 0) {
    lua_pushstring(L, task_name(rejected->task));
  } else if (strcmp(key, "future") == 0) {
    lua_getiuservalue(L, 1, KEPT_FUTURE);
  } else {
    push_method(L);
  }
  return 1;
}

static int rejected_tostring(lua_State *L) {
  const struct rejected *rejected = check_rejected(L);
  lua_pushfstring(L, "luapool.task %s (%s)", task_name(rejected->task),
                  rejected->is_decided ? "decided" : "undecided");
  return 1;
}

static int apply_named_policy(lua_State *L) {
  struct rejected *rejected = check_undecided(L);
  enum policy policy = luaL_checkoption(L, 2, nullptr, policy_names);
  const struct setup *setup = rejected->task->future.pool->traits.setup;
  if (policy == POLICY_CALLER_RUNS && setup->has_init) raise_usage(L, CALLER_RUNS_WITH_INIT);
  apply_policy(L, decide(rejected), policy, rejected->refusal);
  return 0;
}

static int log_rejection(lua_State *L) {
  const struct rejected *rejected = check_rejected(L);
  char text[THREAD_NAME_SIZE];
  snprintf(text, sizeof text, "task %.200s (%s)", task_name(rejected->task),
           rejected->refusal == REFUSED_FULL ? "full" : "shutdown");
  pool_log_limited(rejected->task->future.pool, LIMIT_REJECTED, text);
  return 0;
}

const luaL_Reg rejection_functions[] = {
    {"apply_policy", apply_named_policy}, {"log_rejection", log_rejection}, {nullptr, nullptr}};

const luaL_Reg rejected_methods[] = {{"forward", forward},
                                     {"run", run},
                                     {"discard", discard},
                                     {"wait", wait},
                                     {"unpack", unpack},
                                     {"__index", get_field},
                                     {"__tostring", rejected_tostring},
                                     {nullptr, nullptr}};

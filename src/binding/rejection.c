#include "binding/rejection.h"

#include <stdio.h>

#include "core/snapshot.h"
#include "runtime/driver.h"
#include "runtime/library.h"
#include "transfer/transfer.h"

const char *const policy_names[] = {"abort",   "block",          "caller_runs",
                                    "discard", "discard_oldest", nullptr};

/* A pool handle's user value. */
enum { KNOWN_PACKED = 1, KNOWN_FUNCTION };

bool withdraw_task(struct task *task, const char *message) {
  return task_abort(task, (struct abort_order){.reach = REACH_UNSTARTED,
                                               .status = FUTURE_CANCELLED,
                                               .kind = FAILURE_REJECTED,
                                               .message = message});
}

void discard_task(struct task *task, const char *reason) {
  if (!withdraw_task(task, reason) || !task->unattended) return;
  char text[THREAD_NAME_SIZE];
  snprintf(text, sizeof text, "task %s", task_name(task));
  pool_log_limited(task->future.pool, LIMIT_DISCARDED, text);
}

static void describe_refusal(char *text, size_t size, struct pool *pool, enum admission refusal) {
  if (refusal == REFUSED_SHUTDOWN) {
    snprintf(
        text, size, "pool %s has been shut down, and accepts no more tasks%s", pool->name,
        pool->is_abandoned ? "; its last handle was collected, so keep one in a variable" : "");
    return;
  }
  struct pool_load load = pool_load(pool);
  if (load.start_error != 0 && load.threads < load.max) {
    snprintf(text, size,
             "pool %s is full, with %d threads and %zu queued, and cannot start another thread: %s",
             pool->name, load.threads, load.queued, strerror(load.start_error));
    return;
  }
  snprintf(text, size,
           "pool %s is full: %d of %d threads active, %zu of %zu queued; raise max or queue, use "
           "try_submit, or set on_reject to \"block\", \"caller_runs\" or a handler",
           pool->name, load.active, load.max, load.queued, load.capacity);
}

static void push_rejection(lua_State *L, struct task *task, const char *message) {
  withdraw_task(task, message);
  lua_pushstring(L, message);
  error_make_from(L, codec_of(L), FAILURE_REJECTED, &task->future.origin);
  set_string(L, "pool", task->future.pool->name);
  set_string(L, "task", task_name(task));
}

void push_refusal(lua_State *L, struct task *task, enum admission refusal) {
  char message[POOL_NAME_SIZE + 256];
  describe_refusal(message, sizeof message, task->future.pool, refusal);
  push_rejection(L, task, message);
}

[[noreturn]] static void raise_refusal(lua_State *L, struct task *task, enum admission refusal) {
  push_refusal(L, task, refusal);
  raise_top(L);
}

static void check_nesting(lua_State *L, struct task *task, const struct worker *worker) {
  if (!worker || worker->depth < NESTING_LIMIT) return;
  push_rejection(L, task, "the pool is full, and tasks are nested too deeply to run it here");
  raise_top(L);
}

static void run_now(lua_State *L, struct task *task, struct worker *worker) {
  if (task_start(task, worker, platform_stamp())) task_run_nested(task, &lua_driver, L);
}

/* The task gets a worker's os.exit meanwhile. Running it never raises. */
static void run_in_host(lua_State *L, struct task *task) {
  int top = lua_gettop(L);
  codec_push_table(L, codec_of(L), TABLE_LOADED);
  bool has_exit =
      lua_getfield(L, -1, "os") == LUA_TTABLE && lua_getfield(L, -1, "exit") != LUA_TNIL;
  if (has_exit) {
    lua_pushcfunction(L, library_exit);
    lua_setfield(L, top + 2, "exit");
  }
  run_now(L, task, nullptr);
  if (has_exit) lua_setfield(L, top + 2, "exit");
  lua_settop(L, top);
}

void run_in_caller(lua_State *L, struct task *task) {
  struct worker *worker = interpreter_of(L)->worker;
  check_nesting(L, task, worker);
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  if (interpreter_of(L)->engine) {
    run_now(L, task, worker);
    return;
  }
  run_in_host(L, task);
  if (future_status(&task->future) != FUTURE_FAILED) return;
  /* Ctrl-C was meant for the program, not for the task that it happened to be running. */
  const char *message = task->future.failure->facts.fields[FIELD_MESSAGE];
  if (!interrupt_note_ctrl_c(interpreter_of(L), message)) return;
  atomic_store(&task->future.observed, true);
  lua_pushstring(L, message);
  raise_top(L);
}

bool wait_for_room(lua_State *L, struct task *task, int64_t deadline) {
  struct interpreter *interpreter = interpreter_of(L);
  struct worker *worker = interpreter->worker;
  struct pool *pool = task->future.pool;
  enum admission admission;
  bool would_wait_for_itself = worker && worker->pool == pool && deadline == NEVER;
  if (would_wait_for_itself && worker->depth >= NESTING_LIMIT / 2) {
    task->takes_slot = false; /* a chain of tasks that each submit the next must not overflow */
    admission = pool_offer(pool, task, worker);
  } else if (would_wait_for_itself) {
    luaL_checkstack(L, LUA_MINSTACK, nullptr);
    admission = pool_run_on_own_worker(worker, task, L);
  } else {
    struct wait wait = interrupt_wait(interpreter, deadline);
    admission = pool_offer_waiting(pool, task, worker, &wait);
  }
  if (admission == REFUSED_SHUTDOWN) raise_refusal(L, task, admission);
  if (admission == REFUSED_INTERRUPTED) {
    withdraw_task(task, "its submitter was interrupted while it waited for room");
    interrupt_raise(L, interpreter);
  }
  return admission == ADMITTED;
}

static void discard_oldest(lua_State *L, struct task *task) {
  struct pool *pool = task->future.pool;
  const struct worker *worker = interpreter_of(L)->worker;
  enum admission admission = REFUSED_FULL;
  for (bool had_oldest = true; admission == REFUSED_FULL && had_oldest;) {
    struct task *oldest = pool_oldest(pool);
    had_oldest = oldest != nullptr;
    if (oldest) discard_task(oldest, "discarded to make room for a newer task");
    object_release(oldest);
    admission = pool_offer(pool, task, worker);
  }
  if (admission == REFUSED_SHUTDOWN) raise_refusal(L, task, admission);
  if (admission == REFUSED_FULL) discard_task(task, "discarded: the pool was full");
}

[[gnu::noinline]] void apply_policy(lua_State *L, struct task *task, enum policy policy,
                                    enum admission refusal) {
  if (refusal == REFUSED_SHUTDOWN) raise_refusal(L, task, refusal);
  switch (policy) {
    case POLICY_BLOCK: wait_for_room(L, task, NEVER); break;
    case POLICY_CALLER_RUNS: run_in_caller(L, task); break;
    case POLICY_DISCARD: discard_task(task, "discarded: the pool was full"); break;
    case POLICY_DISCARD_OLDEST: discard_oldest(L, task); break;
    default: raise_refusal(L, task, refusal);
  }
}

static int encode_handler(lua_State *L) {
  struct encoding encoding = {.first = 1, .count = 1, .noun = "on_reject"};
  transfer_encode(L, codec_of(L), &encoding, lua_touserdata(L, 2));
  return 0;
}

/* For a handler that cannot be copied, other states get the reason. */
void push_packed_handler(lua_State *L, int index, const struct pool *pool) {
  struct codec *codec = codec_of(L);
  struct message message = {};
  void **keeper = keeper_new(L);
  int top = lua_gettop(L);
  lua_pushcfunction(L, encode_handler);
  lua_pushvalue(L, index);
  lua_pushlightuserdata(L, &message);
  if (!codec_try(L, codec, 2, 0)) {
    if (!error_test(L, codec, -1)) raise_top(L);
    lua_getfield(L, -1, "message");
    transfer_encode(L, codec, &(struct encoding){.first = lua_gettop(L), .count = 1}, &message);
  }
  if (pool) message_forget(&message, pool); /* or it would keep itself running */
  *keeper = allocated(L, parcel_new(&message));
  lua_settop(L, top);
}

void remember_handler(lua_State *L, int pool, int packed, int function) {
  lua_createtable(L, 2, 0);
  lua_pushvalue(L, packed);
  lua_rawseti(L, -2, KNOWN_PACKED);
  lua_pushvalue(L, function);
  lua_rawseti(L, -2, KNOWN_FUNCTION);
  lua_setiuservalue(L, pool, 1);
}

static void push_handler(lua_State *L, int pool, int packed) {
  struct codec *codec = codec_of(L);
  const struct parcel *parcel = keeper_object(L, packed);
  bool is_known = lua_getiuservalue(L, pool, 1) == LUA_TTABLE && lua_rawgeti(L, -1, KNOWN_PACKED) &&
                  keeper_object(L, -1) == parcel;
  if (is_known) {
    lua_rawgeti(L, -2, KNOWN_FUNCTION);
    return;
  }
  codec->subject = ((const struct handle *)lua_touserdata(L, pool))->object;
  transfer_decode(L, codec, &parcel->message, DECODE_RESULT);
  if (lua_type(L, -1) == LUA_TSTRING) {
    error_raise(
        L, codec, FAILURE_TRANSFER,
        "the pool refused a task, and its on_reject only works in the state that set it: %s",
        lua_tostring(L, -1));
  }
  remember_handler(L, pool, packed, lua_gettop(L));
}

struct handling {
  struct task *task;
  enum admission refusal;
  struct parcel *handler;
  bool is_settled;
};

static int call_handler(lua_State *L) {
  enum { HANDLING = 1, POOL, PACKED };
  struct handling *handling = lua_touserdata(L, HANDLING);
  struct task *task = handling->task;
  handle_push(L, codec_of(L), task->future.pool);
  void **keeper = keeper_new(L);
  *keeper = object_retain(handling->handler);
  struct rejected *rejected = push_rejected(L, task, &task->future, handling->refusal);
  int object = lua_gettop(L);
  push_handler(L, POOL, PACKED);
  lua_pushvalue(L, object);
  lua_pushvalue(L, POOL);
  lua_pushstring(L, handling->refusal == REFUSED_FULL ? "full" : "shutdown");
  int status = lua_pcall(L, 3, 0, 0);
  settle_rejected(rejected, status != LUA_OK);
  handling->is_settled = true;
  if (status != LUA_OK) raise_top(L);
  return 0;
}

static void refuse_ring(lua_State *L, struct task *task) {
  char message[POOL_NAME_SIZE + 96];
  snprintf(message, sizeof message, "forwarded in a ring back to pool %s, which still refuses it",
           task->future.pool->name);
  push_rejection(L, task, message);
  raise_top(L);
}

/* Takes the reference to the handler. */
static void reject_by_handler(lua_State *L, struct handling *handling) {
  lua_pushcfunction(L, call_handler);
  lua_pushlightuserdata(L, handling);
  int status = lua_pcall(L, 1, 0, 0);
  object_release(handling->handler);
  if (!handling->is_settled)
    withdraw_task(handling->task, "its pool's on_reject could not be called");
  if (status != LUA_OK) raise_top(L);
}

[[gnu::noinline]] bool reject(lua_State *L, struct task *task, enum admission refusal) {
  struct pool *pool = task->future.pool;
  int top = lua_gettop(L);
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  if (task_was_forwarded_by(task, pool)) refuse_ring(L, task);
  struct pool_config config = pool_count_rejection(pool);
  if (config.handler) {
    reject_by_handler(L, &(struct handling){task, refusal, config.handler, false});
  } else {
    apply_policy(L, task, config.policy, refusal);
  }
  lua_settop(L, top);
  return config.handler != nullptr;
}

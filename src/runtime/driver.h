/* The pool driver that runs Lua. */
#pragma once

#include "core/worker.h"
#include "runtime/engine.h"
#include "transfer/call.h"

constexpr int NAME_PART_SIZE = 112;

/* Ample for Lua's 200 nested C calls; only used pages count. */
constexpr size_t SMALLEST_STACK = 2 << 20;

enum worker_hook { HOOK_INIT = 1, HOOK_ON_EXIT, HOOK_BEFORE, HOOK_AFTER };
enum service_hook { HOOK_ON_ERROR = 1, HOOK_ON_TERMINATED, HOOK_ON_ALERT };

/* A pool's `traits.setup`. Hooks that run in the same state travel in one message, so that upvalues
 * which they share stay shared. */
struct setup {
  struct object object;
  lua_CFunction open_core;
  struct search_path *search_path;
  size_t memory_limit;
  bool has_init;
  bool has_task_hooks;
  bool has_on_alert;

  bool has_name_format; /* the prefix, then the index unless `digits` is 0, then the suffix */
  int digits;
  char prefix[NAME_PART_SIZE];
  char suffix[NAME_PART_SIZE];

  struct message worker_hooks;
  struct message service_hooks;
  struct message factory;
  struct engine *service_engine; /* both are made on first use */
  struct engine *factory_engine;
};

/* A worker's `driver_state`. */
struct workplace {
  struct engine *_Atomic engine; /* a thread that interrupts reads it */
  struct parcel *init;           /* these two come from the thread factory, and are held */
  struct parcel *on_error;
  bool has_started;
};

extern const struct pool_driver lua_driver;

struct setup *setup_new(lua_CFunction open_core);

/* Pushes what luapool.worker() returns. */
void driver_push_worker(lua_State *L, struct interpreter *interpreter);

/* Pushes a task's function and arguments, and returns their number. */
int driver_push_call(lua_State *L, struct codec *codec, const struct task *task, enum call_use use);

/* For the driver's own files. */
void driver_run(struct task *task, void *where, struct outcome *outcome);
struct failure *driver_plan_thread(struct worker *worker, struct thread_plan *plan);
bool driver_on_error(struct pool *pool, struct failure *failure);
void driver_on_alert(struct pool *pool, const struct message *alert);
void driver_on_terminated(struct pool *pool);

/* Decodes a message of hooks into the engine, where driver_push_hook finds them. */
void driver_load_hooks(lua_State *L, const struct setup *setup, const struct message *hooks);

/* Returns false, having pushed nothing, if the pool has no such hook. */
bool driver_push_hook(lua_State *L, int hook);

/* Makes the engine on first use. Returns null, and sets `failure`, if it cannot. */
struct engine *driver_hook_engine(struct pool *pool, struct engine **engine,
                                  const struct message *hooks, struct failure **failure);

/* Marks a failure as this worker's, for the right `on_error`. Returns it. */
struct failure *driver_attribute(struct failure *failure, struct pool *pool,
                                 const struct worker *worker);

/* Reports and releases a hook's failure, if there is one. */
void driver_report(struct failure *failure, struct pool *pool, const struct worker *worker);

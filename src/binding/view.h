/* Where a submitting method sends its task: a pool, or a view of one with options. */
#pragma once

#include "binding/arguments.h"

struct target {
  struct interpreter *interpreter;
  struct pool *pool;
  struct task_options *options; /* both optional */
  struct context *context;
  const struct origin *origin; /* null for the caller's line */
  bool has_any_input;          /* a stage's, which may name a module */
};

/* Returns false if the value is neither. The value keeps everything in the target alive. */
bool test_target(lua_State *L, int index, struct target *target);
struct target check_self_target(lua_State *L);

/* The same, with the running task's context beneath a view's own. */
struct target check_submitting_target(lua_State *L);

/* Making tasks out of calls. */
#pragma once

#include "binding/view.h"

/* A task for the function at `first` and the arguments up to `last`. Once it has returned, nothing
 * may raise until something owns the task. */
struct task *make_task(lua_State *L, const struct target *target, int first, int last);

/* For a caller that pushes something first, which would otherwise be taken for a missing task. */
void check_has_task(lua_State *L, int first, int last);

/* As make_task, and owned by a future that it pushes. */
struct task *push_task(lua_State *L, const struct target *target, int first, int last);

/* Returns that future, which is on top, once its pool has accepted the task. */
int return_unused(lua_State *L);

/* os.execute and io.popen as engines have them. The stock ones would hand their children a blocked
 * signal mask, make the whole process ignore Ctrl-C, and could not be stopped. */
#pragma once

#include "runtime/engine.h"

int process_execute(lua_State *L);
int process_open(lua_State *L);

/* From any thread: kills the children of the activation whose flag is `owner`, and any other
 * that it is waiting for. */
void process_kill(struct engine *engine, const atomic_bool *owner);

/* The activation is over. Children that it leaves behind live on, unless `kills`. */
void process_disown(struct engine *engine, const atomic_bool *owner, bool kills);

#pragma once

#include <lua.h>

/* Pushes a keeper of a task's context, made from the table at a positive index. Lua has checked
 * that its keys are strings, and its values strings, numbers and booleans. */
void push_context(lua_State *L, int table);

#pragma once

#include <lua.h>

/* future:get([timeout]). */
int future_get(lua_State *L);

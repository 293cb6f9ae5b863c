#pragma once

#include <lua.h>

/* The value of the counter at `index`. */
_Atomic lua_Integer *check_counter(lua_State *L, int index);

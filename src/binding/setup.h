/* Making and reconfiguring pools, from options that lua/luapool/options.lua has checked. */
#pragma once

#include "binding/arguments.h"

struct pool *push_common_pool(lua_State *L, struct interpreter *interpreter);

/* pool:broadcast, which pools and views share. */
#pragma once

#include <lua.h>

int broadcast(lua_State *L);

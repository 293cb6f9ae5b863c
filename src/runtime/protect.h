/* The standard functions that catch errors or switch coroutines, as engines have them. They are the
 * stock ones, except that a stop raised during the call is raised again when the call ends. */
#pragma once

#include <lua.h>

int protect_pcall(lua_State *L);
int protect_xpcall(lua_State *L);
int protect_load(lua_State *L);
int protect_resume(lua_State *L);
int protect_wrap(lua_State *L);
int protect_close(lua_State *L);

/* Before a stop is raised: keeps the innermost xpcall from showing it to its message handler. */
void protect_skip_message_handler(lua_State *L);

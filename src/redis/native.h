/* The module "luapool.redis.native": what the Redis pool cannot do in Lua. It uses nothing of the
 * rest of the library. */
#pragma once

#include <lauxlib.h>
#include <stdbool.h>

#define MESSAGE_SIZE_LIMIT ((size_t)16 << 20)

#define MESSAGE_VALUE_LIMIT 100000

/* msgpack-c reads no deeper; the envelope and its list of values are two of these. */
#define MESSAGE_DEPTH_LIMIT 32

void connection_open(lua_State *L);
int connection_connect(lua_State *L);
int message_pack_head(lua_State *L);
int message_pack_list(lua_State *L);
int message_unpack(lua_State *L);
int message_unpack_list(lua_State *L);
int message_match(lua_State *L);

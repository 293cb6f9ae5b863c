/* The module "luapool.redis.native": what the Redis pool cannot do in Lua. It uses nothing of the
 * rest of the library. */
#pragma once

#include <lauxlib.h>

constexpr size_t MESSAGE_SIZE_LIMIT = 16 << 20;

constexpr int MESSAGE_VALUE_LIMIT = 100000;

/* msgpack-c reads no deeper; the envelope and its list of values are two of these. */
constexpr int MESSAGE_DEPTH_LIMIT = 32;

void connection_open(lua_State *L);
int connection_connect(lua_State *L);
int message_pack_head(lua_State *L);
int message_pack_list(lua_State *L);
int message_unpack(lua_State *L);
int message_unpack_list(lua_State *L);
int message_match(lua_State *L);

/* MessagePack from anyone to plain Lua data. An array that is itself a field of the message gets
 * its length in `n`. */
#include <msgpack.h>

#include "redis/native.h"

static void push_object(lua_State *L, const msgpack_object *object, int depth);

static void push_array(lua_State *L, const msgpack_object_array *array, int depth) {
  lua_createtable(L, (int)array->size, depth == 1);
  for (uint32_t i = 0; i < array->size; i++) {
    push_object(L, &array->ptr[i], depth + 1);
    lua_rawseti(L, -2, i + 1);
  }
  if (depth != 1) return;
  lua_pushinteger(L, array->size);
  lua_setfield(L, -2, "n");
}

static void push_map(lua_State *L, const msgpack_object_map *map, int depth) {
  lua_createtable(L, 0, (int)map->size);
  for (uint32_t i = 0; i < map->size; i++) {
    push_object(L, &map->ptr[i].key, depth + 1);
    push_object(L, &map->ptr[i].val, depth + 1);
    lua_rawset(L, -3); /* which refuses nil and NaN as keys */
  }
}

static void push_object(lua_State *L, const msgpack_object *object, int depth) {
  luaL_checkstack(L, 4, NULL);
  switch (object->type) {
    case MSGPACK_OBJECT_NIL: lua_pushnil(L); break;
    case MSGPACK_OBJECT_BOOLEAN: lua_pushboolean(L, object->via.boolean); break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
      if (object->via.u64 > INT64_MAX) luaL_error(L, "it has an integer above 2^63 - 1");
      lua_pushinteger(L, object->via.i64);
      break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER: lua_pushinteger(L, object->via.i64); break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64: lua_pushnumber(L, object->via.f64); break;
    case MSGPACK_OBJECT_STR: lua_pushlstring(L, object->via.str.ptr, object->via.str.size); break;
    case MSGPACK_OBJECT_BIN: lua_pushlstring(L, object->via.bin.ptr, object->via.bin.size); break;
    case MSGPACK_OBJECT_ARRAY: push_array(L, &object->via.array, depth); break;
    case MSGPACK_OBJECT_MAP: push_map(L, &object->via.map, depth); break;
    default: luaL_error(L, "it has an extension type");
  }
}

static int push_message(lua_State *L) {
  const msgpack_object *message = lua_touserdata(L, 1);
  if (message->type != MSGPACK_OBJECT_MAP) luaL_error(L, "it is not a map");
  push_object(L, message, 0);
  return 1;
}

static int refuse(lua_State *L, const char *format, int limit) {
  lua_pushnil(L);
  lua_pushfstring(L, format, limit);
  return 2;
}

/* Returns a table, or nil and what is wrong with the message. */
int message_unpack(lua_State *L) {
  size_t size;
  size_t used = 0;
  const char *bytes = luaL_checklstring(L, 1, &size);
  if (size > MESSAGE_SIZE_LIMIT)
    return refuse(L, "it is larger than %d MiB", (int)(MESSAGE_SIZE_LIMIT >> 20));
  msgpack_zone zone;
  msgpack_object message;
  if (!msgpack_zone_init(&zone, 512)) return luaL_error(L, "not enough memory");
  msgpack_unpack_return outcome = msgpack_unpack(bytes, size, &used, &zone, &message);
  int status = LUA_OK;
  if (outcome == MSGPACK_UNPACK_SUCCESS) {
    lua_pushnil(L);
    lua_pushcfunction(L, push_message);
    lua_pushlightuserdata(L, &message);
    status = lua_pcall(L, 1, 1, 0);
  }
  msgpack_zone_destroy(&zone);
  if (outcome == MSGPACK_UNPACK_SUCCESS) return status == LUA_OK ? 1 : 2;
  return refuse(L, "it is not one MessagePack value, nested at most %d deep", MESSAGE_DEPTH_LIMIT);
}

/* MessagePack from anyone to plain Lua data. An array that is itself a field of the message gets
 * its length in `n`. */
#include <msgpack.h>
#include <string.h>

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
  luaL_checkstack(L, 4, nullptr);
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

static const msgpack_object *check_map(lua_State *L) {
  const msgpack_object *message = lua_touserdata(L, 1);
  if (message->type != MSGPACK_OBJECT_MAP) luaL_error(L, "it is not a map");
  return message;
}

static int push_message(lua_State *L) {
  push_object(L, check_map(L), 0);
  return 1;
}

static bool is_key(const msgpack_object *object, const char *key, size_t size) {
  bool is_string = object->type == MSGPACK_OBJECT_STR || object->type == MSGPACK_OBJECT_BIN;
  return is_string && object->via.str.size == size && memcmp(object->via.str.ptr, key, size) == 0;
}

static int push_list(lua_State *L) {
  const msgpack_object_map *map = &check_map(L)->via.map;
  const msgpack_object *list = nullptr;
  size_t size;
  const char *key = lua_tolstring(L, 2, &size);
  for (uint32_t i = 0; i < map->size; i++) {
    if (is_key(&map->ptr[i].key, key, size)) list = &map->ptr[i].val;
  }
  if (list && list->type == MSGPACK_OBJECT_NIL) list = nullptr;
  if (list && (list->type != MSGPACK_OBJECT_ARRAY || list->via.array.size > MESSAGE_VALUE_LIMIT)) {
    luaL_error(L, "%s must be an array of at most %d values", key, MESSAGE_VALUE_LIMIT);
  }
  int count = list ? (int)list->via.array.size : 0;
  lua_pushboolean(L, true);
  for (int i = 0; i < count; i++) push_object(L, &list->via.array.ptr[i], 2);
  return 1 + count;
}

static int refuse(lua_State *L, const char *format, int limit) {
  lua_pushnil(L);
  lua_pushfstring(L, format, limit);
  return 2;
}

/* The message in slot 1. With a position, that is a batch of messages, each as "s" in string.pack,
 * and this is the one there. Anything but a string is empty. */
static const char *find_message(lua_State *L, int position, size_t *size) {
  const char *bytes = lua_tolstring(L, 1, size);
  if (lua_isnoneornil(L, position)) return bytes;
  size_t whole = *size;
  size_t start = (size_t)luaL_checkinteger(L, position) - 1 + sizeof *size;
  luaL_argcheck(L, start >= sizeof *size && start <= whole, position, "out of range");
  memcpy(size, bytes + start - sizeof *size, sizeof *size);
  luaL_argcheck(L, *size <= whole - start, position, "no message there");
  return bytes + start;
}

/* Returns what `push` does, or nil and what is wrong with the message. */
static int unpack_with(lua_State *L, lua_CFunction push) {
  size_t size;
  size_t used = 0;
  const char *bytes = find_message(L, 3, &size);
  if (size > MESSAGE_SIZE_LIMIT)
    return refuse(L, "it is larger than %d MiB", (int)(MESSAGE_SIZE_LIMIT >> 20));
  msgpack_zone zone;
  msgpack_object message;
  if (!msgpack_zone_init(&zone, 512)) return luaL_error(L, "not enough memory");
  msgpack_unpack_return outcome = msgpack_unpack(bytes, size, &used, &zone, &message);
  int status = LUA_OK;
  if (outcome == MSGPACK_UNPACK_SUCCESS) {
    lua_settop(L, 2);
    lua_pushnil(L);
    lua_pushcfunction(L, push);
    lua_pushlightuserdata(L, &message);
    lua_pushvalue(L, 2);
    status = lua_pcall(L, 2, LUA_MULTRET, 0);
  }
  msgpack_zone_destroy(&zone);
  if (outcome == MSGPACK_UNPACK_SUCCESS) return status == LUA_OK ? lua_gettop(L) - 3 : 2;
  return refuse(L, "it is not one MessagePack value, nested at most %d deep", MESSAGE_DEPTH_LIMIT);
}

/* Returns the whole message as a table. */
int message_unpack(lua_State *L) { return unpack_with(L, push_message); }

/* Takes a message, a key and maybe a position. Returns true, and the values of the list that the
 * key has, if any. */
int message_unpack_list(lua_State *L) {
  luaL_checkstring(L, 2);
  return unpack_with(L, push_list);
}

/* Reads a whole number of up to 32 bits, and returns its end; or else null. */
static const char *read_count(const char *at, const char *end, lua_Integer *count) {
  enum { UINT8 = 0xCC, UINT32 = 0xCE };
  uint8_t marker = at < end ? (uint8_t)*at++ : UINT8_MAX;
  int size = marker >= UINT8 && marker <= UINT32 ? 1 << (marker - UINT8) : 0;
  if (end - at < size || (size == 0 && marker > INT8_MAX)) return nullptr;
  for (*count = size == 0 ? marker : 0; size > 0; size--) *count = *count << 8 | (uint8_t)*at++;
  return at;
}

static const char *match_head(lua_State *L, const char *bytes, size_t size, lua_Integer *count) {
  size_t head_size;
  const char *head = luaL_checklstring(L, 2, &head_size);
  bool has_head = size > head_size && memcmp(bytes, head, head_size) == 0;
  return has_head ? read_count(bytes + head_size, bytes + size, count) : nullptr;
}

/* Takes a message, a head and a short key as message_pack_list does, and maybe a position. If the
 * message begins as that would write it, with a count between the two, returns the count, and else
 * false. It checks nothing after the key. It also returns how far on a batch's next message is. */
int message_match(lua_State *L) {
  enum { SHORT_STRING = 0xA0 };
  size_t size;
  size_t key_size;
  lua_Integer count = 0;
  const char *bytes = find_message(L, 4, &size);
  const char *key = luaL_checklstring(L, 3, &key_size);
  const char *at = match_head(L, bytes, size, &count);
  bool matches = at && (size_t)(bytes + size - at) > key_size + 1 &&
                 (uint8_t)*at == SHORT_STRING + key_size && memcmp(at + 1, key, key_size) == 0;
  if (matches)
    lua_pushinteger(L, count);
  else
    lua_pushboolean(L, false);
  lua_pushinteger(L, (lua_Integer)size + (lua_Integer)sizeof size);
  return 2;
}

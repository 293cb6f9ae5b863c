/* Plain Lua data to MessagePack. */
#define MSGPACK_SBUFFER_INIT_SIZE 256

#include <lualib.h>
#include <msgpack.h>
#include <stddef.h>

#include "redis/native.h"

struct packing {
  lua_State *state;
  msgpack_packer packer;
  msgpack_sbuffer bytes;
  bool is_out_of_memory;
  int depth;
  int keys[MESSAGE_DEPTH_LIMIT]; /* where each open table's current key is on the stack */
};

static int write_bytes(void *context, const char *bytes, size_t size) {
  struct packing *packing = context;
  packing->is_out_of_memory |= msgpack_sbuffer_write(&packing->bytes, bytes, size) != 0;
  return 0;
}

/* Raises the path, a zero byte, and the problem. */
[[noreturn]] static void refuse(const struct packing *packing, const char *problem) {
  lua_State *L = packing->state;
  luaL_Buffer text;
  luaL_buffinit(L, &text);
  for (int i = 0; i < packing->depth; i++) {
    int key = packing->keys[i];
    if (lua_type(L, key) == LUA_TSTRING) {
      lua_pushfstring(L, ".%s", lua_tostring(L, key));
    } else if (lua_isinteger(L, key)) {
      lua_pushfstring(L, "[%I]", lua_tointeger(L, key));
    } else {
      lua_pushfstring(L, "[a %s]", luaL_typename(L, key));
    }
    luaL_addvalue(&text);
  }
  luaL_addchar(&text, '\0');
  luaL_addstring(&text, problem);
  luaL_pushresult(&text);
  lua_error(L);
  unreachable();
}

static void check_size(const struct packing *packing, size_t extra) {
  if (packing->is_out_of_memory) refuse(packing, "there is not enough memory for it");
  if (packing->bytes.size + extra <= MESSAGE_SIZE_LIMIT) return;
  refuse(packing, lua_pushfstring(packing->state, "it makes the message larger than %d MiB",
                                  (int)(MESSAGE_SIZE_LIMIT >> 20)));
}

/* Other languages insist that a string is UTF-8, and take anything else as bytes. */
static bool is_text(lua_State *L, int index, const char *bytes, size_t size) {
  unsigned char all = 0;
  for (size_t i = 0; i < size; i++) all |= (unsigned char)bytes[i];
  if (all < 0x80) return true;
  luaL_requiref(L, LUA_UTF8LIBNAME, luaopen_utf8, false);
  lua_getfield(L, -1, "len");
  lua_pushvalue(L, index);
  lua_call(L, 1, 1);
  bool is_valid = lua_toboolean(L, -1);
  lua_pop(L, 2);
  return is_valid;
}

static void pack_string(struct packing *packing, int index) {
  size_t size;
  const char *bytes = lua_tolstring(packing->state, index, &size);
  check_size(packing, size);
  if (is_text(packing->state, index, bytes, size)) {
    msgpack_pack_str_with_body(&packing->packer, bytes, size);
  } else {
    msgpack_pack_bin_with_body(&packing->packer, bytes, size);
  }
}

static void pack_value(struct packing *packing, int index);

static void pack_list(struct packing *packing, int table, lua_Integer length) {
  lua_State *L = packing->state;
  msgpack_pack_array(&packing->packer, (size_t)length);
  for (lua_Integer i = 1; i <= length; i++, lua_pop(L, 2)) {
    lua_pushinteger(L, i);
    lua_rawgeti(L, table, i);
    pack_value(packing, lua_gettop(L));
  }
}

static void pack_map(struct packing *packing, int table, size_t count) {
  lua_State *L = packing->state;
  msgpack_pack_map(&packing->packer, count);
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    pack_value(packing, lua_gettop(L) - 1);
    pack_value(packing, lua_gettop(L));
  }
}

/* The length of a table whose keys are just 1 to n, or else -1. */
static lua_Integer list_length(lua_State *L, int table, size_t *count) {
  lua_Integer length = (lua_Integer)lua_rawlen(L, table);
  bool is_list = true;
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1), ++*count) {
    is_list = is_list && lua_isinteger(L, -2) && lua_tointeger(L, -2) >= 1 &&
              lua_tointeger(L, -2) <= length;
  }
  return is_list && (lua_Integer)*count == length ? length : -1;
}

static void pack_table(struct packing *packing, int table) {
  lua_State *L = packing->state;
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  if (lua_getmetatable(L, table)) refuse(packing, "it has a metatable");
  if (packing->depth == MESSAGE_DEPTH_LIMIT) {
    refuse(packing, lua_pushfstring(L, "it contains itself, or is nested more than %d deep",
                                    MESSAGE_DEPTH_LIMIT - 2));
  }
  size_t count = 0;
  lua_Integer length = list_length(L, table, &count);
  packing->keys[packing->depth++] = lua_gettop(L) + 1;
  if (length >= 0)
    pack_list(packing, table, length);
  else
    pack_map(packing, table, count);
  packing->depth--;
}

static void pack_value(struct packing *packing, int index) {
  lua_State *L = packing->state;
  msgpack_packer *packer = &packing->packer;
  switch (lua_type(L, index)) {
    case LUA_TNIL: msgpack_pack_nil(packer); break;
    case LUA_TBOOLEAN:
      (lua_toboolean(L, index) ? msgpack_pack_true : msgpack_pack_false)(packer);
      break;
    case LUA_TSTRING: pack_string(packing, index); break;
    case LUA_TTABLE: pack_table(packing, index); break;
    case LUA_TNUMBER:
      if (lua_isinteger(L, index)) {
        msgpack_pack_int64(packer, lua_tointeger(L, index));
      } else {
        msgpack_pack_double(packer, lua_tonumber(L, index));
      }
      break;
    default: refuse(packing, lua_pushfstring(L, "it is a %s", luaL_typename(L, index)));
  }
  check_size(packing, 0);
}

static int finish(const struct packing *packing) {
  check_size(packing, 0);
  lua_pushlstring(packing->state, packing->bytes.data, packing->bytes.size);
  return 1;
}

static struct packing *pop_packing(lua_State *L) {
  struct packing *packing = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return packing;
}

static int pack_head(lua_State *L) {
  struct packing *packing = pop_packing(L);
  int last = lua_gettop(L);
  msgpack_pack_map(&packing->packer, (size_t)lua_tointeger(L, 1));
  packing->depth = 1;
  for (int i = 2; i <= last; i++) {
    packing->keys[0] = i - i % 2;
    pack_value(packing, i);
  }
  return finish(packing);
}

static int pack_tail(lua_State *L) {
  enum { HEAD = 1, ID, KEY };
  struct packing *packing = pop_packing(L);
  int count = lua_gettop(L) - KEY;
  size_t size;
  const char *head = luaL_checklstring(L, HEAD, &size);
  if (count > MESSAGE_VALUE_LIMIT) {
    lua_pushfstring(L, "%d values%cat most %d travel; put them in a table", count, '\0',
                    MESSAGE_VALUE_LIMIT);
    lua_error(L);
  }
  write_bytes(packing, head, size);
  pack_value(packing, ID);
  pack_value(packing, KEY);
  msgpack_pack_array(&packing->packer, (size_t)count);
  packing->keys[packing->depth++] = KEY;
  packing->keys[packing->depth++] = KEY + count + 1;
  for (int i = 1; i <= count; i++, lua_pop(L, 1)) {
    lua_pushinteger(L, i);
    pack_value(packing, KEY + i);
  }
  packing->depth = 0;
  return finish(packing);
}

/* Calls `pack` with the arguments and the packing. Returns the bytes, or nil and what `refuse`
 * raises. */
static int pack_protected(lua_State *L, lua_CFunction pack) {
  struct packing packing = {.state = L};
  msgpack_packer_init(&packing.packer, &packing, write_bytes);
  lua_pushnil(L);
  lua_pushcfunction(L, pack);
  lua_rotate(L, 1, 2);
  lua_pushlightuserdata(L, &packing);
  int status = lua_pcall(L, lua_gettop(L) - 2, 1, 0);
  msgpack_sbuffer_destroy(&packing.bytes);
  return status == LUA_OK ? 1 : 2;
}

/* Takes the size of a map, then keys and values in turn: as much of the map as is known. */
int message_pack_head(lua_State *L) { return pack_protected(L, pack_head); }

/* Takes a head that ends with a key, that key's value, the map's last key, and the values that it
 * has as a list. */
int message_pack_list(lua_State *L) { return pack_protected(L, pack_tail); }

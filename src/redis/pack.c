/* Plain Lua data to MessagePack. The fields `arguments` and `results` have their length in `n`,
 * so that they may hold nils. */
#include <lualib.h>
#include <msgpack.h>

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
static int refuse(const struct packing *packing, const char *problem) {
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
  return lua_error(L);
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

static lua_Integer stated_length(const struct packing *packing, int table) {
  lua_State *L = packing->state;
  bool is_list =
      packing->depth == 1 && (strcmp(lua_tostring(L, packing->keys[0]), "arguments") == 0 ||
                              strcmp(lua_tostring(L, packing->keys[0]), "results") == 0);
  if (!is_list) return -1;
  lua_getfield(L, table, "n");
  lua_Integer length = lua_tointeger(L, -1);
  lua_pop(L, 1);
  return length;
}

static void pack_table(struct packing *packing, int table) {
  lua_State *L = packing->state;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (lua_getmetatable(L, table)) refuse(packing, "it has a metatable");
  if (packing->depth == MESSAGE_DEPTH_LIMIT) {
    refuse(packing, lua_pushfstring(L, "it contains itself, or is nested more than %d deep",
                                    MESSAGE_DEPTH_LIMIT - 2));
  }
  size_t count = 0;
  lua_Integer length = stated_length(packing, table);
  if (length < 0) length = list_length(L, table, &count);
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

static int pack_protected(lua_State *L) {
  struct packing *packing = lua_touserdata(L, 2);
  pack_table(packing, 1);
  lua_pushlstring(L, packing->bytes.data, packing->bytes.size);
  return 1;
}

/* Takes a table with string keys. Returns the bytes, or nil and what `refuse` raises. */
int message_pack(lua_State *L) {
  struct packing packing = {.state = L};
  luaL_checktype(L, 1, LUA_TTABLE);
  msgpack_packer_init(&packing.packer, &packing, write_bytes);
  lua_pushnil(L);
  lua_pushcfunction(L, pack_protected);
  lua_pushvalue(L, 1);
  lua_pushlightuserdata(L, &packing);
  int status = lua_pcall(L, 2, 1, 0);
  msgpack_sbuffer_destroy(&packing.bytes);
  return status == LUA_OK ? 1 : 2;
}

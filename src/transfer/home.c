#include "transfer/home.h"

#include <math.h>

constexpr int COMPARED_DEPTH = 4;
constexpr int COMPARED_FIELDS = 10000;

static uint64_t known_identity(lua_State *L, const struct codec *codec, int index) {
  lua_pushvalue(L, index);
  codec_lookup(L, codec, TABLE_IDENTITY_OF);
  lua_Integer identity = lua_tointeger(L, -1);
  lua_pop(L, 1);
  return (uint64_t)identity;
}

static void set_identity(lua_State *L, const struct codec *codec, int index, uint64_t identity) {
  lua_pushvalue(L, index);
  lua_pushinteger(L, (lua_Integer)identity);
  codec_remember(L, codec, TABLE_IDENTITY_OF);
}

uint64_t home_identity(lua_State *L, const struct codec *codec, int index) {
  uint64_t identity = known_identity(L, codec, index);
  if (identity != 0) return identity;
  identity = unique_number();
  lua_pushinteger(L, (lua_Integer)identity);
  lua_pushvalue(L, index);
  codec_remember(L, codec, TABLE_ORIGINAL_OF);
  set_identity(L, codec, index, identity);
  return identity;
}

/* Weak, since a long task may receive any number of them. */
static void push_stand_ins(lua_State *L, struct codec *codec) {
  codec_push_scope(L, codec);
  if (!luaL_getsubtable(L, -1, "stand-ins")) {
    codec_push_table(L, codec, TABLE_ORIGINAL_OF);
    lua_getmetatable(L, -1);
    lua_setmetatable(L, -3);
    lua_pop(L, 1);
  }
  lua_remove(L, -2);
}

void home_note_copy(lua_State *L, struct codec *codec, uint64_t identity, bool stands_in) {
  int copy = lua_gettop(L);
  set_identity(L, codec, copy, identity);
  if (!stands_in || !codec->task) return;
  push_stand_ins(L, codec);
  if (lua_rawgeti(L, -1, (lua_Integer)identity) == LUA_TNIL) {
    lua_pushvalue(L, copy);
    lua_rawseti(L, copy + 1, (lua_Integer)identity);
  }
  lua_settop(L, copy);
}

bool home_push_original(lua_State *L, struct codec *codec, uint64_t identity) {
  if (codec->task) {
    push_stand_ins(L, codec);
    lua_rawgeti(L, -1, (lua_Integer)identity);
    lua_remove(L, -2);
    if (!lua_isnil(L, -1)) return true;
    lua_pop(L, 1);
  }
  lua_pushinteger(L, (lua_Integer)identity);
  if (codec_lookup(L, codec, TABLE_ORIGINAL_OF) != LUA_TNIL) return true;
  lua_pop(L, 1);
  return false;
}

void home_replace_copy(lua_State *L, struct codec *codec) {
  uint64_t identity = known_identity(L, codec, -1);
  if (identity != 0 && home_push_original(L, codec, identity)) lua_remove(L, -2);
}

struct comparison {
  lua_State *state;
  int budget;
};

static bool has_same_fields(struct comparison *comparison, int copy, int original, int depth);

/* Functions and keys with an identity of their own are copies, and cannot be compared. */
static bool is_same_value(struct comparison *comparison, int copy, int original, int depth) {
  lua_State *L = comparison->state;
  int type = lua_type(L, copy);
  if (lua_rawequal(L, copy, original)) return true;
  if (type != lua_type(L, original)) return false;
  if (type == LUA_TTABLE)
    return depth == 0 || has_same_fields(comparison, copy, original, depth - 1);
  if (type == LUA_TNUMBER) return isnan(lua_tonumber(L, copy)) && isnan(lua_tonumber(L, original));
  return type == LUA_TFUNCTION || type == LUA_TUSERDATA;
}

static bool has_same_fields(struct comparison *comparison, int copy, int original, int depth) {
  lua_State *L = comparison->state;
  int top = lua_gettop(L);
  int count = 0;
  bool is_same = true;
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  for (lua_pushnil(L); is_same && comparison->budget > 0 && lua_next(L, copy);
       lua_settop(L, top + 1)) {
    comparison->budget--;
    count++;
    if (lua_type(L, top + 1) > LUA_TSTRING) continue;
    lua_pushvalue(L, top + 1);
    lua_rawget(L, original);
    is_same = is_same_value(comparison, top + 2, top + 3, depth);
  }
  lua_settop(L, top);
  if (!is_same || comparison->budget <= 0) return is_same;
  for (lua_pushnil(L); count >= 0 && lua_next(L, original); lua_pop(L, 1)) count--;
  lua_settop(L, top);
  return count == 0;
}

bool home_is_unchanged(lua_State *L, int copy, int original) {
  return has_same_fields(&(struct comparison){L, COMPARED_FIELDS}, copy, original, COMPARED_DEPTH);
}

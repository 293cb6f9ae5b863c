#include "transfer/slice.h"

#include "transfer/stash.h"

#define SLICE_TYPE "luapool.slice"

/* So many items stay on the stack, and are popped together. */
constexpr int RUN_LENGTH = 64;

struct slice {
  lua_Integer from;
  int count;
};

void slice_push(lua_State *L, int list, lua_Integer from, int count) {
  *(struct slice *)lua_newuserdatauv(L, sizeof(struct slice), 1) = (struct slice){from, count};
  lua_pushvalue(L, list);
  lua_setiuservalue(L, -2, 1);
  luaL_newmetatable(L, SLICE_TYPE);
  lua_setmetatable(L, -2);
}

/* With the list on top. Writes up to a run of items for as long as they are scalars, and returns
 * the next index. Fetching them all first is quicker than taking turns. */
static lua_Integer write_scalars(struct encoder *encoder, lua_Integer next, lua_Integer end) {
  lua_State *L = encoder->state;
  int list = lua_gettop(L);
  char *at = encoder_reserve(encoder, (size_t)(end - next) * LARGEST_SCALAR);
  int types[RUN_LENGTH];
  int count = 0;
  while (next + count < end && (types[count] = lua_geti(L, list, next + count)) < LUA_TSTRING)
    count++;
  for (int i = 0; i < count; i++) at = put_scalar(at, L, list + 1 + i, types[i]);
  encoder_commit(encoder, at);
  lua_settop(L, list);
  return next + count;
}

bool slice_write(struct encoder *encoder, int index) {
  lua_State *L = encoder->state;
  bool may_be_slice =
      lua_type(L, index) == LUA_TUSERDATA && lua_rawlen(L, index) == sizeof(struct slice);
  const struct slice *slice = may_be_slice ? luaL_testudata(L, index, SLICE_TYPE) : nullptr;
  if (!slice) return false;
  luaL_checkstack(L, RUN_LENGTH + LUA_MINSTACK, nullptr);
  lua_getiuservalue(L, index, 1);
  if (lua_getmetatable(L, -1)) luaL_error(L, "the list got a metatable while it was being mapped");
  encoder_reserve(encoder, (size_t)slice->count * LARGEST_SCALAR);
  for (lua_Integer next = slice->from, end = next + slice->count; next < end;) {
    int type = lua_geti(L, -1, next++);
    if (type >= LUA_TSTRING) {
      if (type != LUA_TUSERDATA || !stash_write(encoder)) encoder_write_value(encoder);
      continue;
    }
    lua_pop(L, 1);
    next = write_scalars(encoder, next - 1, end - next < RUN_LENGTH ? end : next - 1 + RUN_LENGTH);
  }
  lua_pop(L, 1);
  encoder->value_count += slice->count - 1;
  return true;
}

/* Constant data that is encoded once, and decoded once in each state. */
#include "binding/share.h"

#include "binding/binding.h"
#include "transfer/shared.h"
#include "transfer/slice.h"
#include "transfer/stash.h"

static void push_share(lua_State *L, struct encoding *encoding) {
  struct handle *handle = handle_new(L, codec_of(L), OBJECT_SHARE);
  struct message message = {};
  transfer_encode(L, handle->codec, encoding, &message);
  handle_adopt(L, handle, parcel_new(&message));
}

int share_push_copy(lua_State *L, int index) {
  const struct parcel *parcel = check_object(L, index, OBJECT_SHARE, "the value");
  return transfer_decode(L, codec_of(L), &parcel->message, DECODE_RESULT);
}

static int new_share(lua_State *L) {
  if (lua_gettop(L) > 1) check_dot(L, 1, "share");
  if (lua_isnone(L, 1)) raise_bad_value(L, 1, "the value", "given");
  push_share(L, &(struct encoding){.first = 1, .count = 1, .noun = "value"});
  handle_remember(L, -1);
  return 1;
}

static int get(lua_State *L) {
  const struct handle *handle = check_self_handle(L, OBJECT_SHARE);
  shared_push(L, handle->codec, handle->object);
  return 1;
}

static bool is_own_pool(lua_State *L, int index) {
  const struct handle *pool = handle_test(L, index);
  return pool && pool->object == pool->codec->own_pool;
}

/* Takes a value, what to call it in an error, and the pool that it is meant for, if any. Returns a
 * share, and the name that the value would have as a task. */
static int seal(lua_State *L) {
  struct encoding encoding = {.first = 1, .count = 1, .noun = luaL_checkstring(L, 2)};
  encoding.to_own_pool = is_own_pool(L, 3);
  push_share(L, &encoding);
  lua_pushstring(L, encoding.label ? encoding.label->text : nullptr);
  return 2;
}

/* A fresh copy of a share's value, where `get` gives the same one each time. */
static int unseal(lua_State *L) { return share_push_copy(L, 1); }

/* Takes a list, the index of an item and a count. */
static int slice(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_Integer count = luaL_checkinteger(L, 3);
  luaL_argcheck(L, count >= 0 && count <= INT_MAX, 3, "out of range");
  slice_push(L, 1, luaL_checkinteger(L, 2), (int)count);
  return 1;
}

/* Takes an item, and the pool that it is meant for. */
static int stash(lua_State *L) {
  luaL_checkany(L, 1);
  stash_push(L, codec_of(L),
             &(struct encoding){
                 .first = 1, .count = 1, .noun = "the item", .to_own_pool = is_own_pool(L, 2)});
  return 1;
}

static int share_tostring(lua_State *L) {
  const struct parcel *parcel = check_self(L, OBJECT_SHARE);
  lua_pushfstring(L, "luapool.share (%I bytes)", (lua_Integer)parcel->message.size);
  return 1;
}

const luaL_Reg share_functions[] = {{"share", new_share}, {"seal", seal},     {"slice", slice},
                                    {"stash", stash},     {"unseal", unseal}, {nullptr, nullptr}};
const luaL_Reg share_methods[] = {{"get", get}, {"__tostring", share_tostring}, {nullptr, nullptr}};

#include "transfer/shared.h"

#include "transfer/call.h"
#include "transfer/handle.h"
#include "transfer/loan.h"
#include "transfer/transfer.h"

/* The keeper stops the parcel's address from being used again while it is a key. */
enum { ENTRY_VALUE = 1, ENTRY_KEEPER };

/* The finalizer of a table that is garbage from the start, and so runs once in each cycle. */
static int sweep(lua_State *L) {
  struct codec *codec = codec_find(L);
  codec->sweeps_shared = false;
  codec_push_table(L, codec, TABLE_SHARED);
  for (lua_pushnil(L); lua_next(L, 2); lua_settop(L, 3)) {
    lua_rawgeti(L, 4, ENTRY_KEEPER);
    const struct handle *keeper = lua_touserdata(L, -1);
    if (keeper->object && object_hold_count(keeper->object) > keeper->holds) {
      codec->sweeps_shared = true;
    } else {
      lua_pushnil(L);
      lua_rawsetp(L, 2, lua_touserdata(L, 3));
    }
  }
  call_forget_precedents(L, codec);
  loans_settle(L, codec, false);
  codec->sweeps_shared |= codec->loans != nullptr;
  if (codec->sweeps_shared && lua_getmetatable(L, 1)) lua_setmetatable(L, 1);
  return 0;
}

void shared_start_sweeping(lua_State *L, struct codec *codec) {
  if (codec->sweeps_shared) return;
  lua_newtable(L);
  lua_newtable(L);
  lua_pushcfunction(L, sweep);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  lua_pop(L, 1);
  codec->sweeps_shared = true;
}

/* The entry is on top, and stays there. */
static void add_entry(lua_State *L, struct codec *codec, void *object) {
  lua_pushlightuserdata(L, object);
  lua_pushvalue(L, -2);
  codec_remember(L, codec, TABLE_SHARED);
  shared_start_sweeping(L, codec);
}

void shared_keep_handle(lua_State *L, struct codec *codec) {
  const struct handle *handle = lua_touserdata(L, -1);
  lua_createtable(L, 2, 0);
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, ENTRY_KEEPER);
  add_entry(L, codec, handle->object);
  lua_pop(L, 1);
}

static void push_new_entry(lua_State *L, struct codec *codec, struct parcel *parcel) {
  lua_createtable(L, 2, 0);
  void **keeper = keeper_new(L);
  *keeper = object_retain(parcel);
  lua_rawseti(L, -2, ENTRY_KEEPER);
  transfer_decode(L, codec, &parcel->message, DECODE_FIRST_RESULT);
  lua_rawseti(L, -2, ENTRY_VALUE);
  add_entry(L, codec, parcel);
}

void shared_push(lua_State *L, struct codec *codec, struct parcel *parcel) {
  lua_pushlightuserdata(L, parcel);
  if (codec_lookup(L, codec, TABLE_SHARED) == LUA_TNIL) {
    lua_pop(L, 1);
    push_new_entry(L, codec, parcel);
  }
  lua_rawgeti(L, -1, ENTRY_VALUE);
  lua_remove(L, -2);
}

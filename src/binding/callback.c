/* future:on_done, and the mailbox of callbacks that lua/luapool/events.lua dispatches. */
#include "binding/binding.h"
#include "binding/mailbox.h"

static const char scope_key;

/* With a scope on top. */
static bool push_current(lua_State *L) {
  bool is_current = lua_rawgetp(L, -1, &scope_key) != LUA_TNIL && !mailbox_is_inherited(L, -1);
  lua_pop(L, !is_current);
  return is_current;
}

/* One for each task, so that none runs what an earlier one left behind; and for each process. */
static void push_callbacks(lua_State *L, struct codec *codec) {
  codec_push_scope(L, codec);
  if (push_current(L)) return;
  push_mailbox(L, false, 0);
  lua_insert(L, -2);
  if (push_current(L)) return; /* a finalizer has made one meanwhile */
  lua_pushvalue(L, -2);
  lua_rawsetp(L, -2, &scope_key);
  lua_pop(L, 1);
}

static int callbacks(lua_State *L) {
  push_callbacks(L, codec_of(L));
  return 1;
}

static int on_done(lua_State *L) {
  struct handle *handle = check_self_kind(L, OBJECT_FUTURE);
  handle_peek(L, handle);
  check_callable(L, 2, "the callback", "a function");
  push_callbacks(L, handle->codec);
  watch_future(L, lua_gettop(L), 1, 2);
  lua_settop(L, 1);
  return 1;
}

const luaL_Reg callback_functions[] = {{"callbacks", callbacks}, {NULL, NULL}};
const luaL_Reg callback_methods[] = {{"on_done", on_done}, {NULL, NULL}};

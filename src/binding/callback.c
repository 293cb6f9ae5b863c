/* future:on_done and future:await, and the mailbox of callbacks that lua/luapool/events.lua
 * dispatches. */
#include "binding/binding.h"
#include "binding/future.h"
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

[[gnu::flatten]] static int on_done(lua_State *L) {
  struct handle *handle = check_self_kind(L, OBJECT_FUTURE);
  handle_peek(L, handle);
  check_callable(L, 2, "the callback", "a function");
  push_callbacks(L, handle->codec);
  watch_future(L, lua_gettop(L), 1, 2);
  lua_settop(L, 1);
  return 1;
}

/* The stack of a coroutine that awaits. */
enum { FUTURE = 1, MAILBOX, COROUTINE };

static int end_await(lua_State *L) {
  lua_settop(L, FUTURE);
  return future_get(L);
}

static bool is_settled(lua_State *L) {
  return future_is_settled(handle_peek(L, lua_touserdata(L, FUTURE)));
}

/* Anyone may resume the coroutine. If that came before `dispatch`, it must not do so again. */
static int go_on_awaiting(lua_State *L, int, lua_KContext ticket) {
  lua_settop(L, COROUTINE);
  if (!is_settled(L)) return lua_yieldk(L, 0, ticket, go_on_awaiting);
  mailbox_mute(L, MAILBOX, ticket, COROUTINE);
  return end_await(L);
}

static int suspend(lua_State *L, int, lua_KContext) {
  if (is_settled(L)) return end_await(L);
  push_callbacks(L, codec_of(L));
  lua_copy(L, -1, MAILBOX);
  lua_settop(L, MAILBOX);
  lua_pushthread(L);
  return lua_yieldk(L, 0, (lua_KContext)watch_future(L, MAILBOX, FUTURE, COROUTINE),
                    go_on_awaiting);
}

static bool is_cqueues_loaded(lua_State *L, const struct codec *codec) {
  codec_push_table(L, codec, TABLE_LOADED);
  lua_getfield(L, -1, "cqueues");
  bool is_loaded = lua_toboolean(L, -1);
  lua_pop(L, 2);
  return is_loaded;
}

static void limit_future(lua_State *L) {
  lua_getfield(L, FUTURE, "timeout");
  lua_insert(L, FUTURE);
  lua_call(L, 2, 1);
}

/* In C, since a new coroutine has to allocate for each Lua function that it enters. */
static int await(lua_State *L) {
  const struct handle *handle = check_self_kind(L, OBJECT_FUTURE);
  int64_t timeout = lua_isnoneornil(L, 2) ? NEVER : check_seconds(L, 2, "the timeout");
  if (!lua_isyieldable(L) || timeout == 0 || is_settled(L)) return future_get(L);
  bool may_be_in_cqueues = is_cqueues_loaded(L, handle->codec);
  lua_settop(L, timeout == NEVER ? FUTURE : 2);
  if (timeout != NEVER) limit_future(L);
  if (may_be_in_cqueues) {
    push_library_module(L, "luapool.events");
    lua_getfield(L, -1, "wait_if_in_cqueues");
    lua_remove(L, -2);
    lua_pushvalue(L, FUTURE);
    lua_callk(L, 1, 0, 0, suspend);
  }
  return suspend(L, LUA_OK, 0);
}

const luaL_Reg callback_functions[] = {{"callbacks", callbacks}, {nullptr, nullptr}};
const luaL_Reg callback_methods[] = {{"on_done", on_done}, {"await", await}, {nullptr, nullptr}};

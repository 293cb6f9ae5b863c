#include "core/channel.h"

#include "binding/binding.h"
#include "transfer/transfer.h"

constexpr int DEFAULT_CAPACITY = 1024;

static int new_channel(lua_State *L) {
  size_t capacity = lua_isnoneornil(L, 1) ? DEFAULT_CAPACITY : check_capacity(L, 1, "the capacity");
  struct handle *handle = handle_new(L, codec_of(L), OBJECT_CHANNEL);
  handle_adopt(L, handle, channel_new(capacity));
  handle_remember(L, -1);
  return 1;
}

static int send(lua_State *L) {
  const struct handle *handle = check_self_handle(L, OBJECT_CHANNEL);
  if (lua_isnoneornil(L, 2))
    raise_usage(L, "send: nil cannot be sent, since it is how receive says that nothing came");
  struct wait wait = interrupt_wait(interpreter_at(handle), check_deadline(L, 3));
  struct message message = {};
  transfer_encode(L, handle->codec, &(struct encoding){.first = 2, .count = 1, .noun = "value"},
                  &message);
  enum channel_result result = channel_send(handle->object, &message, &wait);
  lua_pushboolean(L, result == CHANNEL_DONE);
  if (result == CHANNEL_DONE) return 1;
  message_clear(&message);
  if (result == CHANNEL_CLOSED)
    error_raise(L, handle->codec, FAILURE_CLOSED, "send: the channel is closed");
  if (result == CHANNEL_INTERRUPTED) interrupt_raise(L, interpreter_at(handle));
  if (result == CHANNEL_NO_MEMORY) raise_out_of_memory(L);
  lua_pushliteral(L, "timeout");
  return 2;
}

/* Pushes the value and returns its case, or pushes nil and the reason and returns null. */
static const struct channel_case *receive_from(lua_State *L, struct interpreter *interpreter,
                                               struct channel_case *cases, size_t count,
                                               int64_t deadline) {
  struct wait wait = interrupt_wait(interpreter, deadline);
  struct message message;
  size_t chosen;
  enum channel_result result = channel_receive(cases, count, &wait, &message, &chosen);
  if (result == CHANNEL_DONE) {
    transfer_decode_and_clear(L, &interpreter->codec, &message);
    return &cases[chosen];
  }
  if (result == CHANNEL_INTERRUPTED) interrupt_raise(L, interpreter);
  lua_pushnil(L);
  lua_pushstring(L, result == CHANNEL_CLOSED ? "closed" : "timeout");
  return nullptr;
}

static int receive(lua_State *L) {
  const struct handle *handle = check_self_handle(L, OBJECT_CHANNEL);
  struct channel_case only = {.channel = handle->object};
  int64_t deadline = check_deadline(L, 2);
  int top = lua_gettop(L);
  receive_from(L, interpreter_at(handle), &only, 1, deadline);
  return lua_gettop(L) - top;
}

static int next_value(lua_State *L) {
  lua_settop(L, 0);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pop(L, receive(L) - 1);
  return 1;
}

static int each(lua_State *L) {
  check_self(L, OBJECT_CHANNEL);
  lua_settop(L, 1);
  lua_pushcclosure(L, next_value, 1);
  return 1;
}

/* The channels stay on the stack, so that nothing can take them out of the list meanwhile. */
static int select_channel(lua_State *L) {
  enum { FIRST_CHANNEL = 4 };
  int64_t deadline = check_deadline(L, 2);
  int count = lua_istable(L, 1) ? (int)lua_rawlen(L, 1) : 0;
  if (count == 0) raise_bad_value(L, 1, "the channels", "a list with at least one channel");
  lua_settop(L, 2);
  luaL_checkstack(L, count + LUA_MINSTACK, "too many channels");
  struct channel_case *cases = lua_newuserdatauv(L, (size_t)count * sizeof *cases, 0);
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, 1, i + 1);
    const struct handle *handle = handle_test(L, -1);
    if (!handle || handle->kind != OBJECT_CHANNEL) {
      raise_bad_value(L, FIRST_CHANNEL + i, lua_pushfstring(L, "item %d of the list", i + 1),
                      "a channel");
    }
    cases[i] = (struct channel_case){.channel = handle_object(L, handle)};
  }
  const struct channel_case *chosen =
      receive_from(L, interpreter_of(L), cases, (size_t)count, deadline);
  if (!chosen) return 2;
  lua_pushvalue(L, FIRST_CHANNEL + (int)(chosen - cases));
  lua_insert(L, -2);
  return 2;
}

static int close_channel(lua_State *L) {
  channel_close(check_self(L, OBJECT_CHANNEL));
  return 0;
}

static int length(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)channel_length(check_self(L, OBJECT_CHANNEL)));
  return 1;
}

static int channel_tostring(lua_State *L) {
  struct channel *channel = check_self(L, OBJECT_CHANNEL);
  push_capacity(L, channel_capacity(channel));
  lua_pushfstring(L, "luapool.channel (%s, %I of %s)",
                  channel_is_closed(channel) ? "closed" : "open",
                  (lua_Integer)channel_length(channel), lua_tostring(L, -1));
  return 1;
}

const luaL_Reg channel_functions[] = {
    {"channel", new_channel}, {"select", select_channel}, {nullptr, nullptr}};

const luaL_Reg channel_methods[] = {{"send", send},
                                    {"receive", receive},
                                    {"each", each},
                                    {"close", close_channel},
                                    {"__close", close_channel},
                                    {"__len", length},
                                    {"__tostring", channel_tostring},
                                    {nullptr, nullptr}};

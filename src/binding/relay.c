/* What a pool that is written in Lua needs in order to have ordinary futures and handlers. */
#include "binding/relay.h"

#include "binding/binding.h"
#include "binding/rejection.h"
#include "binding/submit.h"
#include "core/channel.h"
#include "core/relay.h"
#include "transfer/shared.h"
#include "transfer/transfer.h"

/* Takes a share of `function(ticket, interrupts)`, which says whether the work was stopped; a
 * channel; the ticket; and any values. Sends the channel the new future, the ticket and those
 * values as one message, and returns the future. */
static int new_relay(lua_State *L) {
  const struct handle *canceller = check_self_handle(L, OBJECT_SHARE);
  struct codec *codec = canceller->codec;
  struct channel *channel = check_object(L, 2, OBJECT_CHANNEL, "the channel");
  lua_Integer ticket = luaL_checkinteger(L, 3);
  struct handle *handle = handle_new(L, codec, OBJECT_FUTURE);
  struct future *future =
      handle_adopt_future(handle, allocated(L, relay_new(canceller->object, ticket)));
  future->context = object_retain(codec->task ? codec->task->future.context : NULL);
  find_origin(L, &future->origin);
  lua_insert(L, 3);
  struct message message = {0};
  struct encoding encoding = {
      .first = 3, .count = lua_gettop(L) - 2, .noun = "value", .is_one_way = true};
  transfer_encode(L, codec, &encoding, &message);
  if (channel_send(channel, &message, &(struct wait){0}) != CHANNEL_DONE) {
    message_clear(&message);
    error_raise(L, codec, FAILURE_REJECTED, "the pool has been closed, and accepts no more tasks");
  }
  lua_settop(L, 3);
  return 1;
}

/* Pushes the relay that the future is, or that it was forwarded to. */
static struct relay *push_relay(lua_State *L, struct future *future) {
  void **keeper = keeper_new(L);
  const struct task *task = task_of(future);
  graph_lock();
  bool is_forwarded = task && task->stage == STAGE_NONE && future->edge_count > 0;
  *keeper = object_retain(is_forwarded ? future->edges->source : future);
  graph_unlock();
  return relay_of(*keeper);
}

bool cancel_anywhere(lua_State *L, struct future *future, bool interrupts) {
  bool may_be_relayed = relay_of(future) || future_status(future) == FUTURE_FOLLOWING;
  struct relay *relay = may_be_relayed ? push_relay(L, future) : NULL;
  if (!relay) return future_cancel(future, interrupts);
  if (future_is_settled(&relay->future)) return false;
  shared_push(L, codec_of(L), relay->canceller);
  lua_pushinteger(L, relay->ticket);
  lua_pushboolean(L, interrupts);
  lua_call(L, 2, 1);
  /* An interrupt does not wait long for the answer. */
  return lua_toboolean(L, -1) || (interrupts && future_cancel(&relay->future, true));
}

/* Settles a relay as cancelled, for its owner. Takes it, a kind and a message. */
static int cancel_relay(lua_State *L) {
  struct future *future = check_self(L, OBJECT_FUTURE);
  enum failure_kind kind = luaL_checkoption(L, 2, NULL, failure_kind_names);
  lua_pushboolean(
      L, relay_of(future) && future_abort(future, FUTURE_CANCELLED, kind, luaL_checkstring(L, 3)));
  return 1;
}

/* Reports a failed future now, rather than when it is collected. */
static int report(lua_State *L) {
  struct future *future = check_self(L, OBJECT_FUTURE);
  if (future_status(future) == FUTURE_FAILED) report_if_unobserved(future);
  return 0;
}

/* Takes a target that lends its name, a function, then what submit does. Calls the function with
 * the task as a rejection handler would get it, and returns the task's future. */
static int hand_over(lua_State *L) {
  struct target target = check_submitting_target(L);
  struct task *task = push_task(L, &target, 3, lua_gettop(L));
  int future = lua_gettop(L);
  struct rejected *rejected = push_rejected(L, task, &task->future, REFUSED_FULL);
  rejected_mark_remote(rejected);
  task_begin_waiting(task);
  lua_pushvalue(L, 2);
  lua_pushvalue(L, -2);
  int status = lua_pcall(L, 1, 0, 0);
  settle_rejected(rejected, status != LUA_OK);
  if (status != LUA_OK) raise_top(L);
  lua_settop(L, future);
  return 1;
}

const luaL_Reg relay_functions[] = {{"relay", new_relay},
                                    {"cancel_relay", cancel_relay},
                                    {"report", report},
                                    {"hand_over", hand_over},
                                    {NULL, NULL}};

/* What a pool that is written in Lua needs in order to have ordinary futures and handlers. */
#include "binding/relay.h"

#include "binding/binding.h"
#include "binding/rejection.h"
#include "binding/store.h"
#include "binding/submit.h"
#include "core/channel.h"
#include "core/graph.h"
#include "core/relay.h"
#include "transfer/shared.h"
#include "transfer/transfer.h"

/* A register is a store of relays by ticket. It keeps them for their owner, who then needs no
 * handle to each. */
#define TICKET_KEY(ticket) integer_key((char[INTEGER_KEY_SIZE]){}, ticket)

static bool enter(struct store *store, struct relay *relay) {
  struct store_key key = TICKET_KEY(relay->ticket);
  struct message handle = {};
  transfer_handle(&handle, relay);
  struct store_entry *entry = store_entry_new(key, &handle);
  return entry && store_set(store, key, entry, nullptr);
}

/* Takes a share of `function(ticket, interrupts)`, which says whether the work was stopped; a
 * register; a channel; the ticket; and any values. Enters a new future in the register, sends the
 * channel the ticket and those values as one message, and returns the future. */
static int new_relay(lua_State *L) {
  enum { REGISTER = 2, CHANNEL, TICKET };
  const struct handle *canceller = check_self_handle(L, OBJECT_SHARE);
  struct codec *codec = canceller->codec;
  struct store *store = check_object(L, REGISTER, OBJECT_STORE, "the register");
  struct channel *channel = check_object(L, CHANNEL, OBJECT_CHANNEL, "the channel");
  lua_Integer ticket = luaL_checkinteger(L, TICKET);
  struct encoding encoding = {.first = TICKET, .count = lua_gettop(L) - CHANNEL, .noun = "value"};
  struct handle *handle = handle_new(L, codec, OBJECT_FUTURE);
  struct relay *relay =
      handle_adopt_future(handle, allocated(L, relay_new(canceller->object, ticket)));
  relay->future.context = object_retain(codec->task ? codec->task->future.context : nullptr);
  find_origin(L, &relay->future.origin);
  struct message message = {};
  transfer_encode(L, codec, &encoding, &message);
  bool is_entered = enter(store, relay);
  if (is_entered && channel_send(channel, &message, &(struct wait){}) == CHANNEL_DONE) return 1;
  message_clear(&message);
  store_set(store, TICKET_KEY(ticket), nullptr, nullptr);
  if (!is_entered) raise_out_of_memory(L);
  error_raise(L, codec, FAILURE_REJECTED, "the pool has been closed, and accepts no more tasks");
}

/* Takes a register, a ticket and the results. The relay leaves the register. */
static int resolve_relay(lua_State *L) {
  const struct handle *handle = check_self_handle(L, OBJECT_STORE);
  struct store_key key = TICKET_KEY(luaL_checkinteger(L, 2));
  struct message results = {};
  struct encoding encoding = {.first = 3, .count = lua_gettop(L) - 2, .noun = "result"};
  transfer_encode(L, handle->codec, &encoding, &results);
  struct store_entry *entry = store_take(handle->object, key);
  if (entry)
    future_resolve((struct future *)message_object(&entry->value, 0), &results);
  else
    message_clear(&results);
  object_release(entry);
  return 0;
}

/* Pushes the relay that the future is, or that it was forwarded to. */
static struct relay *push_relay(lua_State *L, struct future *future) {
  void **keeper = keeper_new(L);
  const struct task *task = task_of(future);
  graph_lock();
  bool is_forwarded = task && task->stage == STAGE_NONE && graph_edge_count(future) > 0;
  *keeper = object_retain(is_forwarded ? future->edges->source : future);
  graph_unlock();
  return relay_of(*keeper);
}

bool cancel_anywhere(lua_State *L, struct future *future, bool interrupts) {
  bool may_be_relayed = relay_of(future) || future_status(future) == FUTURE_FOLLOWING;
  struct relay *relay = may_be_relayed ? push_relay(L, future) : nullptr;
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
  enum failure_kind kind = luaL_checkoption(L, 2, nullptr, failure_kind_names);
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

const luaL_Reg relay_functions[] = {
    {"relay", new_relay}, {"resolve_relay", resolve_relay}, {"cancel_relay", cancel_relay},
    {"report", report},   {"hand_over", hand_over},         {nullptr, nullptr}};

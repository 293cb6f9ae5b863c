#include "binding/mailbox.h"

#include <errno.h>

#include "binding/binding.h"
#include "core/mailbox.h"

/* Lua does not shrink a table that has been emptied. */
constexpr int MOST_IDLE_TICKETS = 4096;

static const char seal;

/* Its user value, which is made on demand, has two entries for each ticket: the tag and the future,
 * or false and the next ticket that is free. */
struct mailbox_handle {
  const void *seal; /* quicker to check than its metatable */
  struct mailbox *mailbox;
  struct codec *codec;
  unsigned generation;
  lua_Integer length;
  lua_Integer last_ticket;
  lua_Integer first_free; /* or 0 */
  struct origin origin;
};

static struct mailbox_handle *check_handle(lua_State *L, int index) {
  struct mailbox_handle *handle = lua_touserdata(L, index);
  if (!handle || lua_rawlen(L, index) != sizeof *handle || handle->seal != &seal)
    luaL_typeerror(L, index, MAILBOX_TYPE);
  return handle;
}

static struct mailbox_handle *check_open(lua_State *L, int index) {
  struct mailbox_handle *handle = check_handle(L, index);
  if (!handle->mailbox || handle->codec->closed || handle->generation != process_generation()) {
    raise_usage(
        L, "these futures are no longer watched: the loop has ended, or the process has forked");
  }
  return handle;
}

/* Making the table may run a finalizer that makes one too. */
static void push_entries(lua_State *L, int mailbox, size_t expected) {
  if (lua_getiuservalue(L, mailbox, 1) != LUA_TNIL) return;
  lua_createtable(L, expected < INT_MAX / 2 ? 2 * (int)expected : 0, 0);
  bool is_first = lua_getiuservalue(L, mailbox, 1) == LUA_TNIL;
  lua_copy(L, is_first ? -2 : -1, -3);
  lua_pop(L, 2);
  lua_pushvalue(L, -1);
  lua_setiuservalue(L, mailbox, 1);
}

void push_mailbox(lua_State *L, bool owns_futures, size_t expected) {
  struct codec *codec = codec_of(L);
  struct mailbox_handle *handle = lua_newuserdatauv(L, sizeof *handle, 1);
  *handle =
      (struct mailbox_handle){.seal = &seal, .codec = codec, .generation = process_generation()};
  if (owns_futures) find_origin(L, &handle->origin);
  push_entries(L, lua_gettop(L), expected);
  lua_pop(L, 1);
  luaL_setmetatable(L, MAILBOX_TYPE);
  handle->mailbox = allocated(L, mailbox_new(owns_futures));
}

static int new_mailbox(lua_State *L) {
  push_mailbox(L, lua_toboolean(L, 1), 0);
  return 1;
}

/* For the mailbox in slot 1. */
static void drop_entries(lua_State *L, struct mailbox_handle *handle) {
  lua_pushnil(L);
  lua_setiuservalue(L, 1, 1);
  handle->first_free = handle->last_ticket = 0;
}

static int close_mailbox(lua_State *L) {
  struct mailbox_handle *handle = check_handle(L, 1);
  struct mailbox *mailbox = handle->mailbox;
  handle->mailbox = nullptr;
  if (mailbox && handle->generation == process_generation()) mailbox_close(mailbox);
  drop_entries(L, handle);
  return 0;
}

/* With the entries on top. */
static lua_Integer claim_ticket(lua_State *L, struct mailbox_handle *handle) {
  lua_Integer ticket = handle->first_free;
  if (ticket == 0) return ++handle->last_ticket;
  lua_rawgeti(L, -1, 2 * ticket);
  handle->first_free = lua_tointeger(L, -1);
  lua_pop(L, 1);
  return ticket;
}

/* Without memory, the ticket is never used again. */
lua_Integer watch_future(lua_State *L, int mailbox, int future, int tag) {
  push_entries(L, mailbox, 0);
  struct mailbox_handle *handle = check_open(L, mailbox);
  struct future *watched = handle_peek(L, lua_touserdata(L, future));
  lua_Integer ticket = claim_ticket(L, handle);
  lua_pushvalue(L, tag);
  lua_rawseti(L, -2, 2 * ticket - 1);
  lua_pushvalue(L, future);
  lua_rawseti(L, -2, 2 * ticket);
  lua_pop(L, 1);
  if (!mailbox_watch(handle->mailbox, watched, ticket, &handle->codec->spare_blocks))
    raise_out_of_memory(L);
  handle->length++;
  return ticket;
}

static int do_nothing(lua_State *) { return 0; }

void mailbox_mute(lua_State *L, int mailbox, lua_Integer ticket, int tag) {
  int top = lua_gettop(L);
  if (lua_getiuservalue(L, mailbox, 1) != LUA_TNIL &&
      lua_rawgeti(L, -1, 2 * ticket - 1) != LUA_TNIL && lua_rawequal(L, -1, tag)) {
    lua_pushcfunction(L, do_nothing);
    lua_rawseti(L, top + 1, 2 * ticket - 1);
  }
  lua_settop(L, top);
}

const struct origin *mailbox_origin(lua_State *L, int mailbox) {
  return &check_handle(L, mailbox)->origin;
}

bool mailbox_is_inherited(lua_State *L, int mailbox) {
  return check_handle(L, mailbox)->generation != process_generation();
}

/* Takes a future and its tag. */
static int watch(lua_State *L) {
  check_open(L, 1);
  check_object(L, 2, OBJECT_FUTURE, "the future");
  luaL_checkany(L, 3);
  watch_future(L, 1, 2, 3);
  return 0;
}

/* Returns the tag and the future that settled first, and whether that tag is a coroutine; or nil.
 */
static int take(lua_State *L) {
  struct mailbox_handle *handle = check_open(L, 1);
  lua_Integer ticket = mailbox_take(handle->mailbox, &handle->codec->spare_blocks);
  if (ticket == 0) {
    lua_pushnil(L);
    return 1;
  }
  lua_getiuservalue(L, 1, 1);
  bool is_coroutine = lua_rawgeti(L, -1, 2 * ticket - 1) == LUA_TTHREAD;
  lua_rawgeti(L, -2, 2 * ticket);
  lua_pushboolean(L, false);
  lua_rawseti(L, -4, 2 * ticket - 1);
  lua_pushinteger(L, handle->first_free);
  lua_rawseti(L, -4, 2 * ticket);
  handle->first_free = ticket;
  if (--handle->length == 0 && handle->last_ticket > MOST_IDLE_TICKETS) drop_entries(L, handle);
  lua_pushboolean(L, is_coroutine);
  return 3;
}

static int length(lua_State *L) {
  lua_pushinteger(L, check_handle(L, 1)->length);
  return 1;
}

/* Returns how many are due, once one is or the time is up. */
static int wait(lua_State *L) {
  struct mailbox *mailbox = check_open(L, 1)->mailbox;
  struct interpreter *interpreter = interpreter_of(L);
  struct wait wait = interrupt_wait(interpreter, check_deadline(L, 2));
  check_wait(L, interpreter, mailbox_wait(mailbox, &wait));
  lua_pushinteger(L, (lua_Integer)mailbox_due_count(mailbox));
  return 1;
}

static int descriptor(lua_State *L) {
  int number = mailbox_descriptor(check_open(L, 1)->mailbox);
  if (number < 0) raise_usage(L, "cannot open a descriptor to poll: %s", strerror(errno));
  lua_pushinteger(L, number);
  return 1;
}

const luaL_Reg mailbox_functions[] = {{"mailbox", new_mailbox}, {nullptr, nullptr}};

const luaL_Reg mailbox_methods[] = {{"watch", watch},         {"take", take},
                                    {"wait", wait},           {"descriptor", descriptor},
                                    {"close", close_mailbox}, {"__len", length},
                                    {"__gc", close_mailbox},  {nullptr, nullptr}};

/* Mailboxes, on which lua/luapool/events.lua builds. Programs never see one. */
#include "core/mailbox.h"

#include <errno.h>

#include "binding/binding.h"

static const char seal;

struct mailbox_handle {
  const void *seal; /* quicker to check than its metatable */
  struct mailbox *mailbox;
  unsigned generation;
  struct origin origin; /* of the tasks that it owns */
};

static struct mailbox_handle *check_handle(lua_State *L, int index) {
  struct mailbox_handle *handle = lua_touserdata(L, index);
  if (!handle || lua_rawlen(L, index) != sizeof *handle || handle->seal != &seal)
    luaL_typeerror(L, index, MAILBOX_TYPE);
  return handle;
}

static struct mailbox *check_mailbox(lua_State *L, int index) {
  const struct mailbox_handle *handle = check_handle(L, index);
  if (!handle->mailbox || handle->generation != process_generation()) {
    raise_usage(
        L, "these futures are no longer watched: the loop has ended, or the process has forked");
  }
  return handle->mailbox;
}

static int new_mailbox(lua_State *L) {
  bool owns_futures = lua_toboolean(L, 1);
  codec_of(L);
  struct mailbox_handle *handle = lua_newuserdatauv(L, sizeof *handle, 0);
  *handle = (struct mailbox_handle){.seal = &seal, .generation = process_generation()};
  if (owns_futures) find_origin(L, &handle->origin);
  luaL_setmetatable(L, MAILBOX_TYPE);
  handle->mailbox = allocated(L, mailbox_new(owns_futures));
  return 1;
}

static int close_mailbox(lua_State *L) {
  struct mailbox_handle *handle = check_handle(L, 1);
  struct mailbox *mailbox = handle->mailbox;
  handle->mailbox = NULL;
  if (mailbox && handle->generation == process_generation()) mailbox_close(mailbox);
  return 0;
}

void watch_future(lua_State *L, int mailbox, struct future *future, lua_Integer ticket) {
  if (!mailbox_watch(check_mailbox(L, mailbox), future, ticket)) raise_out_of_memory(L);
}

const struct origin *mailbox_origin(lua_State *L, int mailbox) {
  return &check_handle(L, mailbox)->origin;
}

static int watch(lua_State *L) {
  watch_future(L, 1, check_object(L, 2, OBJECT_FUTURE, "the future"), luaL_checkinteger(L, 3));
  return 0;
}

static int take(lua_State *L) {
  int64_t ticket = mailbox_take(check_mailbox(L, 1));
  if (ticket != 0)
    lua_pushinteger(L, ticket);
  else
    lua_pushnil(L);
  return 1;
}

/* Returns how many are due, once one is or the time is up. */
static int wait(lua_State *L) {
  struct mailbox *mailbox = check_mailbox(L, 1);
  struct interpreter *interpreter = interpreter_of(L);
  struct wait wait = interrupt_wait(interpreter, check_deadline(L, 2));
  check_wait(L, interpreter, mailbox_wait(mailbox, &wait));
  lua_pushinteger(L, (lua_Integer)mailbox_due_count(mailbox));
  return 1;
}

static int descriptor(lua_State *L) {
  int number = mailbox_descriptor(check_mailbox(L, 1));
  if (number < 0) raise_usage(L, "cannot open a descriptor to poll: %s", strerror(errno));
  lua_pushinteger(L, number);
  return 1;
}

static int generation(lua_State *L) {
  lua_pushinteger(L, process_generation());
  return 1;
}

const luaL_Reg mailbox_functions[] = {
    {"mailbox", new_mailbox}, {"generation", generation}, {NULL, NULL}};

const luaL_Reg mailbox_methods[] = {
    {"watch", watch},         {"take", take},          {"wait", wait}, {"descriptor", descriptor},
    {"close", close_mailbox}, {"__gc", close_mailbox}, {NULL, NULL}};

/* A mailbox for the library's Lua code; programs never see one. It keeps each future with a tag,
 * any value but nil, until it is taken. */
#pragma once

#include "binding/arguments.h"

/* `expected` says for how many futures to make room. See core/mailbox.h for `owns_futures`. */
void push_mailbox(lua_State *L, bool owns_futures, size_t expected);

/* Takes positive stack indexes. There must be a future at `future`. Returns its ticket. */
lua_Integer watch_future(lua_State *L, int mailbox, int future, int tag);

/* If the ticket has not been taken, its tag gives way to a function that does nothing. */
void mailbox_mute(lua_State *L, int mailbox, lua_Integer ticket, int tag);

/* Of the tasks that it owns. */
const struct origin *mailbox_origin(lua_State *L, int mailbox);

/* Whether it belongs to the parent of a forked process. */
bool mailbox_is_inherited(lua_State *L, int mailbox);

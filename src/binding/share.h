#pragma once

#include "transfer/transfer.h"

/* Pushes a new share. Returns what transfer_encode does, and if that is false has also pushed what
 * that has. */
bool share_push(lua_State *L, struct encoding *encoding);

/* Pushes a fresh copy of each value of the share at `index`, and returns their number. */
int share_push_copy(lua_State *L, int index);

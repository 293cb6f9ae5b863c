#pragma once

#include "transfer/transfer.h"

/* Pushes a fresh copy of each value of the share at `index`, and returns their number. */
int share_push_copy(lua_State *L, int index);

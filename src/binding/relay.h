#pragma once

#include "binding/arguments.h"

/* future_cancel, which for work outside the process asks there, and waits for the answer. */
bool cancel_anywhere(lua_State *L, struct future *future, bool interrupts);

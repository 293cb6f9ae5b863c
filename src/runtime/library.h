/* Where an engine's standard library differs from the stock one. */
#pragma once

#include "transfer/standard.h"

extern const struct standard_function library_replacements[];

void library_install(lua_State *L);

/* os.exit, which fails the running task. */
int library_exit(lua_State *L);

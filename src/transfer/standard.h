/* Lua's standard library as it was before any program changed it. */
#pragma once

#include <lua.h>

struct standard_function {
  lua_CFunction function;
  char library[12]; /* "_G" for the basic functions */
  char name[20];
};

/* Learns the library from a scratch state, on the first call that has the memory for it.
 * `replacements`, which end with a null function, stand in for standard functions in workers. */
bool standard_prepare(const struct standard_function *replacements);

const struct standard_function *standard_find(lua_CFunction function);
lua_CFunction standard_original(const char *library, const char *name);
bool standard_is_library(const char *name);
bool standard_is_global(const char *name);

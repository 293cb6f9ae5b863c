/* The line of the program that called the library. */
#pragma once

#include "transfer/codec.h"

/* Takes the chunk name of one of the library's Lua files. */
void set_library_directory(const char *source);

/* The nearest caller that is neither C nor one of the library's own Lua files. */
void find_origin(lua_State *L, struct origin *origin);

/* For a mistake in a call: raises a string that starts with the caller's line. The format is that
 * of lua_pushfstring. */
[[noreturn]] void raise_usage(lua_State *L, const char *format, ...);

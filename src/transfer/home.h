/* How a metatable that has been copied finds its original again. Each has an identity, which its
 * copies keep however many states they pass through. */
#pragma once

#include "transfer/codec.h"

/* Of the table at a positive index, which becomes an original if it has none. */
uint64_t home_identity(lua_State *L, const struct codec *codec, int index);

/* For the table on top. With `stands_in`, it serves as the original for the rest of the task. */
void home_note_copy(lua_State *L, struct codec *codec, uint64_t identity, bool stands_in);

/* Returns false, having pushed nothing, if this state has none. */
bool home_push_original(lua_State *L, struct codec *codec, uint64_t identity);

/* Replaces the table on top with its original, if this state has that. */
void home_replace_copy(lua_State *L, struct codec *codec);

/* Whether the data in a copy is still that of its original, as far as a bounded look can tell. */
bool home_is_unchanged(lua_State *L, int copy, int original);

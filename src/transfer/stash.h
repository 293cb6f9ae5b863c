/* A value that was encoded earlier, and that as an item of a slice stands for what it was then.
 * Its bytes are Lua's memory and are copied into the slice's message, so a stash of plain data
 * needs no finalizer on either side. */
#pragma once

#include "transfer/transfer.h"

struct encoder;

/* Of exactly one value. */
void stash_push(lua_State *L, struct codec *codec, struct encoding *encoding);

/* If the value on top is a stash, writes it, pops it, and returns true. */
bool stash_write(struct encoder *encoder);

/* Takes the bytes after TAG_STASH. Pushes their value, and returns their end. */
const char *stash_read(lua_State *L, struct codec *codec, const char *at);

/* The only file that knows Lua 5.4's dump format, which is the same in every 5.4 release. */
#pragma once

#include <stddef.h>

#include "core/buffer.h"

constexpr int BYTECODE_MAX_UPVALUES = 255;

struct bytecode_visitor {
  /* The function, or one nested in it, reads this constant field of its upvalue (counted from 0).
   */
  void (*reads)(void *context, int upvalue, const char *name, size_t size);
  /* It assigns to such a field; or, with a null name, uses the upvalue in a way that could. */
  void (*may_write)(void *context, int upvalue, const char *name, size_t size);
  void *context;
  /* Optional: it assigns to the upvalue itself. */
  void (*assigns)(void *context, int upvalue);
};

/* Both return false for anything that is not a whole dump, and when memory runs out. */
bool bytecode_visit(const char *dump, size_t size, const struct bytecode_visitor *visitor);

/* Appends a chunk that, on each call, returns a new closure of the dumped function with upvalues of
 * its own. That is several times faster than loading the dump again. */
bool bytecode_make_factory(const char *dump, size_t size, struct buffer *chunk);

/* Whether one stripped dump has the other as a nested function. */
bool bytecode_contains(const struct buffer *outer, const struct buffer *inner);

/* The code of a Lua function, dumped and analysed once, and the caches on both sides.
 *
 * Neither a source line nor an address identifies code, so the sender keys it by its dump. The
 * receiver keys it by an id that is never used again. */
#pragma once

#include "transfer/bytecode.h"
#include "transfer/codec.h"

struct code_global {
  const char *name;
  uint8_t upvalue; /* counted from 1 */
  bool is_standard;
  bool is_assigned; /* it is listed a second time if it is also read */
};

enum upvalue_trait {
  UPVALUE_IS_ENV = 1,  /* its name is _ENV */
  UPVALUE_UNNAMED = 2, /* the code is stripped, so only its value can tell */
  UPVALUE_WRITTEN = 4, /* it or one of its fields may be */
  UPVALUE_ASSIGNED = 8
};

struct code {
  struct label label;
  uint64_t id;
  bool sets_metatables;
  int upvalue_count;
  uint8_t traits[BYTECODE_MAX_UPVALUES + 1]; /* indexed from 1 */
  size_t global_count;
  const struct code_global *globals; /* of the upvalues that may be _ENV */
  struct buffer dump;
  struct buffer factory;
  char title[LUA_IDSIZE + 16];
};

/* The code of the Lua function at a positive index, which lasts until the next of these calls or of
 * Lua's allocations. The first returns null for a closure that it does not remember, and the second
 * for code that it has not seen. The third is for that. */
struct code *code_find(lua_State *L, struct codec *codec, int index);
struct code *code_recognize(lua_State *L, struct codec *codec, int index);
struct code *code_analyse(lua_State *L, struct codec *codec, int index);

/* Tells the cache the code of the closure on top. */
void code_remember(lua_State *L, struct codec *codec, struct code *code);

/* Pushes a new closure, whose upvalues the caller sets. `code` is only read on a cache miss. */
void code_push_closure(lua_State *L, struct codec *codec, uint64_t id, const struct code *code);

/* Whether one Lua function's code is nested in another's. */
bool code_contains(lua_State *L, int outer, int inner);

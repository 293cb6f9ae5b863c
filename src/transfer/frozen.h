/* A task's function that is encoded once and decoded once in each state, however often it runs.
 *
 * That is sound when no run can change the copy: it reaches only scalars, strings, what crosses by
 * name and other such functions, and none of them assigns an upvalue or a global. Other code can
 * still change either side's closure, so both sides ask their witnesses before each use. */
#pragma once

#include "transfer/witness.h"

/* Each state has its own. */
struct frozen {
  struct object object;
  uint64_t id; /* the same only for the same message */
  struct label *label;
  struct message message;
  struct witnesses witnesses;
  unsigned epoch;
  bool to_own_pool;
  bool names_anything; /* a global or a module, through which it might load one */
  bool sets_metatables;
};

/* For the task at a positive index; null unless it is sent often and can be frozen. It may leave
 * values on the stack, which keep the result alive; on top is then the table of its witnesses. */
struct frozen *frozen_find(lua_State *L, struct codec *codec, int index, bool to_own_pool);

/* Whether sending the function now would give the same message. The codec's `table` is that of its
 * witnesses. */
bool frozen_is_current(lua_State *L, const struct codec *codec, const struct frozen *frozen,
                       enum codec_table table);

/* That function has come with arguments that might share its upvalues, and probably will again. */
void frozen_forget(lua_State *L, struct codec *codec, int index);

/* Pushes this state's copy of another state's function, or of its own. With `keeps_modules`,
 * it does not matter whether they have been loaded again since it was made. */
void frozen_push(lua_State *L, struct codec *codec, const struct frozen *frozen,
                 bool keeps_modules);

/* The same if it is the one that ran last, and otherwise returns false. Never raises. */
bool frozen_push_last(lua_State *L, const struct codec *codec, const struct frozen *frozen,
                      bool keeps_modules);

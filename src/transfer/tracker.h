/* Noticing that a future's handle has died, without the finalizer that would cost a fifth of a tiny
 * task: the state's allocator sees Lua free the handle's memory. That is after the finalizers of
 * whatever died with it, which is too late for a promise: one of those may wait for its cancelling.
 *
 * The program may replace the allocator at any time, so safety never depends on it. Later handles
 * then get finalizers, and earlier ones keep their futures in the roster until the state closes. */
#pragma once

#include "transfer/handle.h"

/* The size of the blocks that can be handles, or 0 if none is tracked. Set by tracker_prepare. */
extern size_t tracked_block_size;

/* Once in each state. Gives one that has Lua's own allocator a wrapper of that. Returns the
 * allocator if it calls tracker_note_free, as `calls_already` says of the present one, or null. */
lua_Alloc tracker_prepare(lua_State *L, bool calls_already);

/* As handle_new, for a new future that is no promise. */
struct handle *tracker_new_handle(lua_State *L, struct codec *codec);

void tracker_inspect(void *block); /* for tracker_note_free */

/* For an allocator, before it frees a block. */
static inline void tracker_note_free(void *block, size_t size) {
  if (size == tracked_block_size && block) tracker_inspect(block);
}

/* Finalizes the tracked handles of a state that is closing. */
void tracker_close(struct codec *codec);

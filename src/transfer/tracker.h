/* Noticing that a task's handle has died, without the finalizer that would cost a fifth of a tiny
 * task: the state's allocator sees Lua free the handle's memory. That is after the finalizers of
 * whatever died with it, which is too late for a promise: one of those may wait for its cancelling.
 *
 * Lua does not promise that, so nothing relies on it for safety. If the program replaces the
 * allocator, later handles get finalizers, and earlier ones keep their futures until the state
 * closes. A tracker is the list of those futures. Only its state's thread uses it. */
#pragma once

#include <lua.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/buffer.h"

struct tracker {
  struct buffer slots; /* union tracker_slot */
  uint32_t first_free; /* counted from 1 */
  size_t handle_count; /* a closed tracker lasts until the last one is freed */
  size_t future_count; /* the handles that are no receipts */
  void *spare_blocks;  /* of dead handles in a host, each pointing to the next */
  size_t spare_count;
  unsigned generation;
  bool has_reported;
  bool is_closed;
};

union tracker_slot {
  void *object;        /* held, or NULL */
  uintptr_t next_free; /* times two plus one, which no object's address is */
};

/* The size of the blocks that can be handles, or 0 if none is tracked. Set by tracker_prepare. */
extern size_t tracked_block_size;

/* Once in each state. Gives one that has Lua's own allocator a wrapper of that. Returns the
 * allocator if it calls tracker_note_free, as `calls_already` says of the present one, or NULL. */
lua_Alloc tracker_prepare(lua_State *L, bool calls_already);

void tracker_inspect(void *block); /* for tracker_note_free */

/* For an allocator, before it frees a block. */
static inline void tracker_note_free(void *block, size_t size) {
  if (size == tracked_block_size && block) tracker_inspect(block);
}

/* Just before a handle is made, if the allocator is the one that tracker_prepare returned. */
void tracker_offer_block(struct tracker *tracker);

/* Takes an empty slot of `*tracker`, which it makes or replaces as needed. False without memory. */
bool tracker_enter(struct tracker **tracker, uint32_t *slot);
void tracker_leave(struct tracker *tracker, uint32_t slot);

/* For a state that is closing. The first reports the failures that only this state could still have
 * observed, and the second drops every object. Both accept NULL. */
void tracker_report(struct tracker *tracker);
void tracker_close(struct tracker *tracker);

static inline union tracker_slot *tracker_slot(const struct tracker *tracker, uint32_t slot) {
  return (union tracker_slot *)tracker->slots.bytes + slot;
}

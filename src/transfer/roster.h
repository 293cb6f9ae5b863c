/* The objects of a state's handles that have no finalizer (see transfer/tracker.h), so that they
 * can be dropped when the state closes. Only that state's thread uses it. */
#pragma once

#include <stdint.h>

#include "core/buffer.h"

struct roster {
  struct buffer slots; /* union roster_slot */
  uint32_t first_free; /* counted from 1 */
  size_t handle_count; /* a closed roster lasts until the last one is freed */
  size_t future_count; /* the handles that are no receipts */
  unsigned generation;
  bool has_reported;
  bool is_closed;
};

union roster_slot {
  void *object;        /* held, or null */
  uintptr_t next_free; /* times two plus one, which no object's address is */
};

/* Takes an empty slot of `*roster`, which it makes or replaces as needed. False without memory. */
bool roster_enter(struct roster **roster, uint32_t *slot);
void roster_leave(struct roster *roster, uint32_t slot);

/* For a state that is closing. The first reports the failures that only this state could still have
 * observed, and the second drops every object. Both accept null. */
void roster_report(struct roster *roster);
void roster_close(struct roster *roster);

static inline union roster_slot *roster_slot(const struct roster *roster, uint32_t slot) {
  return (union roster_slot *)roster->slots.bytes + slot;
}

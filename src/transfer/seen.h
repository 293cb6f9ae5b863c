/* A map from addresses to numbers: what an encoder has met. Most messages mention a handful of
 * things, so the first few are simply searched in place. Only `count` and `table` need zeroing. */
#pragma once

#include <stddef.h>
#include <stdint.h>

constexpr int SEEN_FEW = 12;

struct seen_entry {
  uintptr_t key;
  uint64_t value;
};

struct seen {
  size_t count;
  struct seen_entry *table;
  size_t mask;
  struct seen_entry few[SEEN_FEW];
};

/* The key's value, which is 0 for a new key; null without memory. Valid until the next call. */
uint64_t *seen_slot(struct seen *seen, uintptr_t key);
void seen_free(struct seen *seen);

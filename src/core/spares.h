/* Blocks of one size that one thread keeps for reuse, the latest first. Zeroed is empty. */
#pragma once

#include <stddef.h>

struct spares {
  void *first; /* each block starts with the address of the next */
  size_t count;
};

static inline void spares_add(struct spares *spares, void *block) {
  *(void **)block = spares->first;
  spares->first = block;
  spares->count++;
}

/* There must be one. */
static inline void *spares_take(struct spares *spares) {
  void *block = spares->first;
  spares->first = *(void **)block;
  spares->count--;
  return block;
}

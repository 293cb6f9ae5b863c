/* An intrusive pairing heap, smallest key first and then smallest order. It never allocates, and
 * removing any node takes amortised O(log n). */
#pragma once

#include <stdint.h>

struct heap_node {
  int64_t key;
  uint64_t order;
  struct heap_node *child;
  struct heap_node *sibling;
  struct heap_node *previous; /* the left sibling, or the parent of a first child */
};

struct heap {
  struct heap_node *first;
  struct heap_node *newest; /* null once it has left */
};

void heap_insert(struct heap *heap, struct heap_node *node);
void heap_remove(struct heap *heap, struct heap_node *node);

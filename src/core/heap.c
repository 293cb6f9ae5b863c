#include "core/heap.h"

#include <stddef.h>

static bool comes_before(const struct heap_node *left, const struct heap_node *right) {
  return left->key != right->key ? left->key < right->key : left->order < right->order;
}

/* Joins two roots, either of which may be missing. */
static struct heap_node *meld(struct heap_node *left, struct heap_node *right) {
  if (!left || !right) return left ? left : right;
  struct heap_node *parent = comes_before(left, right) ? left : right;
  struct heap_node *child = parent == left ? right : left;
  child->sibling = parent->child;
  if (parent->child) parent->child->previous = child;
  child->previous = parent;
  parent->child = child;
  return parent;
}

/* Pairs the siblings from the left, then joins the pairs from the right. */
static struct heap_node *meld_siblings(struct heap_node *node) {
  struct heap_node *pairs = nullptr;
  while (node) {
    struct heap_node *second = node->sibling;
    struct heap_node *rest = second ? second->sibling : nullptr;
    struct heap_node *pair = meld(node, second);
    pair->sibling = pairs;
    pairs = pair;
    node = rest;
  }
  struct heap_node *root = nullptr;
  while (pairs) {
    struct heap_node *rest = pairs->sibling;
    root = meld(root, pairs);
    pairs = rest;
  }
  return root;
}

/* Nodes that come in order form a chain, so that the first leaves with no pairing of the rest. */
void heap_insert(struct heap *heap, struct heap_node *node) {
  node->child = nullptr;
  if (heap->newest && comes_before(heap->newest, node))
    meld(heap->newest, node);
  else
    heap->first = meld(heap->first, node);
  heap->newest = node;
}

void heap_remove(struct heap *heap, struct heap_node *node) {
  if (node == heap->newest) heap->newest = nullptr;
  if (node == heap->first) {
    heap->first = nullptr;
  } else {
    struct heap_node *previous = node->previous;
    *(previous->child == node ? &previous->child : &previous->sibling) = node->sibling;
    if (node->sibling) node->sibling->previous = previous;
  }
  heap->first = meld(heap->first, meld_siblings(node->child));
}

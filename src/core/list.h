/* Intrusive circular lists. A link that is in no list points at itself, so removal is idempotent.
 */
#pragma once

#include <stddef.h>

struct link {
  struct link *next;
  struct link *previous;
};

#define CONTAINER(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))
#define LIST_INITIALIZER(list) {&(list), &(list)}

/* The body may remove the current link, and no other. */
#define LIST_EACH(cursor, list)                                                                    \
  for (struct link * (cursor) = (list)->next, *cursor##_next = (cursor)->next; (cursor) != (list); \
       (cursor) = cursor##_next, cursor##_next = (cursor)->next)

static inline void list_init(struct link *list) {
  list->next = list;
  list->previous = list;
}

static inline bool list_is_empty(const struct link *list) { return list->next == list; }

static inline void list_append(struct link *list, struct link *link) {
  link->next = list;
  link->previous = list->previous;
  list->previous->next = link;
  list->previous = link;
}

static inline void list_prepend(struct link *list, struct link *link) {
  list_append(list->next, link);
}

static inline void list_remove(struct link *link) {
  link->previous->next = link->next;
  link->next->previous = link->previous;
  list_init(link);
}

static inline struct link *list_pop(struct link *list) {
  struct link *first = list->next;
  if (first == list) return nullptr;
  list_remove(first);
  return first;
}

/* Moves all of `source` to the end of `list`. */
static inline void list_splice(struct link *list, struct link *source) {
  if (list_is_empty(source)) return;
  source->next->previous = list->previous;
  source->previous->next = list;
  list->previous->next = source->next;
  list->previous = source->previous;
  list_init(source);
}

/* The unstarted tasks that a future cannot settle without. */
#pragma once

#include "core/task.h"

/* Zeroed is empty. */
struct needs {
  struct buffer tasks; /* pointers, each with a reference; sources before their dependents */
  bool is_incomplete;  /* memory ran out */
  uint64_t stamp;      /* the `last_visit` of every future on the way */
};

/* Under the graph lock. */
void needs_find(struct needs *needs, struct future *future);

/* With no lock held. Has the workers that wait in those tasks' pools look again. */
void needs_announce(const struct needs *needs);
void needs_forget(struct needs *needs);

static inline size_t needs_count(const struct needs *needs) {
  return needs->tasks.size / sizeof(void *);
}

static inline struct task *needs_task(const struct needs *needs, size_t index) {
  return ((struct task **)needs->tasks.bytes)[index];
}

/* What a run of tasks from one submitter has in common. A task keeps all of it through this one
 * reference, so submitters on different threads count on no shared cache line. */
#pragma once

#include "core/memory.h"
#include "core/object.h"
#include "core/platform.h"

/* The head of an object that can name a task. */
struct label {
  struct object object;
  const char *text;
};

struct task_options {
  struct object object;
  int64_t priority;
  int64_t expires; /* both NEVER when not set */
  int64_t time_limit;
  const char *name; /* null, or `text` */
  char text[];
};

static inline bool options_need_timer(const struct task_options *options) {
  return options && (options->expires != NEVER || options->time_limit != NEVER);
}

/* All but the pool are optional. Only the driver reads the last four. */
struct heading {
  struct pool *pool;
  struct label *label;
  struct task_options *options;
  void *context;
  void *search_path;
  void *function;  /* the task's, unless its payload starts with that */
  uint64_t sender; /* who encoded the payload */
};

struct envelope {
  struct object object;
  char gap[CACHE_LINE]; /* workers read the heading while the submitter counts */
  struct heading heading;
};

/* Takes a reference to each object of the heading. Returns null without memory. */
struct envelope *envelope_new(const struct heading *heading);

/* A label that is nothing but its text, or null. */
struct label *label_new(const char *text);

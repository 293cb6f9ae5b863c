/* Futures made of other futures: all, any, race, and a deadline. */
#pragma once

#include "core/future.h"
#include "core/timer.h"

enum gather_kind { GATHER_ALL, GATHER_ANY, GATHER_RACE };

/* What only the owner of the message format knows. */
struct gather_codec {
  /* The failure that a result of `nil, message` stands for, or null for any other result. */
  struct failure *(*soft_failure)(struct future *source, int64_t index);
  bool (*list_first_results)(struct message *list, const struct edge *edges, size_t count);
};

struct gather {
  struct future future;
  enum gather_kind kind;
  const struct gather_codec *codec;
  bool owns_sources; /* tasks that nobody else can see, and that are cancelled with it */
  size_t count;
  atomic_size_t remaining;
  int64_t time_limit; /* NEVER for none */
  struct timer timer;
  struct edge edges[];
};

/* The caller fills in each edge's source, and keeps them alive until gather_start returns. */
struct gather *gather_new(enum gather_kind kind, size_t count, const struct gather_codec *codec,
                          struct spares *spares);

/* With a time limit, call timer_prepare first. */
void gather_start(struct gather *gather);

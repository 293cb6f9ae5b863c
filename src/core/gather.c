#include "core/gather.h"

#include <stdio.h>

#include "core/blocks.h"
#include "core/graph.h"

static void settle_as(struct gather *gather, struct future *source) {
  if (!future_claim(&gather->future)) return;
  future_settle(&gather->future, future_adopt(&gather->future, source));
}

static void fail(struct gather *gather, struct failure *failure) {
  future_set_failure(&gather->future, FUTURE_FAILED, failure);
  future_settle(&gather->future, FUTURE_FAILED);
}

/* The claim keeps the edges, and so their sources, until the list holds them. */
static void settle_with_list(struct gather *gather) {
  if (!future_claim(&gather->future)) return;
  if (gather->codec->list_first_results(&gather->future.result, gather->edges, gather->count)) {
    future_settle(&gather->future, FUTURE_DONE);
  } else {
    fail(gather, failure_out_of_memory());
  }
}

static void add_to_all(struct gather *gather, struct future *source, int64_t index) {
  if (future_status(source) != FUTURE_DONE) {
    settle_as(gather, source);
    return;
  }
  struct failure *failure = gather->codec->soft_failure(source, index);
  if (!failure) {
    if (atomic_fetch_sub(&gather->remaining, 1) == 1) settle_with_list(gather);
  } else if (future_claim(&gather->future)) {
    fail(gather, failure);
  } else {
    object_release(failure);
  }
}

static void source_settled(struct future *future, struct future *source, const struct edge *edge) {
  struct gather *gather = (struct gather *)future;
  if (gather->kind == GATHER_ALL) {
    add_to_all(gather, source, edge - gather->edges + 1);
  } else if (gather->kind == GATHER_RACE || future_status(source) == FUTURE_DONE ||
             atomic_fetch_sub(&gather->remaining, 1) == 1) {
    settle_as(gather, source);
  }
}

static void settled(struct future *future) {
  struct gather *gather = (struct gather *)future;
  if (gather->time_limit != NEVER) timer_disarm(&gather->timer);
}

static bool has_started(const struct gather *gather) {
  bool found = false;
  graph_lock();
  for (size_t i = 0; i < graph_edge_count(&gather->future); i++) {
    found |= future_status(gather->edges[i].source) != FUTURE_PENDING;
  }
  graph_unlock();
  return found;
}

static bool cancel(struct future *future, bool interrupts) {
  struct gather *gather = (struct gather *)future;
  if ((gather->owns_sources && !interrupts && has_started(gather)) || !future_claim(future))
    return false;
  bool stops_all = true;
  for (size_t i = 0; gather->owns_sources && i < gather->count; i++) {
    stops_all &= future_cancel(gather->edges[i].source, interrupts);
  }
  struct failure_facts facts = {.kind = FAILURE_CANCELLED,
                                .fields = {cancellation_message(interrupts)}};
  future_set_failure(future, FUTURE_CANCELLED, future_failure(future, facts));
  future_settle(future, FUTURE_CANCELLED);
  return stops_all || interrupts;
}

#define GATHER_TYPE(needs_all)                                   \
  {.object = {.kind = OBJECT_FUTURE, .destroy = future_destroy}, \
   .source_settled = source_settled,                             \
   .settled = settled,                                           \
   .cancel = cancel,                                             \
   .needs_every_source = (needs_all)}

struct gather *gather_new(enum gather_kind kind, size_t count, const struct gather_codec *codec,
                          struct spares *spares) {
  static const struct future_type types[] = {GATHER_TYPE(false), GATHER_TYPE(true)};
  size_t size = sizeof(struct gather) + count * sizeof(struct edge);
  struct gather *gather = future_new(&types[kind == GATHER_ALL], size, spares);
  if (!gather) return nullptr;
  gather->kind = kind;
  gather->codec = codec;
  gather->count = count;
  gather->remaining = count;
  gather->time_limit = NEVER;
  return gather;
}

static void time_out(void *owner) {
  struct gather *gather = owner;
  char message[64];
  snprintf(message, sizeof message, "not settled within %g s", (double)gather->time_limit / SECOND);
  future_abort(&gather->future, FUTURE_FAILED, FAILURE_TIMEOUT, message);
}

void gather_start(struct gather *gather) {
  /* A failure that comes after a deadline reaches nobody, so that source stays unobserved. */
  for (size_t i = 0; i < gather->count && gather->time_limit == NEVER; i++) {
    atomic_store(&gather->edges[i].source->observed, true);
  }
  if (gather->count == 0) settle_with_list(gather);
  graph_attach(&gather->future, gather->edges, gather->count);
  if (gather->time_limit == NEVER || future_is_settled(&gather->future)) return;
  timer_arm(&gather->timer, gather, time_after(platform_stamp(), gather->time_limit), time_out,
            true);
  if (future_status(&gather->future) != FUTURE_PENDING) timer_disarm(&gather->timer);
}

/* A result that arrives later.
 *
 *   PENDING <-> RUNNING -> FOLLOWING      any of them -> CLAIMED -> DONE, FAILED or CANCELLED
 *
 * Whoever wins the claim owns the outcome: it fills it in, publishes it, and then, with no lock
 * held, notifies those that wait for it (see core/graph.h). */
#pragma once

#include "core/failure.h"
#include "core/latch.h"
#include "core/spares.h"
#include "core/wait.h"

enum future_status {
  FUTURE_PENDING,
  FUTURE_RUNNING,
  FUTURE_FOLLOWING, /* a stage that has run, and returned another future */
  FUTURE_CLAIMED,
  FUTURE_DONE,
  FUTURE_FAILED,
  FUTURE_CANCELLED
};

constexpr unsigned FUTURE_STATUS_MASK = 7;
constexpr unsigned FUTURE_WATCHED = 8;   /* it may have sleepers or dependents */
constexpr unsigned FUTURE_ATTACHED = 16; /* it keeps its edges' sources until this is cleared */
constexpr unsigned FUTURE_LINKS = FUTURE_WATCHED | FUTURE_ATTACHED;
#define STATUS_BIT(status) (1U << (status))

constexpr int ORIGIN_FILE_SIZE = 60;

struct origin {
  int line; /* 0 if unknown */
  char file[ORIGIN_FILE_SIZE];
};

/* Owned by the dependent, which it keeps while it is among its source's `dependents`. */
struct edge {
  struct link link;
  struct future *source;
  struct future *dependent;
};

struct future_type {
  struct object_type object;
  void (*source_settled)(struct future *future, struct future *source, const struct edge *edge);
  void (*settled)(struct future *future); /* optional, for a future that has edges */
  bool (*cancel)(struct future *future, bool interrupts); /* optional */
  bool needs_every_source; /* so a worker that waits for it may run them */
  bool has_one_edge;       /* which is detached as its source is announced */
};

/* The first two cache lines are all that passes between a worker and whoever gets the result. */
struct future {
  struct object object;
  atomic_uint state;
  atomic_bool observed;
  bool reports_at_once : 1; /* these two are fixed before another thread sees it */
  bool is_oversized : 1;
  uint16_t serial; /* among those that its thread made; only a hint */
  struct failure *failure;
  struct future *donor;        /* where the result is, if not here */
  _Atomic(struct pool *) pool; /* kept; null for promises and combinations */
  const void *successor;       /* a task that ran soon after; only prefetched, as it may be gone */
  struct message result;

  void *context; /* null, or an object that only the driver reads */

  struct latch latch; /* for the next two */
  struct link sleepers;
  struct link dependents;
  struct edge *edges; /* these two are fixed while it is ATTACHED */
  size_t edge_count;

  /* Under the graph lock. */
  struct future *awaited; /* what its task's thread is blocked on */
  uint64_t last_visit;

  struct link unobserved; /* see core/report.c */

  struct origin origin;
};

void future_init(struct future *future, const struct future_type *type); /* for zeroed memory */
struct future *promise_new(struct spares *spares);                       /* see core/blocks.h */
bool future_is_promise(const struct future *future);

/* Every future type's destructor calls one of these. The first leaves the pool and the context. */
void future_clear(struct future *future);
void future_destroy(void *object);

/* Acquire: whoever sees a final status sees the outcome. */
static inline enum future_status future_status(const struct future *future) {
  return atomic_load_explicit(&future->state, memory_order_acquire) & FUTURE_STATUS_MASK;
}

static inline bool future_is_settled(const struct future *future) {
  return future_status(future) > FUTURE_CLAIMED;
}

static inline const struct future_type *future_type(const struct future *future) {
  return (const struct future_type *)future->object.type;
}

static inline const struct message *future_result(const struct future *future) {
  return future->donor ? &future->donor->result : &future->result;
}

/* Moves to `next` if the status is among the STATUS_BITs. `was` may be null. */
bool future_advance(struct future *future, unsigned from, enum future_status next,
                    enum future_status *was);
bool future_claim(struct future *future);

/* Waits out a claim, which lasts an instant, and returns the status after it. Hold no lock. */
enum future_status future_await_claimant(const struct future *future);

/* For the claimant. The first takes the failure; the second returns the status to publish. */
void future_set_failure(struct future *future, enum future_status status, struct failure *failure);
enum future_status future_adopt(struct future *future, struct future *source);

/* Safe under any lock. Returns whether future_notify must follow. */
bool future_publish(struct future *future, enum future_status status);
void future_notify(struct future *future);
void future_settle(struct future *future, enum future_status status);

/* A failure with the future's pool and origin filled in. */
struct failure *future_failure(const struct future *future, struct failure_facts facts);

/* These two claim and settle a future that is not a task. The first takes the values, also if it
 * comes too late. */
bool future_resolve(struct future *future, struct message *values);
bool future_abort(struct future *future, enum future_status status, enum failure_kind kind,
                  const char *message);

/* What `cancel` and `interrupt` do. */
bool future_cancel(struct future *future, bool interrupts);
const char *cancellation_message(bool interrupts);

enum wait_result future_wait(struct future *future, const struct wait *wait);

#include "core/future.h"

#include <sched.h>

#include "core/blocks.h"
#include "core/courtesy.h"
#include "core/graph.h"
#include "core/lookout.h"
#include "core/pool.h"
#include "core/report.h"

/* Each look at a future takes its cache line from the worker. A thread that has made later ones is
 * collecting a run of results, and does better to let the worker get ahead. */
constexpr int64_t TINY_TASK = MICROSECOND / 10;
constexpr int MOST_LEAD = 32;
static thread_local uint16_t futures_made;

void future_init(struct future *future, const struct future_type *type) {
  object_init(future, &type->object);
  future->serial = ++futures_made;
  list_init(&future->sleepers);
  list_init(&future->dependents);
  list_init(&future->unobserved);
}

void future_clear(struct future *future) {
  if (future_status(future) == FUTURE_FAILED) report_if_unobserved(future);
  message_release(&future->result);
  object_release(future->failure);
  object_release(future->donor);
}

void future_destroy(void *object) {
  struct future *future = object;
  future_clear(future);
  object_release(future->pool);
  object_release(future->context);
}

static void abandon_promise(void *promise) {
  future_abort(promise, FUTURE_CANCELLED, FAILURE_CANCELLED,
               "the promise was dropped before anyone settled it");
}

static const struct future_type promise_type = {
    .object = {.kind = OBJECT_FUTURE, .abandon = abandon_promise, .destroy = future_destroy}};

struct future *promise_new(struct spares *spares) {
  return future_new(&promise_type, sizeof(struct future), spares);
}

bool future_is_promise(const struct future *future) { return future_type(future) == &promise_type; }

bool future_advance(struct future *future, unsigned from, enum future_status next,
                    enum future_status *was) {
  unsigned state = atomic_load(&future->state);
  do {
    if (was) *was = state & FUTURE_STATUS_MASK;
    if (!(STATUS_BIT(state & FUTURE_STATUS_MASK) & from)) return false;
  } while (!atomic_compare_exchange_weak(&future->state, &state, (state & FUTURE_LINKS) | next));
  return true;
}

bool future_claim(struct future *future) {
  return future_advance(future, STATUS_BIT(FUTURE_PENDING), FUTURE_CLAIMED, nullptr);
}

enum future_status future_await_claimant(const struct future *future) {
  enum future_status status;
  while ((status = future_status(future)) == FUTURE_CLAIMED) sched_yield();
  return status;
}

[[gnu::noinline]] void future_set_failure(struct future *future, enum future_status status,
                                          struct failure *failure) {
  future->failure = failure;
  if (status == FUTURE_FAILED) report_track(future);
}

enum future_status future_adopt(struct future *future, struct future *source) {
  enum future_status status = future_status(source);
  if (status == FUTURE_DONE && message_owns_nothing(future_result(source))) {
    future->result = *future_result(source);
  } else if (status == FUTURE_DONE) {
    future->donor = object_retain(source->donor ? source->donor : source);
  } else {
    atomic_store(&source->observed, true);
    future_set_failure(future, status, object_retain(source->failure));
  }
  return status;
}

/* One atomic step both releases the outcome and reads the links. Whoever sets one of those bits
 * reads the status in the same step, so at least one of the two sees the other. */
bool future_publish(struct future *future, enum future_status status) {
  unsigned was = atomic_fetch_xor(&future->state, (unsigned)FUTURE_CLAIMED ^ status);
  return (was & FUTURE_LINKS) || (status == FUTURE_FAILED && future->reports_at_once);
}

[[gnu::noinline]] void future_notify(struct future *future) {
  if (future->reports_at_once && future_status(future) == FUTURE_FAILED) {
    report_if_unobserved(future);
  }
  if (future_type(future)->settled) future_type(future)->settled(future);
  graph_detach(future);
  graph_announce(future);
}

void future_settle(struct future *future, enum future_status status) {
  if (future_publish(future, status)) future_notify(future);
}

struct failure *future_failure(const struct future *future, struct failure_facts facts) {
  struct pool *pool = future->pool;
  if (future->origin.line > 0) {
    facts.fields[FIELD_ORIGIN] = future->origin.file;
    facts.origin_line = future->origin.line;
  }
  if (pool) facts.fields[FIELD_POOL] = pool->name;
  struct failure *failure = failure_new(&facts);
  if (!failure_is_shared(failure)) failure->pool = object_retain(pool);
  return failure;
}

bool future_resolve(struct future *future, struct message *values) {
  if (!future_claim(future)) {
    message_clear(values);
    return false;
  }
  future->result = *values;
  future_settle(future, FUTURE_DONE);
  return true;
}

bool future_abort(struct future *future, enum future_status status, enum failure_kind kind,
                  const char *message) {
  if (!future_claim(future)) return false;
  struct failure_facts facts = {.kind = kind, .fields = {message}};
  future_set_failure(future, status, future_failure(future, facts));
  future_settle(future, status);
  return true;
}

const char *cancellation_message(bool interrupts) {
  return interrupts ? "interrupted" : "cancelled";
}

bool future_cancel(struct future *future, bool interrupts) {
  if (future_type(future)->cancel) return future_type(future)->cancel(future, interrupts);
  return future_abort(future, FUTURE_CANCELLED, FAILURE_CANCELLED,
                      cancellation_message(interrupts));
}

struct spin {
  const struct future *future;
  struct looks looks;
};

static bool has_settled(void *context, int64_t elapsed) {
  struct spin *spin = context;
  return is_time_to_look(&spin->looks, elapsed) && future_is_settled(spin->future);
}

/* The short wait that comes before a sleep. Returns whether the future has settled. */
static bool spin_for(struct future *future, int64_t deadline) {
  struct pool *pool = future->pool;
  if (pool) pool_hurry(pool);
  uint16_t later = (uint16_t)(futures_made - future->serial);
  int64_t interval = (later < MOST_LEAD ? later : MOST_LEAD) * TINY_TASK;
  struct spin spin = {future, {.interval = interval}};
  if (!courtesy_give_way(deadline) && wait_spin(deadline, has_settled, &spin)) return true;
  if (pool && future_status(future) == FUTURE_PENDING) pool_demand_result(pool);
  lookouts_wake_if_needed(deadline);
  return false;
}

enum wait_result future_wait(struct future *future, const struct wait *wait) {
  if (spin_for(future, wait->deadline)) return WAIT_READY;
  enum wait_result result = WAIT_READY;
  struct sleeper sleeper;
  while (result == WAIT_READY && graph_enlist(future, &sleeper)) {
    result = wait_sleep(wait);
    graph_delist(future, &sleeper);
  }
  return result == WAIT_TIMEOUT && future_is_settled(future) ? WAIT_READY : result;
}

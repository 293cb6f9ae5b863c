#include "core/relay.h"

#include "core/blocks.h"

static atomic_long pending;

bool relay_is_any_pending() { return pending > 0; }

static void settled(struct future *) { pending--; }

static void abandon(void *relay) {
  future_abort(relay, FUTURE_CANCELLED, FAILURE_CANCELLED, "its pool ended before its result came");
}

static void destroy(void *relay) {
  object_drop(((struct relay *)relay)->canceller);
  future_destroy(relay);
}

static const struct future_type relay_type = {.object = {OBJECT_FUTURE, abandon, destroy},
                                              .settled = settled};

struct relay *relay_new(struct parcel *canceller, int64_t ticket) {
  struct relay *relay = future_new(&relay_type, sizeof *relay, nullptr);
  if (!relay) return nullptr;
  relay->canceller = object_hold(canceller);
  relay->ticket = ticket;
  atomic_init(&relay->future.state, FUTURE_WATCHED); /* so that `settled` is called */
  pending++;
  return relay;
}

struct relay *relay_of(struct future *future) {
  return future_type(future) == &relay_type ? (struct relay *)future : nullptr;
}

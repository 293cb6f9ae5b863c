/* The future of work that happens outside the process. It is settled by hand, as a promise is. */
#pragma once

#include "core/future.h"

struct relay {
  struct future future;
  struct parcel *canceller; /* held; asks the other side, for the binding */
  int64_t ticket;
};

struct relay *relay_new(struct parcel *canceller, int64_t ticket);

/* Null if the future is no relay. */
struct relay *relay_of(struct future *future);

/* Whether someone may be waiting for a result from outside. */
bool relay_is_any_pending();

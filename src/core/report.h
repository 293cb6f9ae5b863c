/* Failures that nobody looked at, and the service thread that hands them to a pool's hooks.
 * That thread exists only while it has work, and no worker ever waits for it. */
#pragma once

#include "core/future.h"

struct host;

struct service {
  struct latch lock; /* innermost */
  struct link notices;
  size_t backlog;
  bool running;
  bool announces_end;
  bool closed; /* its hooks are gone, so the log gets everything */
  struct waiter waiter;
};

/* Remembers a failed future, so that it is reported at exit even if it is never freed. */
void report_track(struct future *future);
void report_if_unobserved(struct future *future);

/* Reports what is tracked for the host's pools, and for no pool if `with_poolless`. */
void report_all_unobserved(const struct host *host, bool with_poolless);

/* Borrows the failure. `pool` may be null. */
void report_failure(struct pool *pool, struct failure *failure);

/* How many failures this process has reported. */
uint64_t report_count();

/* Takes the message, and has the pool's `on_alert` called with it. */
void report_alert(struct pool *pool, struct message *alert);

/* Takes a tidying pool to its end, after its last reports and `on_terminated`. */
void report_end(struct pool *pool);

void service_init(struct service *service);
void report_reset_after_fork();

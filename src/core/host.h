/* A Lua state that the program made, as the owner of pools; and the process's list of pools. */
#pragma once

#include "core/pool.h"

struct host {
  struct object object;
  atomic_int threads;
  _Atomic int64_t interrupted_at; /* of a Ctrl-C that the program has not got over, or 0 */
  atomic_bool closed;             /* set under the registry's lock */

  /* The library's own pools, which watch the program's, have a host that closes after it. */
  struct host *backstage; /* kept */
  struct host *front;     /* of a backstage host; kept */

  size_t remembered; /* under the registry's lock; see host_remember_pools */
  bool remembers;
};

struct host *host_open();

/* Finishes or stops the host's pools, waits for their threads, and reports what nobody observed. */
void host_finish(struct host *host);

/* The same, and releases the host. */
void host_close(struct host *host);

/* How often this process has been forked from the one that loaded the library. Objects of an
 * earlier generation have no threads behind them, and their locks may be held for good. */
unsigned process_generation();

/* Names the pool and lists it. `name` may be null. Returns, with a reference, the pool to use:
 * this one, the common pool that another thread made first, or null if the host has closed. */
struct pool *host_add_pool(struct pool *pool, const char *name);
void host_forget_pool(struct pool *pool);

/* The host's running common pool, with a reference, or null. */
struct pool *host_common_pool(const struct host *host);

/* Walks the process's pools, oldest first, with no lock held between calls. It takes over the
 * reference to `previous` (null to begin) and returns one to the next pool. */
struct pool *host_next_pool(struct pool *previous);

/* Made on first use; null without memory or once the host has closed. */
struct host *host_backstage(struct host *host);

/* From now on, keeps the memory of the host's pools until it closes, for a report at the end. */
void host_remember_pools(struct host *host);

/* For host_close. Returns whether no other host is open. */
bool host_mark_closed(struct host *host);

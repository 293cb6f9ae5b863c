/* Who waits for which future: threads that sleep on it, and futures that depend on it.
 *
 * Each future's latch guards its own two lists, so unrelated futures share no lock. The one graph
 * lock is only for those who follow edges that are not theirs; no source is let go while it is
 * held. A future that nobody waits for touches neither. */
#pragma once

#include "core/future.h"

void graph_lock();
void graph_unlock();
void graph_reset_after_fork();

/* Under the graph lock: how many of `future->edges` can be followed. */
size_t graph_edge_count(const struct future *future);

/* Makes `future` depend on each edge's source, which the caller keeps alive meanwhile. Those
 * already settled are announced at once. */
void graph_attach(struct future *future, struct edge *edges, size_t count);

/* A source that has settled may still be announced afterwards. */
void graph_detach(struct future *future);

/* For a future that has settled: wakes its sleepers, and tells its dependents. */
void graph_announce(struct future *future);

/* Returns false, and does not enlist, if the future has settled. */
bool graph_enlist(struct future *future, struct sleeper *sleeper);
void graph_delist(struct future *future, struct sleeper *sleeper);

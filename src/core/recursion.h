/* Helping a stolen fork along. A task need not join its forks, so those of a running one are not
 * known to be needed, and one that never ends would hold its helper for good. They count as its
 * *parts* only in divide and conquer: they call the same function, which has been seen to join its
 * own forks, and they carry nothing through which they could wait for the helper. */
#pragma once

#include "core/worker.h"

/* The worker's innermost task is waiting for this one. */
void recursion_note_join(const struct worker *worker, const struct task *task);

/* The oldest part of `whole`, with its list reference, or NULL. Sets `*expects_parts` if it is a
 * fork that another worker of the pool is getting on with. */
struct task *recursion_take_part(struct worker *helper, const struct task *whole,
                                 bool *expects_parts);

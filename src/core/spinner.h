/* The one idle worker of a pool that polls for tasks instead of sleeping.
 *
 * Every look at the inbox takes its cache line from the submitter, so the spinner lets a run of
 * tasks gather first, unless someone is waiting. It gives the next run longer if tasks were still
 * arriving towards the end of that time. If not, the submitter may be waiting in a way that the
 * pool cannot see, such as on a channel. */
#pragma once

#include "core/pool.h"

/* What a worker keeps from one spin to the next. Zeroed is a valid start. */
struct gathering {
  int doublings;  /* of the shortest time */
  bool grows_run; /* the spin began with tasks in the queue */
  size_t room;    /* in the queue, when it began */
  int back_off;   /* these two count short runs */
  int runs_to_skip;
};

/* Under the pool's lock, for a worker that has just run a task: whether it should spin though some
 * are queued. If it is quicker than the submitter, it would otherwise follow one task behind. */
bool spinner_should_grow_run(struct pool *pool, struct gathering *gathering);

/* Under the pool's lock, as are the two after it. */
void spinner_appoint(struct pool *pool, struct worker *worker, struct gathering *gathering);
void spinner_note_taken(struct pool *pool, size_t count); /* from the inbox into the queue */
void spinner_hurry_if_needed(struct pool *pool);

/* With no lock held. Returns whether there may be work. */
bool spinner_spin(struct pool *pool, struct gathering *gathering, int64_t deadline);

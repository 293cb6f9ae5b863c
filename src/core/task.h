/* A future with work behind it. Plain tasks, stages, timers and forks are all this one type.
 *
 * Whoever moves it from PENDING to RUNNING runs it. Whoever claims it first, that runner or someone
 * who stops it, counts it and settles it. A list that a task is in keeps a reference to it. */
#pragma once

#include "core/envelope.h"
#include "core/future.h"
#include "core/stats.h"
#include "core/timer.h"

struct worker;
struct pool_driver;

enum task_place : uint8_t { PLACE_NONE, PLACE_QUEUE, PLACE_MAIL, PLACE_DEQUE, PLACE_DEFERRED };
enum task_stage : uint8_t { STAGE_NONE, STAGE_THEN, STAGE_CATCH, STAGE_FINALLY };
enum task_schedule : uint8_t {
  SCHEDULE_NONE,
  SCHEDULE_ONCE,
  SCHEDULE_FIXED_RATE,
  SCHEDULE_FIXED_DELAY
};

/* A plain run touches the future's first two cache lines and the two from `payload` on. */
struct task {
  struct future future; /* its pool and context are kept by the envelope, or by `hops` */

  struct future *input;  /* the source of a stage that is ready */
  uint64_t order;        /* guarded as `link` is */
  struct hop *hops;      /* the pools that it was forwarded to */
  struct future *joined; /* under the graph lock: what it waits for, whatever runs in that wait */

  /* Set before the task is offered. */
  struct message payload;
  struct envelope *envelope;
  int64_t queued_at;
  enum task_stage stage;
  enum task_schedule schedule;
  bool takes_slot;
  bool pinned;     /* only the worker that it is mailed to may run it */
  bool unattended; /* nobody has its future */
  bool uses_timer;

  /* Under its pool's lock, or before it is queued its inbox's; a fork's, under its latch. */
  bool accepted;
  bool counted; /* it is in `submitted`, and not yet in an ending */
  struct link link;
  _Atomic enum task_place place;

  /* Written by the runner before it starts the task. */
  atomic_bool stop;      /* raised by whoever stops it, lowered by the runner when it reacts */
  struct worker *worker; /* null on any other thread */
  _Atomic int64_t started_at;

  /* Few tasks need these, so each is only set when it is put to use. */
  struct edge edge;
  struct worker *deque_owner;
  struct waiter *waiter; /* of a runner that is no worker */
  struct heap_node rank;
  struct timer timer; /* this and the rest, once `uses_timer` */
  _Atomic int64_t due_at;
  int64_t period;
  _Atomic int64_t extension; /* of its time limit */
};

struct outcome {
  struct message result;
  struct failure *failure;
  struct future *followed; /* kept; the task settles as this one does */
};

/* What task_abort may stop. */
constexpr unsigned REACH_UNSTARTED = STATUS_BIT(FUTURE_PENDING);
constexpr unsigned REACH_STARTED = STATUS_BIT(FUTURE_RUNNING);
constexpr unsigned REACH_ANY = REACH_UNSTARTED | REACH_STARTED | STATUS_BIT(FUTURE_FOLLOWING);

/* Takes a hold on the envelope. These three return null without memory. */
struct task *task_new(struct envelope *envelope);

/* The same in a spare block, and with a hold that the caller gives up if it succeeds. */
struct task *task_new_from(struct spares *spares, struct envelope *envelope);

/* A pending task for the same call in the same pool, as yet without a payload. */
struct task *task_new_like(const struct task *task, struct spares *spares);

/* For the only owner of a task that is done: makes it a spare, and returns its hold on the
 * envelope. */
struct envelope *task_dissolve(struct task *task, struct spares *spares);

static inline const struct heading *task_heading(const struct task *task) {
  return &task->envelope->heading;
}

/* Null if the future is not a task. */
struct task *task_of(struct future *future);
const char *task_name(const struct task *task);

/* Null if it has none. */
static inline const struct task_options *task_options(const struct task *task) {
  return task_heading(task)->options;
}

static inline int64_t task_priority(const struct task *task) {
  return task_options(task) ? task_options(task)->priority : 0;
}

static inline bool task_is_series(const struct task *task) {
  return task->schedule > SCHEDULE_ONCE;
}

/* Starts fetching what a plain run touches. The task may be gone. */
static inline void task_prefetch(const void *task) {
  platform_prefetch(task);
  platform_prefetch((const char *)task + offsetof(struct task, future.result));
  platform_prefetch((const char *)task + offsetof(struct task, payload));
  platform_prefetch((const char *)task + offsetof(struct task, envelope));
}

void task_use_timer(struct task *task);

/* Stamps the start of its wait, and of its time to expire. */
void task_begin_waiting(struct task *task);

/* For the runner: the time limit, if there is one, counts from now. If it has run out already, the
 * task is stopped instead. */
void task_renew_limit(struct task *task);

/* Moves a task that no pool has accepted. Returns false without memory. */
bool task_redirect(struct task *task, struct pool *pool);
bool task_was_forwarded_by(const struct task *task, const struct pool *pool);

/* Frees what only a run needs. For the runner, or for whoever claimed an unstarted task. */
void task_release_inputs(struct task *task);

/* A failure with the task's name, pool and origin, and a copy of `encoded`, which may be null. */
struct failure *task_failure(const struct task *task, struct failure_facts facts,
                             const struct message *encoded);

/* A run has these steps: start, perform, conclude, publish unless it has gone elsewhere, finish. */
struct ending {
  struct task *task;
  int64_t time;
  struct future *followed;
  enum future_status status; /* to publish; FUTURE_CLAIMED for none */
  bool needs_notice;
};

bool task_start(struct task *task, struct worker *worker, int64_t now);
void task_perform(struct task *task, const struct pool_driver *driver, void *where,
                  struct ending *ending);
void task_publish(struct ending *ending);
void task_finish(const struct ending *ending);

/* Called, while it is set, for each run that has ended and each task that will never start, before
 * anyone else hears. `status` is a final one, and `ended_at` is 0 for a task that did not start. */
typedef void task_tracer(const struct task *task, enum future_status status, int64_t ended_at);
extern task_tracer *_Atomic current_tracer;

/* All those steps, for a started task that the calling thread runs inside something else. */
void task_run_nested(struct task *task, const struct pool_driver *driver, void *where);

struct abort_order {
  unsigned reach;
  enum future_status status;
  enum failure_kind kind;
  const char *message;
  const struct failure *cause; /* stands in for the kind and the message */
  struct task *heir; /* optional, from task_new_like: gets the work of an unstarted task */
  bool lets_run_end; /* a run in progress goes on undisturbed */
};

/* Settles the task from outside, and stops it if it is running. Call it with no lock held. */
bool task_abort(struct task *task, struct abort_order order);

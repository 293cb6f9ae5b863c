#include "core/task.h"

#include "core/blocks.h"
#include "core/memory.h"
#include "core/pool.h"
#include "core/schedule.h"
#include "core/stage.h"
#include "core/worker.h"

/* Every pool stays alive with the task, so a thread that read `future.pool` can always use it. */
struct hop {
  struct pool *pool;
  struct hop *previous;
};

void task_release_inputs(struct task *task) {
  /* A light payload is cheaper to free on the thread that made it, with the task. */
  if (task->payload.is_heavy) message_clear(&task->payload);
  if (task->stage == STAGE_NONE || task->stage == STAGE_FINALLY) return;
  object_release(task->input);
  task->input = nullptr;
}

static void clear(struct task *task) {
  message_release(&task->payload);
  future_clear(&task->future);
  object_release(task->input);
  for (struct hop *hop; (hop = task->hops); memory_free(hop)) {
    task->hops = hop->previous;
    object_release(hop->pool);
  }
}

static void destroy(void *task) {
  clear(task);
  object_drop(((struct task *)task)->envelope);
}

struct envelope *task_dissolve(struct task *task, struct spares *spares) {
  struct envelope *envelope = task->envelope;
  clear(task);
  block_give(spares, task);
  return envelope;
}

static bool cancel(struct future *future, bool interrupts);

static const struct future_type task_type = {.object = {.kind = OBJECT_FUTURE, .destroy = destroy},
                                             .source_settled = stage_source_settled,
                                             .cancel = cancel,
                                             .needs_every_source = true,
                                             .has_one_edge = true};

void task_use_timer(struct task *task) {
  task->uses_timer = true;
  task->timer.action = nullptr;
  atomic_init(&task->due_at, 0);
  atomic_init(&task->extension, 0);
}

/* Zeroing one line compiles to a few stores, where the whole would take a slow string one. */
static inline struct task *init(struct task *task, struct envelope *envelope) {
#pragma GCC unroll 8
  for (size_t at = 0; at < offsetof(struct task, edge); at += CACHE_LINE)
    memset((char *)task + at, 0, CACHE_LINE);
  future_init(&task->future, &task_type);
  task->envelope = envelope;
  atomic_init(&task->future.pool, envelope->heading.pool);
  task->future.context = envelope->heading.context;
  list_init(&task->link);
  task->takes_slot = true;
  if (options_need_timer(task_options(task))) task_use_timer(task);
  return task;
}

[[gnu::noinline]] struct task *task_new(struct envelope *envelope) {
  struct task *task = memory_allocate(sizeof *task);
  return task ? init(task, object_hold(envelope)) : nullptr;
}

struct task *task_new_from(struct spares *spares, struct envelope *envelope) {
  struct task *task = block_take(spares);
  return task ? init(task, envelope) : nullptr;
}

struct task *task_new_like(const struct task *task, struct spares *spares) {
  struct heading heading = *task_heading(task);
  heading.pool = task->future.pool;
  struct envelope *envelope = task->hops ? envelope_new(&heading) : object_hold(task->envelope);
  if (envelope && task->hops) object_hold_first(envelope);
  struct task *copy = envelope ? task_new_from(spares, envelope) : nullptr;
  if (!copy) {
    object_drop(envelope);
    return nullptr;
  }
  copy->stage = task->stage;
  copy->unattended = task->unattended;
  copy->future.reports_at_once = task->unattended;
  copy->future.origin = task->future.origin;
  return copy;
}

struct task *task_of(struct future *future) {
  return future_type(future) == &task_type ? (struct task *)future : nullptr;
}

const char *task_name(const struct task *task) {
  const struct task_options *options = task_options(task);
  if (options && options->name) return options->name;
  const struct label *label = task_heading(task)->label;
  return label ? label->text : "task";
}

bool task_redirect(struct task *task, struct pool *pool) {
  struct hop *hop = memory_allocate(sizeof *hop);
  if (!hop) return false;
  *hop = (struct hop){object_retain(pool), task->hops};
  task->hops = hop;
  /* This store comes before the offer reads the status, and a canceller's claim comes before it
   * reads the pool: either the offer sees the claim, or the canceller sees this pool. */
  atomic_store(&task->future.pool, pool);
  return true;
}

bool task_was_forwarded_by(const struct task *task, const struct pool *pool) {
  if (!task->hops) return false;
  const struct hop *hop = task->hops->previous;
  while (hop && hop->pool != pool) hop = hop->previous;
  return hop || task_heading(task)->pool == pool;
}

static void bequeath(struct task *task, struct task *heir) {
  heir->input = object_retain(task->input);
  heir->payload = task->payload;
  task->payload = (struct message){};
}

struct failure *task_failure(const struct task *task, struct failure_facts facts,
                             const struct message *encoded) {
  facts.fields[FIELD_TASK] = task_name(task);
  struct failure *failure = future_failure(&task->future, facts);
  if (encoded && !failure_is_shared(failure)) message_copy(&failure->encoded, encoded);
  return failure;
}

/* The runner cannot leave the task until the claim is published: see step_aside. */
static void stop_runner(struct task *task) {
  atomic_store(&task->stop, true);
  waiter_wake(task->worker ? &task->worker->waiter : task->waiter);
  if (task->worker) task->worker->pool->driver->interrupt(task->worker, &task->stop);
}

static struct failure *explain(const struct task *task, const struct abort_order *order,
                               const char *thread) {
  if (order->cause) return task_failure(task, order->cause->facts, &order->cause->encoded);
  struct failure_facts facts = {.kind = order->kind, .fields = {order->message}};
  facts.fields[FIELD_THREAD] = thread;
  return task_failure(task, facts, nullptr);
}

bool task_abort(struct task *task, struct abort_order order) {
  enum future_status was;
  /* Another's claim may end in FOLLOWING, which can still be stopped. */
  while (!future_advance(&task->future, order.reach, FUTURE_CLAIMED, &was)) {
    if (was != FUTURE_CLAIMED) return false;
    future_await_claimant(&task->future);
  }
  const char *thread = was == FUTURE_RUNNING && task->worker ? task->worker->name : nullptr;
  if (was == FUTURE_RUNNING && !order.lets_run_end) stop_runner(task);
  future_set_failure(&task->future, order.status, explain(task, &order, thread));
  task_tracer *trace = current_tracer;
  if (trace && was == FUTURE_PENDING) trace(task, order.status, 0);
  bool was_accepted = pool_withdraw(task, order.status, true);
  if (task->uses_timer) timer_disarm(&task->timer);
  if (was == FUTURE_PENDING && order.heir) bequeath(task, order.heir);
  if (was == FUTURE_PENDING && was_accepted) task_release_inputs(task);
  if (task_is_series(task)) schedule_end_series(task);
  return true;
}

static bool cancel(struct future *future, bool interrupts) {
  struct task *task = task_of(future);
  bool reaches_runs = interrupts || task_is_series(task);
  return task_abort(task, (struct abort_order){.reach = reaches_runs ? REACH_ANY : REACH_UNSTARTED,
                                               .status = FUTURE_CANCELLED,
                                               .kind = FAILURE_CANCELLED,
                                               .message = cancellation_message(interrupts),
                                               .lets_run_end = !interrupts});
}

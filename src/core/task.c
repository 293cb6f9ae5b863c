#include "core/task.h"

#include "core/memory.h"
#include "core/pool.h"
#include "core/schedule.h"
#include "core/stage.h"
#include "core/worker.h"

/* Earlier pools stay alive with the task, so a thread that read `future.pool` can always use it. */
struct hop {
  struct pool *pool;
  struct hop *previous;
};

void task_release_inputs(struct task *task) {
  /* A light payload is cheaper to free on the thread that made it, with the task. */
  if (task->payload.is_heavy) message_clear(&task->payload);
  if (task->stage == STAGE_NONE || task->stage == STAGE_FINALLY) return;
  object_release(task->input);
  task->input = NULL;
}

static void destroy(void *object) {
  struct task *task = object;
  message_clear(&task->payload);
  object_release(task->label);
  object_release(task->options);
  object_release(task->search_path);
  object_release(task->input);
  for (struct hop *hop; (hop = task->hops); memory_free(hop)) {
    task->hops = hop->previous;
    object_release(hop->pool);
  }
  future_destroy(task);
}

static bool cancel(struct future *future, bool interrupts);

static const struct future_type task_type = {.object = {.kind = OBJECT_FUTURE, .destroy = destroy},
                                             .source_settled = stage_source_settled,
                                             .cancel = cancel,
                                             .needs_every_source = true};

struct task *task_new(struct pool *pool) {
  struct task *task = future_new(&task_type, sizeof *task);
  if (!task) return NULL;
  atomic_init(&task->future.pool, object_retain(pool));
  list_init(&task->link);
  task->takes_slot = true;
  return task;
}

struct label *label_new(const char *text) {
  static const struct object_type type = {0};
  size_t size = strlen(text) + 1;
  struct label *label = object_new(&type, sizeof *label + size);
  if (label) label->text = memcpy(label + 1, text, size);
  return label;
}

struct task *task_of(struct future *future) {
  return future_type(future) == &task_type ? (struct task *)future : NULL;
}

const char *task_name(const struct task *task) {
  if (task->options && task->options->name) return task->options->name;
  return task->label ? task->label->text : "task";
}

bool task_redirect(struct task *task, struct pool *pool) {
  struct hop *hop = memory_allocate(sizeof *hop);
  if (!hop) return false;
  *hop = (struct hop){task->future.pool, task->hops};
  task->hops = hop;
  /* This store comes before the offer reads the status, and a canceller's claim comes before it
   * reads the pool: either the offer sees the claim, or the canceller sees this pool. */
  atomic_store(&task->future.pool, object_retain(pool));
  return true;
}

bool task_was_forwarded_by(const struct task *task, const struct pool *pool) {
  const struct hop *hop = task->hops;
  while (hop && hop->pool != pool) hop = hop->previous;
  return hop != NULL;
}

void task_inherit(struct task *heir, struct task *task) {
  task_copy_settings(heir, task);
  heir->payload = task->payload;
  task->payload = (struct message){0};
}

void task_copy_settings(struct task *heir, const struct task *task) {
  heir->label = object_retain(task->label);
  heir->options = object_retain(task->options);
  heir->search_path = object_retain(task->search_path);
  heir->future.context = object_retain(task->future.context);
  heir->sender = task->sender;
  heir->stage = task->stage;
  heir->input = object_retain(task->input);
  heir->uses_timer = task->uses_timer;
  heir->unattended = task->unattended;
  heir->future.reports_at_once = task->unattended;
  heir->future.origin = task->future.origin;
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
  waiter_wake(task->waiter);
  if (task->worker) task->worker->pool->driver->interrupt(task->worker, &task->stop);
}

static struct failure *explain(const struct task *task, const struct abort_order *order,
                               const char *thread) {
  if (order->cause) return task_failure(task, order->cause->facts, &order->cause->encoded);
  struct failure_facts facts = {.kind = order->kind, .fields = {order->message}};
  facts.fields[FIELD_THREAD] = thread;
  return task_failure(task, facts, NULL);
}

bool task_abort(struct task *task, struct abort_order order) {
  enum future_status was;
  /* Another's claim may end in FOLLOWING, which can still be stopped. */
  while (!future_advance(&task->future, order.reach, FUTURE_CLAIMED, &was)) {
    if (was != FUTURE_CLAIMED) return false;
    future_await_claimant(&task->future);
  }
  const char *thread = was == FUTURE_RUNNING && task->worker ? task->worker->name : NULL;
  if (was == FUTURE_RUNNING && !order.lets_run_end) stop_runner(task);
  future_set_failure(&task->future, order.status, explain(task, &order, thread));
  task_tracer *trace = current_tracer;
  if (trace && was == FUTURE_PENDING) trace(task, order.status, 0);
  bool was_accepted = pool_withdraw(task, order.status, true);
  if (task->uses_timer) timer_disarm(&task->timer);
  if (was == FUTURE_PENDING && order.heir) task_inherit(order.heir, task);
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

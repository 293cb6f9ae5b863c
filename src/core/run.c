/* One run of a task, with its deadlines. */
#include <sched.h>
#include <stdio.h>

#include "core/pool.h"
#include "core/report.h"
#include "core/schedule.h"
#include "core/stage.h"
#include "core/task.h"
#include "core/worker.h"

/* A renewed time limit gets this much more, which spares the timer the renewals until then. */
constexpr int64_t RENEWAL_SLACK = 100 * MICROSECOND;

/* In place of a task's extension. The timer and a renewal race to change that, and so agree on
 * which of them came first. */
constexpr int64_t OUT_OF_TIME = -1;

[[gnu::noinline]] static void abort_late(struct task *task, unsigned reach, enum failure_kind kind,
                                         const char *problem, int64_t limit) {
  char message[96];
  snprintf(message, sizeof message, "%s %g s", problem, (double)limit / SECOND);
  task_abort(task, (struct abort_order){
                       .reach = reach, .status = FUTURE_FAILED, .kind = kind, .message = message});
}

static void abort_expired(struct task *task, unsigned reach) {
  abort_late(task, reach, FAILURE_EXPIRED, "not started within", task_options(task)->expires);
}

static void expire(void *owner) {
  struct task *task = owner;
  /* A series may be waiting for a later run by now. */
  if (platform_now() >= time_after(task->due_at, task_options(task)->expires)) {
    abort_expired(task, REACH_UNSTARTED);
  }
}

static void abort_out_of_time(struct task *task) {
  abort_late(task, REACH_STARTED, FAILURE_TIME_LIMIT, "ran past its time limit of",
             task_options(task)->time_limit);
}

static void enforce_time_limit(void *owner) {
  struct task *task = owner;
  int64_t limit = task_options(task)->time_limit;
  int64_t extension = task->extension;
  if (platform_now() >= time_after(task->started_at + extension, limit) &&
      atomic_compare_exchange_strong(&task->extension, &extension, OUT_OF_TIME)) {
    abort_out_of_time(task);
  }
}

static void arm_deadline(struct task *task, int64_t from, int64_t limit, timer_action *action) {
  if (limit != NEVER) timer_arm(&task->timer, task, time_after(from, limit), action, true);
}

static bool has_deadlines(const struct task *task) {
  return task->uses_timer && options_need_timer(task_options(task));
}

void task_begin_waiting(struct task *task) {
  task->queued_at = platform_stamp();
  if (has_deadlines(task)) arm_deadline(task, task->queued_at, task_options(task)->expires, expire);
}

void task_renew_limit(struct task *task) {
  if (!has_deadlines(task)) return;
  int64_t elapsed = platform_stamp() - task->started_at;
  int64_t extension = task->extension;
  if (extension > elapsed && extension != OUT_OF_TIME) return;
  int64_t limit = task_options(task)->time_limit;
  int64_t renewed = (elapsed > 0 ? elapsed : 0) + RENEWAL_SLACK;
  if (extension != OUT_OF_TIME &&
      atomic_compare_exchange_strong(&task->extension, &extension, renewed)) {
    arm_deadline(task, task->started_at + renewed, limit, enforce_time_limit);
  } else {
    abort_out_of_time(task);
  }
}

bool task_start(struct task *task, struct worker *worker, int64_t now) {
  if (!worker) task->waiter = waiter_current();
  task->worker = worker;
  /* A worker reuses the time at which its last task ended, which can precede this submit. */
  atomic_store_explicit(&task->started_at, now > task->queued_at ? now : task->queued_at,
                        memory_order_relaxed);
  return future_advance(&task->future, STATUS_BIT(FUTURE_PENDING), FUTURE_RUNNING, nullptr);
}

/* Returns false if the task has expired, though its timer has yet to say so. */
static bool switch_deadlines(struct task *task) {
  if (!has_deadlines(task)) return true;
  if (task->started_at - task->queued_at > task_options(task)->expires) {
    abort_expired(task, REACH_STARTED);
    return false;
  }
  if (task_options(task)->expires != NEVER) timer_disarm(&task->timer);
  arm_deadline(task, task->started_at, task_options(task)->time_limit, enforce_time_limit);
  return true;
}

/* Someone else has claimed the task. They signal this thread before they publish, and the system
 * call takes that signal before any other task can. */
[[gnu::noinline]] static void step_aside(struct task *task, struct outcome *outcome) {
  future_await_claimant(&task->future);
  sched_yield();
  if (outcome->failure && task_is_series(task) && outcome->failure->facts.kind == FAILURE_ERROR) {
    report_failure(task->future.pool, outcome->failure);
  }
  message_clear(&outcome->result);
  object_release(outcome->failure);
  object_release(outcome->followed);
}

static enum future_status judge(const struct task *task, const struct outcome *outcome) {
  if (!outcome->failure) return FUTURE_DONE;
  /* shutdown_now may reach what a task waits for before it reaches the task. */
  bool stopped = outcome->failure->facts.kind == FAILURE_CANCELLED &&
                 pool_state(task->future.pool) >= POOL_STOP;
  return stopped ? FUTURE_CANCELLED : FUTURE_FAILED;
}

task_tracer *_Atomic current_tracer;

/* The task may have been stopped, and its stopper may be about to say how. */
static enum future_status traced_status(const struct task *task, enum future_status own) {
  enum future_status status = future_await_claimant(&task->future);
  return status > FUTURE_CLAIMED ? status : own;
}

static void conclude(struct ending *ending, struct outcome *outcome) {
  struct task *task = ending->task;
  enum future_status status = judge(task, outcome);
  task_tracer *trace = current_tracer;
  if (trace) trace(task, traced_status(task, status), ending->time);
  if (task_is_series(task) && status == FUTURE_DONE && schedule_next_run(task, ending->time)) {
    message_clear(&outcome->result);
  } else if (future_advance(&task->future, REACH_STARTED, FUTURE_CLAIMED, nullptr)) {
    if (task->counted) tally_add(&task->worker->tally.counters[status - FUTURE_DONE], 1);
    task->counted = false;
    task->accepted = false;
    task->future.result = outcome->result;
    if (outcome->failure) future_set_failure(&task->future, status, outcome->failure);
    task_release_inputs(task);
    ending->followed = outcome->followed;
    ending->status = outcome->followed ? FUTURE_FOLLOWING : status;
  } else {
    task_release_inputs(task);
    step_aside(task, outcome);
  }
}

static void record_times(const struct task *task, int64_t end) {
  struct worker *worker = task->worker;
  if (!worker || worker->pool != task->future.pool) return;
  histogram_record(&worker->tally.wait, task->started_at - task->queued_at);
  histogram_record(&worker->tally.run, end - task->started_at);
  worker->tasks_run++;
}

void task_perform(struct task *task, const struct pool_driver *driver, void *where,
                  struct ending *ending) {
  struct outcome outcome = {};
  if (switch_deadlines(task)) driver->run(task, where, &outcome);
  if (has_deadlines(task)) timer_disarm(&task->timer);
  int64_t now = platform_stamp();
  int64_t started_at = task->started_at;
  *ending = (struct ending){
      .task = task, .time = now > started_at ? now : started_at, .status = FUTURE_CLAIMED};
  record_times(task, ending->time);
  conclude(ending, &outcome);
}

void task_publish(struct ending *ending) {
  if (ending->status == FUTURE_CLAIMED) return;
  ending->needs_notice = future_publish(&ending->task->future, ending->status);
}

void task_finish(const struct ending *ending) {
  struct task *task = ending->task;
  if (ending->followed) {
    stage_follow(task, ending->followed);
  } else if (ending->needs_notice) {
    future_notify(&task->future);
  }
  if (ending->status > FUTURE_CLAIMED && task_is_series(task)) schedule_end_series(task);
}

void task_run_nested(struct task *task, const struct pool_driver *driver, void *where) {
  struct worker *worker = task->worker;
  struct nested_run run = {.task = task};
  if (worker) worker_enter_nested(worker, &run);
  struct ending ending;
  task_perform(task, driver, where, &ending);
  if (worker) worker_leave_nested(worker, &run);
  task_publish(&ending);
  task_finish(&ending);
}

#include <stdio.h>
#include <stdlib.h>

#include "stress.h"

atomic_uint failing_starts;

void require(bool holds, const char *promise) {
  if (holds) return;
  fprintf(stderr, "broken promise: %s\n", promise);
  abort();
}

struct task *job_new(struct pool *pool, struct task_options *options, enum behaviour behaviour,
                     int depth) {
  static const struct object_type type = {};
  struct job *job = object_new(&type, sizeof *job);
  struct envelope *envelope =
      envelope_new(&(struct heading){.pool = pool, .options = options, .context = job});
  struct task *task = job && envelope ? task_new(envelope) : nullptr;
  if (!task) abort();
  job->behaviour = behaviour;
  job->depth = depth;
  object_release(envelope);
  object_release(options);
  object_release(job);
  return task;
}

static bool is_stopped(void *task) { return atomic_load(&((struct task *)task)->stop); }

static void run_child(struct task *task, const struct job *job) {
  struct worker *worker = task->worker;
  struct task *child = job_new(worker->pool, nullptr,
                               job->depth > 0 ? job->behaviour : BEHAVE_RETURN, job->depth - 1);
  task_begin_waiting(child);
  enum admission admission = job->behaviour == BEHAVE_FORK
                                 ? worker_fork(worker, child)
                                 : pool_offer(worker->pool, child, worker);
  if (admission == REFUSED_FULL) admission = pool_run_on_own_worker(worker, child, worker);
  if (admission == ADMITTED) {
    struct wait wait = {NEVER, is_stopped, task, false};
    enum join_result result = worker_join(worker, &child->future, &wait, worker);
    require(result == JOIN_INTERRUPTED || future_is_settled(&child->future),
            "a join ends with its future");
  }
  object_release(child);
}

static void run(struct task *task, void *, struct outcome *outcome) {
  struct job *job = task->future.context;
  int earlier_runs = atomic_fetch_add(&job->runs, 1);
  require(earlier_runs == 0 || task_is_series(task), "a task runs at most once");
  if (job->behaviour == BEHAVE_FAIL || earlier_runs == 2) {
    outcome->failure =
        task_failure(task, (struct failure_facts){.fields = {"on purpose"}}, nullptr);
  } else if (job->behaviour == BEHAVE_NAP) {
    wait_sleep(&(struct wait){platform_now() + 20 * MICROSECOND, is_stopped, task, false});
  } else if (job->behaviour != BEHAVE_RETURN && task->worker) {
    run_child(task, job);
  }
  if (task->stage == STAGE_FINALLY && !outcome->failure)
    outcome->followed = object_retain(task->input);
}

static struct failure *plan_thread(struct worker *worker, struct thread_plan *plan) {
  if (worker->id % 5 == 0) plan->stack_size = (size_t)1 << 20;
  return nullptr;
}

static struct failure *start_worker(struct worker *worker) {
  unsigned one_in = failing_starts;
  if (one_in == 0 || worker->id % one_in != 0) return nullptr;
  return failure_new(&(struct failure_facts){.fields = {"start failed on purpose"}});
}

static void ignore_worker(struct worker *) {}

static void ignore_pool(struct pool *) {}

static void close_hooks(struct pool *, bool) {}

static void interrupt(struct worker *, const atomic_bool *) {}

static bool on_error(struct pool *, struct failure *failure) {
  require(failure->facts.fields[FIELD_MESSAGE], "a failure has a message");
  return true;
}

const struct pool_driver stress_driver = {.plan_thread = plan_thread,
                                          .start_worker = start_worker,
                                          .stop_worker = ignore_worker,
                                          .run = run,
                                          .trim = ignore_worker,
                                          .interrupt = interrupt,
                                          .on_error = on_error,
                                          .on_terminated = ignore_pool,
                                          .close_hooks = close_hooks};

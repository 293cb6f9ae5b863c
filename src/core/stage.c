#include "core/stage.h"

#include "core/graph.h"
#include "core/needs.h"

enum admission stage_attach(struct task *task, struct future *source,
                            const struct worker *submitter) {
  task->queued_at = platform_stamp();
  enum admission admission = pool_defer(task->future.pool, task, submitter);
  if (admission != ADMITTED) return admission;
  task->edge.source = source;
  graph_attach(&task->future, &task->edge, 1);
  return ADMITTED;
}

/* Tells waiting workers what the stage now needs. Returns whether that includes the stage. */
static bool announce_needs(struct task *task, struct future *followed) {
  struct needs needs = {};
  graph_lock();
  needs_find(&needs, followed);
  bool is_circular = task->future.last_visit == needs.stamp;
  graph_unlock();
  needs_announce(&needs);
  needs_forget(&needs);
  return is_circular;
}

/* A `finally` that went well ends as its input did. */
[[gnu::noinline]] static void end_following(struct task *task, struct future *followed) {
  if (!future_advance(&task->future, STATUS_BIT(FUTURE_FOLLOWING), FUTURE_CLAIMED, nullptr)) return;
  struct future *input = task->input;
  bool passes_input = input && future_status(followed) == FUTURE_DONE;
  enum future_status status = future_adopt(&task->future, passes_input ? input : followed);
  task->input = nullptr;
  future_settle(&task->future, status);
  object_release(input);
}

static void await_followed(struct task *task, struct future *followed) {
  task->edge.source = followed;
  graph_attach(&task->future, &task->edge, 1);
  if (future_is_settled(followed) || !announce_needs(task, followed)) return;
  task_abort(task, (struct abort_order){
                       .reach = REACH_ANY,
                       .status = FUTURE_FAILED,
                       .message = "a stage returned its own future, or one that waits for it"});
}

void stage_follow(struct task *task, struct future *followed) {
  (future_is_settled(followed) ? end_following : await_followed)(task, followed);
  object_release(followed);
}

static bool runs_after(const struct task *task, enum future_status status) {
  return task->stage == STAGE_FINALLY || (task->stage == STAGE_THEN) == (status == FUTURE_DONE);
}

void stage_source_settled(struct future *future, struct future *source, const struct edge *) {
  struct task *task = task_of(future);
  if (future_status(future) != FUTURE_PENDING) {
    end_following(task, source);
  } else if (runs_after(task, future_status(source))) {
    pool_release_deferred(task, source);
  } else if (future_claim(future)) {
    pool_withdraw(task, future_adopt(future, source), false);
    task_release_inputs(task);
  }
}

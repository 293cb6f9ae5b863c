#include "core/recursion.h"

/* The runner cannot fork while its deque is searched. */
#define MOST_SEARCHED 64

/* Each state has its own label for a module's function. */
static bool is_same_function(const struct label *left, const struct label *right) {
  return left && right && strcmp(left->text, right->text) == 0;
}

static bool joins_itself(const struct label *label) {
  return atomic_load_explicit(&label->joins_itself, memory_order_relaxed);
}

void recursion_note_join(const struct worker *worker, const struct task *task) {
  struct label *label = task_heading(task)->label;
  if (task->deque_owner != worker || !label || joins_itself(label)) return;
  const struct task *joiner = worker->nested ? worker->nested->task : worker->task;
  if (joiner && is_same_function(label, task_heading(joiner)->label))
    atomic_store_explicit(&label->joins_itself, true, memory_order_relaxed);
}

/* For a fork in the deque of the worker that runs `whole`. */
static bool is_part(const struct task *fork, const struct task *whole) {
  const struct label *label = task_heading(fork)->label;
  const struct label *outer = task_heading(whole)->label;
  return fork->queued_at > whole->started_at && is_same_function(label, outer) &&
         (joins_itself(label) || joins_itself(outer)) && message_is_only_data(&fork->payload);
}

/* Under the pool's lock. While `whole` is running, every later fork there is its descendant. */
static struct task *take_part(const struct task *whole) {
  struct worker *runner = whole->worker;
  struct task *part = NULL;
  latch_close(&runner->latch);
  int left = future_status(&whole->future) == FUTURE_RUNNING ? MOST_SEARCHED : 0;
  LIST_EACH (link, &runner->deque) {
    if (part || left-- == 0) break;
    if (is_part(task_at(link), whole)) part = worker_unlink_fork(link);
  }
  latch_open(&runner->latch);
  return part;
}

/* Workers that wait for one another must all end up parked, or exit could not tell. */
static bool is_getting_on(struct worker *runner) {
  return !runner->rests_in_join && !waiter_is_parked(&runner->waiter);
}

struct task *recursion_take_part(struct worker *helper, const struct task *whole,
                                 bool *expects_parts) {
  struct pool *pool = helper->pool;
  if (!whole->deque_owner || whole->future.pool != pool || helper->depth >= NESTING_LIMIT / 2)
    return NULL;
  pool_lock(pool);
  bool runs_elsewhere = future_status(&whole->future) == FUTURE_RUNNING && whole->worker != helper;
  struct task *part = runs_elsewhere ? take_part(whole) : NULL;
  if (part) tally_add(&helper->tally.counters[TALLY_STEALS], 1);
  if (runs_elsewhere && is_getting_on(whole->worker)) *expects_parts = true;
  pool_unlock(pool);
  return part;
}

#include "core/spinner.h"

constexpr int64_t SHORTEST_GATHERING = MICROSECOND;
constexpr int MOST_DOUBLINGS = 4;
constexpr int64_t LONGEST_GAP = 4 * MICROSECOND; /* between looks, once they have begun */

constexpr size_t SHORT_RUN = 32;
constexpr int LONGEST_BACK_OFF = 1023;

static size_t gathered(const struct pool *pool) {
  return atomic_load_explicit(&pool->gathered, memory_order_relaxed);
}

/* A hurry that this loses delays its sender by one look. */
static bool take_hurry(struct pool *pool) {
  bool was_hurried = atomic_load_explicit(&pool->hurry, memory_order_relaxed);
  if (was_hurried) atomic_store_explicit(&pool->hurry, false, memory_order_relaxed);
  return was_hurried;
}

bool spinner_should_grow_run(struct pool *pool, struct gathering *gathering) {
  bool is_short = pool->queue.length > 0 && pool->queue.length < SHORT_RUN;
  bool can_spin = !pool->spinner && pool_state(pool) == POOL_RUNNING && wait_may_spin();
  if (!is_short || !can_spin || !pool->brisk || pool->has_forked) return false;
  if (gathering->runs_to_skip == 0) return pool_room(pool) >= SHORT_RUN && !take_hurry(pool);
  gathering->runs_to_skip--;
  return false;
}

void spinner_appoint(struct pool *pool, struct worker *worker, struct gathering *gathering) {
  pool->spinner = worker;
  gathering->grows_run = pool->queue.length > 0;
  gathering->room = pool_room(pool);
  atomic_store_explicit(&pool->gathered, pool->queue.length, memory_order_relaxed);
  if (take_hurry(pool)) gathering->doublings = 0;
}

void spinner_note_taken(struct pool *pool, size_t count) {
  if (!pool->spinner) return;
  atomic_store_explicit(&pool->gathered, gathered(pool) + count, memory_order_relaxed);
}

/* It would not see a task that has passed the inbox by. */
void spinner_hurry_if_needed(struct pool *pool) {
  if (!pool->spinner) return;
  bool is_awaited = pool_room(pool) == 0 || !list_is_empty(&pool->idle_waiters);
  if (is_awaited || pool->queue.length > gathered(pool)) pool_hurry(pool);
}

struct spin {
  const struct pool *pool;
  int64_t least_time;
  struct looks looks;
  size_t seen; /* at the last look */
  bool was_growing;
};

static bool sees_work(void *context, int64_t elapsed) {
  struct spin *spin = context;
  const struct pool *pool = spin->pool;
  if (atomic_load_explicit(&pool->hurry, memory_order_acquire)) return true;
  if (!is_time_to_look(&spin->looks, elapsed)) return false;
  size_t seen = gathered(pool) + atomic_load_explicit(&pool->inbox.length, memory_order_relaxed);
  bool had_any = spin->seen > 0;
  bool has_grown = seen > spin->seen;
  spin->seen = seen;
  if (seen == 0 || elapsed < spin->least_time) return false;
  spin->was_growing = had_any && has_grown;
  return true;
}

static void back_off(struct gathering *gathering) {
  if (gathering->back_off < LONGEST_BACK_OFF) gathering->back_off = 2 * gathering->back_off + 1;
  gathering->runs_to_skip = gathering->back_off;
}

/* Only a stream that outlasts the longest gathering shows that its submitter waits for nothing.
 * A gathering is also long enough if twice that might fill the queue. */
static void learn(struct gathering *gathering, const struct spin *spin) {
  bool is_longest = gathering->doublings == MOST_DOUBLINGS || 3 * spin->seen > gathering->room;
  if (!spin->was_growing) {
    if (gathering->doublings > 0) gathering->doublings--;
    if (gathering->grows_run) back_off(gathering);
  } else if (is_longest) {
    gathering->back_off = gathering->runs_to_skip = 0;
  } else {
    gathering->doublings++;
  }
}

bool spinner_spin(struct pool *pool, struct gathering *gathering, int64_t deadline) {
  int64_t time = SHORTEST_GATHERING << gathering->doublings;
  int64_t gap = time / 2 < LONGEST_GAP ? time / 2 : LONGEST_GAP;
  struct spin spin = {.pool = pool, .least_time = time, .looks = {gap, time - 2 * gap}};
  bool has_seen_work = wait_spin(deadline, sees_work, &spin);
  learn(gathering, &spin);
  return has_seen_work || gathering->grows_run;
}

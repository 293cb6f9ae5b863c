#include "core/lookout.h"

constexpr int64_t BRISK_BACKLOG_AGE = 200 * MICROSECOND;

/* So many wakes take several times as long as the one sleep that may follow them. */
constexpr int PROMPT_RUNS = 1000;

/* Not any busy worker will do, or one long task would delay every short one beside it. */
static bool is_attended(const struct pool *pool) {
  return pool->searching > 0 || pool->last_starter;
}

static bool favours_submitter(const struct pool *pool) {
  bool is_awaited = !list_is_empty(&pool->room_waiters) || !list_is_empty(&pool->idle_waiters);
  return !wait_may_spin() && !is_awaited && pool->prompt_runs == 0;
}

bool lookout_would_suffice(const struct pool *pool) {
  return pool->brisk && (is_attended(pool) || favours_submitter(pool));
}

bool lookout_finds_tasks_attended(const struct pool *pool, int64_t now) {
  if (!pool->brisk || !is_attended(pool) || pool->has_forked) return false;
  const struct task *oldest =
      list_is_empty(&pool->queue.ranked) ? queue_next(&pool->queue) : nullptr;
  return oldest && now - oldest->queued_at < BRISK_BACKLOG_AGE;
}

/* A submitter that has been silent for longer than its wakes would have taken was probably waiting,
 * in a way that the pool cannot see: on a channel, for a stage, or in an event loop. */
void lookout_review(struct pool *pool, int64_t now) {
  if (list_is_empty(&pool->queue.plain)) return;
  int64_t silence = now - task_at(pool->queue.plain.previous)->queued_at;
  if (silence > (int64_t)pool->queue.length * BRISK_TASK) pool->prompt_runs = PROMPT_RUNS;
}

static struct {
  alignas(CACHE_LINE) struct latch latch;
  struct link posts; /* whose workers cannot leave, so no pool of these can end */
} lookouts = {.posts = LIST_INITIALIZER(lookouts.posts)};

void lookouts_enlist(struct lookout_post *post) {
  latch_close(&lookouts.latch);
  list_append(&lookouts.posts, &post->link);
  latch_open(&lookouts.latch);
}

void lookouts_delist(struct lookout_post *post) {
  latch_close(&lookouts.latch);
  list_remove(&post->link);
  latch_open(&lookouts.latch);
  post->pool = nullptr;
}

void lookouts_reset_after_fork() {
  lookouts.latch = (struct latch){};
  list_init(&lookouts.posts);
}

static bool has_left_tasks_to_lookout(struct pool *pool) {
  latch_close(&pool->lock);
  bool has_left = pool->lookout && pool_waiting_tasks(pool) > 0;
  latch_open(&pool->lock);
  return has_left;
}

void lookouts_wake_if_needed(int64_t deadline) {
  if (wait_is_over(deadline)) return;
  latch_close(&lookouts.latch);
  LIST_EACH (link, &lookouts.posts) {
    struct pool *pool = CONTAINER(link, struct lookout_post, link)->pool;
    if (has_left_tasks_to_lookout(pool)) pool_demand_result(pool);
  }
  latch_open(&lookouts.latch);
}

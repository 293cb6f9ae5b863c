#include "core/mailbox.h"

#include <unistd.h>

#include "core/blocks.h"
#include "core/courtesy.h"
#include "core/graph.h"
#include "core/memory.h"
#include "core/pool.h"

struct mailbox {
  struct object object;

  /* Its own thread's. */
  struct link watches; /* keeps them all, until they are taken */
  struct link fetched; /* moved from `due`, and not yet taken */
  size_t fetched_count;
  bool owns_futures;

  char gap[CACHE_LINE];
  struct latch lock;
  struct link due;
  size_t due_count;
  struct link sleepers;
  int descriptor;
  bool is_raised;
  bool closed;
};

struct watch {
  struct future future;
  struct edge edge;
  struct link link;
  struct link due_link;
  struct mailbox *mailbox;
  int64_t ticket;
};

static void destroy_mailbox(void *object) {
  struct mailbox *mailbox = object;
  if (mailbox->descriptor >= 0) close(mailbox->descriptor);
}

struct mailbox *mailbox_new(bool owns_futures) {
  static const struct object_type type = {.destroy = destroy_mailbox};
  struct mailbox *mailbox = object_new(&type, sizeof *mailbox);
  if (!mailbox) return nullptr;
  list_init(&mailbox->watches);
  list_init(&mailbox->fetched);
  list_init(&mailbox->due);
  list_init(&mailbox->sleepers);
  mailbox->descriptor = -1;
  mailbox->owns_futures = owns_futures;
  return mailbox;
}

/* With a reference, or null if it has settled. */
static struct future *watched_future(const struct link *link) {
  const struct watch *watch = CONTAINER(link, struct watch, link);
  graph_lock();
  struct future *source =
      graph_edge_count(&watch->future) > 0 ? object_retain(watch->edge.source) : nullptr;
  graph_unlock();
  return source;
}

static void cancel_waiting(const struct mailbox *mailbox, bool interrupts) {
  LIST_EACH (link, &mailbox->watches) {
    struct future *source = watched_future(link);
    if (source) future_cancel(source, interrupts);
    object_release(source);
  }
}

void mailbox_close(struct mailbox *mailbox) {
  latch_close(&mailbox->lock);
  mailbox->closed = true;
  latch_open(&mailbox->lock);
  if (mailbox->owns_futures) {
    cancel_waiting(mailbox, false); /* first, so that no worker moves on to one of them */
    cancel_waiting(mailbox, true);
  }
  for (struct link *link; (link = list_pop(&mailbox->watches));) {
    struct watch *watch = CONTAINER(link, struct watch, link);
    graph_detach(&watch->future);
    object_release(watch);
  }
  object_release(mailbox);
}

/* Under the lock. */
static void show(struct mailbox *mailbox, bool has_due) {
  if (mailbox->descriptor < 0 || has_due == mailbox->is_raised) return;
  (has_due ? platform_flag_raise : platform_flag_lower)(mailbox->descriptor);
  mailbox->is_raised = has_due;
}

static void source_settled(struct future *future, struct future *, const struct edge *) {
  struct watch *watch = (struct watch *)future;
  struct mailbox *mailbox = watch->mailbox;
  latch_close(&mailbox->lock);
  if (!mailbox->closed) {
    list_append(&mailbox->due, &watch->due_link);
    mailbox->due_count++;
    show(mailbox, true);
    sleepers_wake_all(&mailbox->sleepers);
  }
  latch_open(&mailbox->lock);
}

static void destroy_watch(void *object) {
  object_release(((struct watch *)object)->mailbox);
  future_destroy(object);
}

bool mailbox_watch(struct mailbox *mailbox, struct future *future, int64_t ticket,
                   struct spares *spares) {
  static const struct future_type type = {
      .object.destroy = destroy_watch, .source_settled = source_settled, .has_one_edge = true};
  struct watch *watch = future_new(&type, sizeof *watch, spares);
  if (!watch) return false;
  watch->mailbox = object_retain(mailbox);
  watch->ticket = ticket;
  watch->edge.source = future;
  if (mailbox->owns_futures) atomic_store(&future->observed, true);
  list_append(&mailbox->watches, &watch->link);
  if (future_is_settled(future))
    source_settled(&watch->future, future, nullptr);
  else
    graph_attach(&watch->future, &watch->edge, 1);
  return true;
}

/* Takes all that are due at once, so that most takes need no lock. */
static void fetch(struct mailbox *mailbox) {
  latch_close(&mailbox->lock);
  list_splice(&mailbox->fetched, &mailbox->due);
  mailbox->fetched_count += mailbox->due_count;
  mailbox->due_count = 0;
  show(mailbox, mailbox->fetched_count > 0);
  latch_open(&mailbox->lock);
}

int64_t mailbox_take(struct mailbox *mailbox, struct spares *spares) {
  if (mailbox->fetched_count == 0) fetch(mailbox);
  if (mailbox->fetched_count == 0) return 0;
  struct watch *watch = CONTAINER(list_pop(&mailbox->fetched), struct watch, due_link);
  if (--mailbox->fetched_count == 0 && mailbox->descriptor >= 0) fetch(mailbox);
  int64_t ticket = watch->ticket;
  list_remove(&watch->link);
  if (!future_recycle(&watch->future, spares)) object_release(watch);
  return ticket;
}

size_t mailbox_due_count(struct mailbox *mailbox) {
  fetch(mailbox);
  return mailbox->fetched_count;
}

static void expect_newest(const struct mailbox *mailbox) {
  if (list_is_empty(&mailbox->watches)) return;
  struct future *newest = watched_future(mailbox->watches.previous);
  struct pool *pool = newest ? newest->pool : nullptr;
  if (pool) pool_expect_result(pool);
  object_release(newest);
}

enum wait_result mailbox_wait(struct mailbox *mailbox, const struct wait *wait) {
  enum wait_result result = WAIT_READY;
  if (mailbox_due_count(mailbox) > 0) return result;
  expect_newest(mailbox);
  latch_close(&mailbox->lock);
  while (result == WAIT_READY && mailbox->due_count + mailbox->fetched_count == 0) {
    struct sleeper sleeper;
    sleeper_enlist(&sleeper, &mailbox->sleepers);
    latch_open(&mailbox->lock);
    result = courtesy_wait(wait);
    latch_close(&mailbox->lock);
    list_remove(&sleeper.link);
  }
  latch_open(&mailbox->lock);
  return result;
}

int mailbox_descriptor(struct mailbox *mailbox) {
  latch_close(&mailbox->lock);
  if (mailbox->descriptor < 0) mailbox->descriptor = platform_flag_open();
  show(mailbox, mailbox->due_count + mailbox->fetched_count > 0);
  int descriptor = mailbox->descriptor;
  latch_open(&mailbox->lock);
  return descriptor;
}

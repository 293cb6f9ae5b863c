#include "core/mailbox.h"

#include <unistd.h>

struct mailbox {
  struct object object;
  pthread_mutex_t lock;
  struct link waiting; /* both lists keep their watches */
  struct link due;
  size_t due_count;
  struct link sleepers;
  int descriptor;
  bool owns_futures;
  bool closed;
};

struct watch {
  struct future future;
  struct edge edge;
  struct link link;
  struct mailbox *mailbox;
  int64_t ticket;
};

static void destroy_mailbox(void *object) {
  struct mailbox *mailbox = object;
  if (mailbox->descriptor >= 0) close(mailbox->descriptor);
  pthread_mutex_destroy(&mailbox->lock);
}

struct mailbox *mailbox_new(bool owns_futures) {
  static const struct object_type type = {.destroy = destroy_mailbox};
  struct mailbox *mailbox = object_new(&type, sizeof *mailbox);
  if (!mailbox) return NULL;
  pthread_mutex_init(&mailbox->lock, NULL);
  list_init(&mailbox->waiting);
  list_init(&mailbox->due);
  list_init(&mailbox->sleepers);
  mailbox->descriptor = -1;
  mailbox->owns_futures = owns_futures;
  return mailbox;
}

static void cancel_waiting(const struct mailbox *mailbox, bool interrupts) {
  LIST_EACH (link, &mailbox->waiting) {
    const struct watch *watch = CONTAINER(link, struct watch, link);
    graph_lock();
    struct future *source = watch->future.edge_count > 0 ? object_retain(watch->edge.source) : NULL;
    graph_unlock();
    if (source) future_cancel(source, interrupts);
    object_release(source);
  }
}

void mailbox_close(struct mailbox *mailbox) {
  lock_briefly(&mailbox->lock);
  mailbox->closed = true;
  pthread_mutex_unlock(&mailbox->lock);
  if (mailbox->owns_futures) {
    cancel_waiting(mailbox, false); /* first, so that no worker moves on to one of them */
    cancel_waiting(mailbox, true);
  }
  list_splice(&mailbox->waiting, &mailbox->due);
  for (struct link *link; (link = list_pop(&mailbox->waiting));) {
    struct watch *watch = CONTAINER(link, struct watch, link);
    future_detach(&watch->future);
    object_release(watch);
  }
  object_release(mailbox);
}

static void source_settled(struct future *future, struct future *source, const struct edge *edge) {
  (void)source;
  (void)edge;
  struct watch *watch = (struct watch *)future;
  struct mailbox *mailbox = watch->mailbox;
  lock_briefly(&mailbox->lock);
  if (!mailbox->closed) {
    list_remove(&watch->link);
    list_append(&mailbox->due, &watch->link);
    bool is_first = mailbox->due_count++ == 0;
    if (is_first && mailbox->descriptor >= 0) platform_flag_raise(mailbox->descriptor);
    sleepers_wake_all(&mailbox->sleepers);
  }
  pthread_mutex_unlock(&mailbox->lock);
}

/* A linked edge would have kept the watch, so only the source is left to let go of. */
static void destroy_watch(void *object) {
  struct watch *watch = object;
  if (watch->future.edge_count > 0) object_release(watch->edge.source);
  object_release(watch->mailbox);
  future_destroy(object);
}

bool mailbox_watch(struct mailbox *mailbox, struct future *future, int64_t ticket) {
  static const struct future_type type = {.object.destroy = destroy_watch,
                                          .source_settled = source_settled};
  struct watch *watch = future_new(&type, sizeof *watch);
  if (!watch) return false;
  watch->mailbox = object_retain(mailbox);
  watch->ticket = ticket;
  watch->edge.source = future;
  if (mailbox->owns_futures) atomic_store(&future->observed, true);
  lock_briefly(&mailbox->lock);
  list_append(&mailbox->waiting, &watch->link);
  pthread_mutex_unlock(&mailbox->lock);
  future_attach(&watch->future, &watch->edge, 1);
  return true;
}

int64_t mailbox_take(struct mailbox *mailbox) {
  lock_briefly(&mailbox->lock);
  struct link *link = list_pop(&mailbox->due);
  bool was_last = link && --mailbox->due_count == 0;
  if (was_last && mailbox->descriptor >= 0) platform_flag_lower(mailbox->descriptor);
  pthread_mutex_unlock(&mailbox->lock);
  if (!link) return 0;
  struct watch *watch = CONTAINER(link, struct watch, link);
  int64_t ticket = watch->ticket;
  object_release(watch);
  return ticket;
}

size_t mailbox_due_count(struct mailbox *mailbox) {
  lock_briefly(&mailbox->lock);
  size_t count = mailbox->due_count;
  pthread_mutex_unlock(&mailbox->lock);
  return count;
}

enum wait_result mailbox_wait(struct mailbox *mailbox, const struct wait *wait) {
  enum wait_result result = WAIT_READY;
  lock_briefly(&mailbox->lock);
  while (result == WAIT_READY && mailbox->due_count == 0) {
    struct sleeper sleeper;
    sleeper_enlist(&sleeper, &mailbox->sleepers);
    pthread_mutex_unlock(&mailbox->lock);
    result = wait_spin_then_sleep(wait);
    lock_briefly(&mailbox->lock);
    list_remove(&sleeper.link);
  }
  pthread_mutex_unlock(&mailbox->lock);
  return result;
}

int mailbox_descriptor(struct mailbox *mailbox) {
  lock_briefly(&mailbox->lock);
  if (mailbox->descriptor < 0) {
    mailbox->descriptor = platform_flag_open();
    if (mailbox->descriptor >= 0 && mailbox->due_count > 0)
      platform_flag_raise(mailbox->descriptor);
  }
  int descriptor = mailbox->descriptor;
  pthread_mutex_unlock(&mailbox->lock);
  return descriptor;
}

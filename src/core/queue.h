/* A pool's waiting tasks: highest priority first, and oldest first among equals. Those that have
 * the priority of the task which found the queue empty, nearly all, are plain, and never touch the
 * heap. The pool's lock guards it. */
#pragma once

#include "core/task.h"

struct queue {
  int64_t plain_priority;
  struct link plain;
  struct link ranked; /* in order of arrival; `ranks` has the same tasks */
  struct heap ranks;
  size_t length;
  size_t slots_taken;
};

void queue_init(struct queue *queue);
void queue_add(struct queue *queue, struct task *task);

/* Adds `count` plain tasks, of which `slots` take a slot. */
void queue_add_plain(struct queue *queue, struct link *tasks, size_t count, size_t slots);
void queue_remove(struct queue *queue, struct task *task);
struct task *queue_next(const struct queue *queue);

/* Starts fetching the task after the next, and returns its address or null. Taking one task writes
 * to the next, so that is the first one that there is still time for. */
const void *queue_look_ahead(const struct queue *queue);

/* The oldest task that takes a slot, leaving aside the `spoken_for` that will start first. */
struct task *queue_oldest(const struct queue *queue, size_t spoken_for);

static inline struct task *task_at(struct link *link) { return CONTAINER(link, struct task, link); }

static inline void task_set_place(struct task *task, enum task_place place) {
  atomic_store_explicit(&task->place, place, memory_order_release);
}

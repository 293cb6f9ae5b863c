#include "core/queue.h"

void queue_init(struct queue *queue) {
  list_init(&queue->plain);
  list_init(&queue->ranked);
}

/* Only a task that a failed worker hands back is older than the last. */
static void insert_in_order(struct link *list, struct task *task) {
  struct link *after = list->previous;
  while (after != list && task_at(after)->order > task->order) after = after->previous;
  list_prepend(after, &task->link);
}

void queue_add(struct queue *queue, struct task *task) {
  int64_t priority = task_priority(task);
  if (queue->length == 0) queue->plain_priority = priority;
  bool is_plain = priority == queue->plain_priority;
  insert_in_order(is_plain ? &queue->plain : &queue->ranked, task);
  if (!is_plain) {
    task->rank = (struct heap_node){.key = ~priority, .order = task->order};
    heap_insert(&queue->ranks, &task->rank);
  }
  task_set_place(task, PLACE_QUEUE);
  queue->length++;
  queue->slots_taken += task->takes_slot;
}

void queue_add_plain(struct queue *queue, struct link *tasks, size_t count, size_t slots) {
  list_splice(&queue->plain, tasks);
  queue->length += count;
  queue->slots_taken += slots;
}

void queue_remove(struct queue *queue, struct task *task) {
  list_remove(&task->link);
  if (task_priority(task) != queue->plain_priority) heap_remove(&queue->ranks, &task->rank);
  task_set_place(task, PLACE_NONE);
  queue->length--;
  queue->slots_taken -= task->takes_slot;
}

struct task *queue_next(const struct queue *queue) {
  struct heap_node *best = queue->ranks.first;
  struct task *ranked = best ? CONTAINER(best, struct task, rank) : nullptr;
  bool outranks = ranked && task_priority(ranked) > queue->plain_priority;
  return outranks || list_is_empty(&queue->plain) ? ranked : task_at(queue->plain.next);
}

const void *queue_look_ahead(const struct queue *queue) {
  struct link *second = queue->plain.next->next;
  if (second == &queue->plain) return nullptr;
  task_prefetch(task_at(second));
  return task_at(second);
}

static struct task *first_with_slot(const struct link *list, size_t *skipped) {
  LIST_EACH (link, list) {
    if (*skipped > 0) {
      --*skipped;
    } else if (task_at(link)->takes_slot) {
      return task_at(link);
    }
  }
  return nullptr;
}

struct task *queue_oldest(const struct queue *queue, size_t spoken_for) {
  struct task *plain = first_with_slot(&queue->plain, &spoken_for);
  struct task *ranked = first_with_slot(&queue->ranked, &spoken_for);
  if (!plain || !ranked) return plain ? plain : ranked;
  return plain->order < ranked->order ? plain : ranked;
}

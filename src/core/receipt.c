#include "core/receipt.h"

/* The origin is left out: it only shows in errors, which one result or none cannot cause. */
struct envelope *receipt_write(struct receipt *receipt, struct task *task, struct spares *spares) {
  const struct message *result = future_result(&task->future);
  if (result->size > RECEIPT_SIZE || result->value_count > 1) return nullptr;
  if (!object_has_one_owner(task))
    return nullptr; /* its worker would free it, far from this cache */
  receipt->size = (uint8_t)result->size;
  memcpy(receipt->bytes, result->inline_bytes, RECEIPT_SIZE);
  return task_dissolve(task, spares);
}

struct task *receipt_redeem(const struct receipt *receipt, struct envelope *envelope) {
  struct task *task = task_new(envelope);
  if (!task) return nullptr;
  struct message *result = &task->future.result;
  result->size = receipt->size;
  result->value_count = receipt->size > 0;
  memcpy(result->inline_bytes, receipt->bytes, RECEIPT_SIZE);
  atomic_init(&task->future.state, FUTURE_DONE);
  return task;
}

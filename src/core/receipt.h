/* What stands in for a task that is done and had one small result, or none. The task's memory can
 * then go to the next one while it is still in the cache. */
#pragma once

#include "core/task.h"

/* Enough for one number. */
constexpr int RECEIPT_SIZE = 9;

struct receipt {
  uint8_t size;
  char bytes[RECEIPT_SIZE];
};

/* If the caller is the task's only owner and the result fits, does what task_dissolve does.
 * Otherwise returns null. */
struct envelope *receipt_write(struct receipt *receipt, struct task *task, struct spares *spares);

/* A task like the one that was dissolved, or null without memory. */
struct task *receipt_redeem(const struct receipt *receipt, struct envelope *envelope);

/* Tasks that run later, once or as a series. Call timer_prepare first. */
#pragma once

#include "core/pool.h"

/* The task's `schedule` and `period` are set. */
enum admission schedule_task(struct task *task, int64_t delay, const struct worker *submitter);

/* For the runner, after a run that succeeded. Returns false if the series has ended. */
bool schedule_next_run(struct task *task, int64_t now);

/* For whoever settled the series. */
void schedule_end_series(struct task *task);

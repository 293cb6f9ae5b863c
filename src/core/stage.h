/* Stages: tasks that wait for another future, and may go on to follow the one that they return. */
#pragma once

#include "core/pool.h"

/* The task's `stage` is set. */
enum admission stage_attach(struct task *task, struct future *source,
                            const struct worker *submitter);

/* For the runner, once it has published FOLLOWING. Takes the reference to `followed`. */
void stage_follow(struct task *task, struct future *followed);

void stage_source_settled(struct future *future, struct future *source, const struct edge *edge);

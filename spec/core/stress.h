/* A random stress test of src/core/, with C functions for tasks and no Lua. */
#pragma once

#include "core/host.h"
#include "core/worker.h"

enum behaviour { BEHAVE_RETURN, BEHAVE_FAIL, BEHAVE_NAP, BEHAVE_FORK, BEHAVE_SUBMIT, BEHAVIOURS };

/* A task's `context`: what it does, and how often it has. */
struct job {
  struct object object;
  enum behaviour behaviour;
  int depth;
  atomic_int runs;
};

extern const struct pool_driver stress_driver;

/* Makes one in so many worker starts fail; 0 for none. */
extern atomic_uint failing_starts;

/* Takes the options, which may be null. */
struct task *job_new(struct pool *pool, struct task_options *options, enum behaviour behaviour,
                     int depth);
void require(bool holds, const char *promise);
void contend_for_latch();

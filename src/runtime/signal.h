/* The signal that makes a worker's thread set its own hook. */
#pragma once

#include "runtime/engine.h"

/* On a worker's thread: lets it be signalled while it runs `engine`, or no longer, for null. */
void signal_listen(struct engine *engine);
void signal_send(pthread_t thread);

/* What the handler does. */
void signal_arm_hook(const struct engine *engine);

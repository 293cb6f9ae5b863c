/* Starting, naming and reaping the library's threads. They block the host's signals. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

constexpr int THREAD_NAME_SIZE = 256;

/* Returns an errno value; a stack size of 0 is the system's. `census` counts the thread until
 * `run` has returned, and `owner`, an object or null, is kept as long. */
int thread_start(void (*run)(void *argument), void *argument, size_t stack_size, atomic_int *census,
                 void *owner);

/* As a thread ends: has it joined, and takes it off `census`, which may be null. */
void thread_end(atomic_int *census);

/* Waits until the threads that have left their census are gone. */
void thread_reap();

/* The name is borrowed until it is replaced. */
void thread_set_name(const char *name);
const char *thread_name();

void thread_reset_after_fork();

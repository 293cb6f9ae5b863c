/* Every call that only Linux has. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Times are nanoseconds on the monotonic clock. */
constexpr int64_t NEVER = INT64_MAX;
constexpr int64_t MICROSECOND = 1000;
constexpr int64_t MILLISECOND = 1000 * MICROSECOND;
constexpr int64_t SECOND = 1000 * MILLISECOND;

constexpr int PLATFORM_MAX_CPUS = 1024;

struct cpu_list {
  uint64_t bits[PLATFORM_MAX_CPUS / 64];
};

int64_t platform_now();

/* The same clock for the times of tasks, at a fraction of the cost. It never goes back on one
 * thread, and is usually within 100 ns of platform_now and always within 50 µs. */
int64_t platform_stamp();

static inline int64_t time_after(int64_t time, int64_t delay) {
  return delay > NEVER - time ? NEVER : time + delay;
}

/* The CPUs that this process may use, by affinity and by a cgroup quota that is at most a second
 * old. */
int platform_cpu_count();

/* Sleeps while `*word == expected`. Returns early for a wake, a signal, or no reason. */
void platform_sleep(atomic_uint *word, unsigned expected, int64_t deadline);
void platform_wake(atomic_uint *word);

/* Tells the processor that this is a spin loop. */
void platform_relax();

/* Starts fetching a cache line that is about to be written. Any address will do. */
static inline void platform_prefetch(const void *address) {
#ifdef __x86_64__
  __asm__("prefetchw (%0)" : : "r"(address)); /* without -march, the builtin fetches for reading */
#else
  __builtin_prefetch(address, 1);
#endif
}

/* These act on the calling thread. The last two return an errno value. */
void platform_name_thread(const char *name);
int platform_set_nice(int nice);
int platform_set_cpus(const struct cpu_list *cpus);

pid_t platform_thread_id();
int64_t platform_cpu_time(pthread_t thread);

/* How long a thread has been ready to run without a CPU; 0 if it is gone or Linux does not say. */
int64_t platform_starved_time(pid_t thread);

/* A descriptor that is readable while raised. Returns -1 and sets errno on failure. */
int platform_flag_open();
void platform_flag_raise(int descriptor);
void platform_flag_lower(int descriptor);

/* A pipe that no other thread's child inherits. Returns -1 and sets errno on failure. */
int platform_pipe(int ends[2]);

/* Returns false if the descriptor is no terminal. */
bool platform_terminal_size(int descriptor, int *columns, int *rows);

/* Kills a child process with all its descendants. */
void platform_kill_tree(pid_t child);

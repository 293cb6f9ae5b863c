#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include "core/platform.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

constexpr int THREAD_NAME_LIMIT = 15;

static int64_t read_clock(clockid_t clock) {
  struct timespec now = {};
  clock_gettime(clock, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t platform_now() { return read_clock(CLOCK_MONOTONIC); }

static bool read_line(const char *directory, const char *name, char *line, int size) {
  char path[PATH_MAX];
  if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path) return false;
  FILE *file = fopen(path, "re");
  if (!file) return false;
  bool found = fgets(line, size, file) != nullptr;
  fclose(file);
  return found;
}

/* One cgroup's quota in whole CPUs. "max" (version 2) and -1 (version 1) mean none. */
static long group_quota(const char *directory) {
  char line[64];
  char *rest = line;
  long quota = 0;
  if (read_line(directory, "cpu.max", line, sizeof line)) {
    quota = strtol(line, &rest, 10);
  } else if (read_line(directory, "cpu.cfs_quota_us", line, sizeof line)) {
    quota = strtol(line, nullptr, 10);
    if (!read_line(directory, "cpu.cfs_period_us", line, sizeof line)) return LONG_MAX;
  }
  long period = quota > 0 ? strtol(rest, nullptr, 10) : 0;
  return period > 0 ? (quota + period - 1) / period : LONG_MAX;
}

/* A group is bound by each of its ancestors too. */
static long tightest_quota(const char *mount, const char *group, long cpus) {
  char directory[PATH_MAX];
  snprintf(directory, sizeof directory, "%s%s", mount, group);
  while (strlen(directory) >= strlen(mount)) {
    long quota = group_quota(directory);
    if (quota < cpus) cpus = quota;
    *strrchr(directory, '/') = '\0';
  }
  return cpus;
}

static long apply_quotas(long cpus) {
  FILE *file = fopen("/proc/self/cgroup", "re");
  if (!file) return cpus;
  char line[PATH_MAX];
  while (fgets(line, sizeof line, file)) {
    char *line_break = strchr(line, '\n');
    if (line_break) *line_break = '\0';
    const char *group = strchr(line, '/');
    if (group && strncmp(line, "0::", 3) == 0) {
      cpus = tightest_quota("/sys/fs/cgroup", group, cpus);
    } else if (group && (strstr(line, ":cpu:") || strstr(line, ":cpu,"))) {
      cpus = tightest_quota("/sys/fs/cgroup/cpu", group, cpus);
    }
  }
  fclose(file);
  return cpus;
}

/* It takes several files to find out, and seldom changes. */
static long recent_quota() {
  static _Atomic long quota;
  static _Atomic int64_t expires_at;
  int64_t now = platform_now();
  if (now >= expires_at) {
    quota = apply_quotas(LONG_MAX);
    expires_at = now + SECOND;
  }
  return quota;
}

int platform_cpu_count() {
  cpu_set_t allowed;
  bool known = sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0;
  long cpus = known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  long quota = recent_quota();
  return (int)(quota < cpus ? quota : cpus);
}

void platform_sleep(atomic_uint *word, unsigned expected, int64_t deadline) {
  struct timespec until = {.tv_sec = deadline / SECOND, .tv_nsec = deadline % SECOND};
  syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected,
          deadline == NEVER ? nullptr : &until, nullptr, FUTEX_BITSET_MATCH_ANY);
}

void platform_wake(atomic_uint *word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1); }

void platform_relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

/* Where the name's last number starts, with its separator; the end if there is none. */
static size_t find_number(const char *name, size_t *length) {
  size_t end = strlen(name);
  while (end > 0 && !isdigit((unsigned char)name[end - 1])) end--;
  size_t start = end;
  while (start > 0 && isdigit((unsigned char)name[start - 1])) start--;
  if (start > 0 && ispunct((unsigned char)name[start - 1])) start--;
  *length = end - start < THREAD_NAME_LIMIT ? end - start : THREAD_NAME_LIMIT;
  return end - *length;
}

void platform_name_thread(const char *name) {
  char shortened[THREAD_NAME_LIMIT + 1] = {};
  size_t length;
  size_t number = find_number(name, &length);
  size_t moved = number + length > THREAD_NAME_LIMIT ? length : 0;
  size_t kept = strnlen(name, THREAD_NAME_LIMIT - moved);
  while (kept > 0 && (name[kept] & 0xC0) == 0x80) kept--; /* not within a UTF-8 character */
  memcpy(shortened, name, kept);
  memcpy(shortened + kept, name + number, moved);
  pthread_setname_np(pthread_self(), shortened);
}

int platform_set_nice(int nice) {
  return setpriority(PRIO_PROCESS, (id_t)platform_thread_id(), nice) == 0 ? 0 : errno;
}

int platform_set_cpus(const struct cpu_list *cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (size_t cpu = 0; cpu < PLATFORM_MAX_CPUS; cpu++) {
    if (cpus->bits[cpu / 64] >> cpu % 64 & 1) CPU_SET(cpu, &set);
  }
  return pthread_setaffinity_np(pthread_self(), sizeof set, &set);
}

pid_t platform_thread_id() { return (pid_t)syscall(SYS_gettid); }

int64_t platform_cpu_time(pthread_t thread) {
  clockid_t clock;
  return pthread_getcpuclockid(thread, &clock) == 0 ? read_clock(clock) : 0;
}

int64_t platform_starved_time(pid_t thread) {
  char name[32];
  char line[96];
  snprintf(name, sizeof name, "%d/schedstat", (int)thread);
  const char *second =
      read_line("/proc/self/task", name, line, sizeof line) ? strchr(line, ' ') : nullptr;
  return second ? strtoll(second, nullptr, 10) : 0;
}

int platform_flag_open() { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }

void platform_flag_raise(int descriptor) { eventfd_write(descriptor, 1); }

void platform_flag_lower(int descriptor) {
  eventfd_t ignored;
  eventfd_read(descriptor, &ignored);
}

int platform_pipe(int ends[2]) { return pipe2(ends, O_CLOEXEC); }

bool platform_terminal_size(int descriptor, int *columns, int *rows) {
  struct winsize size;
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) return false;
  *columns = size.ws_col > 0 ? size.ws_col : 80;
  *rows = size.ws_row > 0 ? size.ws_row : 24;
  return true;
}

static pid_t parent_of(const char *process) {
  char name[NAME_MAX + sizeof "/stat"];
  char line[256];
  snprintf(name, sizeof name, "%s/stat", process);
  if (!read_line("/proc", name, line, sizeof line)) return 0;
  const char *after_name = strrchr(line, ')');
  return after_name ? (pid_t)strtol(after_name + sizeof ") S", nullptr, 10) : 0;
}

/* Children stay in the terminal's process group, so that they can prompt and hear Ctrl-C. That
 * rules out killing a group. Stopping the parent first keeps it from forking or reaping. */
void platform_kill_tree(pid_t child) {
  kill(child, SIGSTOP);
  DIR *processes = opendir("/proc");
  for (struct dirent *entry; processes && (entry = readdir(processes));) {
    pid_t process = (pid_t)strtol(entry->d_name, nullptr, 10);
    if (process > 0 && parent_of(entry->d_name) == child) platform_kill_tree(process);
  }
  if (processes) closedir(processes);
  kill(child, SIGKILL);
}

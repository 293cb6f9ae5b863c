#include "core/thread.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#include "core/launcher.h"
#include "core/memory.h"
#include "core/object.h"
#include "core/platform.h"

struct launch {
  void (*run)(void *argument);
  void *argument;
  atomic_int *census;
  void *owner;
  size_t stack_size;
};

static thread_local const char *current_name;

/* Each thread that ends joins the one that ended before it, so only the last is left to join. */
static struct {
  pthread_mutex_t lock;
  pthread_t last;
  bool has_last;
  bool is_exiting; /* nobody will join a thread that ends from now on */
} ended = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The wait is short, and safe under the lock: a thread waits for nothing once it is `last`. */
static void join_last() {
  if (ended.has_last) pthread_join(ended.last, nullptr);
  ended.has_last = false;
}

void thread_reap() {
  pthread_mutex_lock(&ended.lock);
  join_last();
  pthread_mutex_unlock(&ended.lock);
}

/* A process can exit without closing its Lua state. */
static void reap_at_exit() {
  pthread_mutex_lock(&ended.lock);
  ended.is_exiting = true;
  join_last();
  pthread_mutex_unlock(&ended.lock);
}

static void watch_exit() { atexit(reap_at_exit); }

void thread_end(atomic_int *census) {
  pthread_mutex_lock(&ended.lock);
  join_last();
  ended.last = pthread_self();
  ended.has_last = !ended.is_exiting;
  if (ended.is_exiting) pthread_detach(ended.last);
  if (census) atomic_fetch_sub(census, 1);
  pthread_mutex_unlock(&ended.lock);
}

static void *thread_main(void *argument) {
  struct launch launch = *(struct launch *)argument;
  memory_free(argument);
  launch.run(launch.argument);
  launcher_leave();
  thread_end(launch.census);
  object_release(launch.owner);
  return nullptr;
}

/* Faults stay open. SIGPIPE does not: stopping a task kills the child that it writes to. */
static void fill_blocked_signals(sigset_t *blocked) {
  static const int own[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGPROF};
  sigfillset(blocked);
  for (size_t i = 0; i < sizeof own / sizeof *own; i++) sigdelset(blocked, own[i]);
}

static int create(void *argument) {
  struct launch *launch = argument;
  size_t stack_size = launch->stack_size;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  int error = stack_size > 0 ? pthread_attr_setstacksize(&attributes, stack_size) : 0;
  sigset_t blocked;
  sigset_t previous;
  fill_blocked_signals(&blocked);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  pthread_t thread;
  if (error == 0) error = pthread_create(&thread, &attributes, thread_main, launch);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  pthread_attr_destroy(&attributes);
  return error;
}

int thread_start(void (*run)(void *argument), void *argument, size_t stack_size, atomic_int *census,
                 void *owner) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_exit);
  struct launch *launch = memory_allocate(sizeof *launch);
  if (!launch) return ENOMEM;
  *launch = (struct launch){run, argument, census, object_retain(owner), stack_size};
  atomic_fetch_add(census, 1);
  int error = launcher_call(create, launch);
  if (error != 0) {
    atomic_fetch_sub(census, 1);
    object_release(owner); /* never the last reference: the caller has one */
    memory_free(launch);
  }
  return error;
}

void thread_set_name(const char *name) {
  current_name = name;
  if (name) platform_name_thread(name);
}

const char *thread_name() { return current_name ? current_name : "main"; }

void thread_reset_after_fork() {
  pthread_mutex_init(&ended.lock, nullptr);
  ended.has_last = false;
  launcher_reset_after_fork();
}

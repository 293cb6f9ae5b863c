#include "core/thread.h"

#include <errno.h>
#include <signal.h>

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

static _Thread_local const char *current_name;

/* Each thread that ends joins the one that ended before it, so only the last is left to join. */
static pthread_mutex_t last_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t last_ended;
static bool has_last_ended;

static void replace_last_ended(const struct launch *ending) {
  pthread_mutex_lock(&last_lock);
  pthread_t previous = last_ended;
  bool had_previous = has_last_ended;
  last_ended = pthread_self();
  has_last_ended = ending != NULL;
  if (ending) atomic_fetch_sub(ending->census, 1);
  pthread_mutex_unlock(&last_lock);
  if (had_previous) pthread_join(previous, NULL);
}

void thread_reap(void) { replace_last_ended(NULL); }

static void *thread_main(void *argument) {
  struct launch launch = *(struct launch *)argument;
  memory_free(argument);
  launch.run(launch.argument);
  launcher_leave();
  replace_last_ended(&launch);
  object_release(launch.owner);
  return NULL;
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
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  pthread_attr_destroy(&attributes);
  return error;
}

int thread_start(void (*run)(void *argument), void *argument, size_t stack_size, atomic_int *census,
                 void *owner) {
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

const char *thread_name(void) { return current_name ? current_name : "main"; }

void thread_reset_after_fork(void) {
  pthread_mutex_init(&last_lock, NULL);
  has_last_ended = false;
  launcher_reset_after_fork();
}

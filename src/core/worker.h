/* One of a pool's threads. The thread owns it, and keeps the pool's memory. */
#pragma once

#include "core/pool.h"

/* Each level spends up to three of the 200 C calls that Lua allows. */
constexpr int NESTING_LIMIT = 80;

/* A task that runs inside another's wait. It lives in that wait's frame. */
struct nested_run {
  struct task *task;
  struct nested_run *outer;
};

struct worker {
  struct pool *pool;
  struct waiter waiter;

  /* Its own thread's. */
  void *driver_state;
  uint64_t tasks_run;
  int depth;
  int64_t task_time; /* the mean of its recent tasks */
  int64_t savings;   /* how much shorter than a wake its recent tasks were */
  bool worn_out;     /* the driver wants a fresh worker */
  bool has_garbage;
  int64_t idle_since;
  int64_t trim_delay;
  struct thread_plan plan;

  /* Under the pool's lock. Only its own thread changes the name, between tasks. */
  char name[THREAD_NAME_SIZE];
  uint64_t index;
  uint64_t id;
  pthread_t thread;
  pid_t thread_id;         /* 0 unless it is serving */
  int64_t cpu_time_before; /* what starting took */
  struct link link;
  struct link sleep_link;
  struct link mail;  /* the task that it was started for, and broadcasts */
  struct task *task; /* the outermost one that it runs */
  bool idle;
  bool searching;
  bool planned;  /* the thread factory is done with it */
  bool starting; /* on its final thread, in `init` */
  bool leaving;
  atomic_bool stop_start;

  struct latch latch;
  struct link deque; /* its forks, the newest last */
  struct nested_run *nested;

  atomic_size_t heap_bytes;
  struct tally tally;
};

static inline struct worker *worker_at(struct link *link) {
  return CONTAINER(link, struct worker, link);
}

/* Under the pool's lock. `first` may be null; worker_spawn returns an errno value. */
int worker_spawn(struct pool *pool, struct task *first);
bool worker_wake_one(struct pool *pool);
void worker_wake_all(struct pool *pool);
void worker_mail(struct worker *worker, struct task *task);
void worker_set_idle(struct worker *worker, bool idle);
void worker_interrupt_start(struct worker *worker);

/* Under the pool's lock: whether a fork is reason enough to start a worker. */
bool worker_is_wanted(const struct pool *pool);

/* Under the pool's lock. With a reference, or null. */
struct task *worker_outermost_running(struct worker *worker, int64_t started_by);

/* The failure of a start that the system refused. */
struct failure *worker_refusal(const char *action, int error);

/* Takes and runs tasks until the worker should retire. */
void worker_serve(struct worker *worker);

/* Forks. The takers return the deque's reference. */
enum admission worker_fork(struct worker *worker, struct task *task);
struct task *worker_take_fork(struct worker *worker, bool newest);
struct task *worker_steal(struct worker *thief);
bool worker_remove_fork(struct task *task);

/* Under the pool's lock: finds another worker for the forks that are left, if there are any. */
void worker_recruit_for_forks(struct pool *pool);

void worker_enter_nested(struct worker *worker, struct nested_run *run);
void worker_leave_nested(struct worker *worker, struct nested_run *run);

/* An untimed wait, in which the worker runs the unstarted tasks that `future` depends on. */
enum join_result { JOIN_SETTLED, JOIN_INTERRUPTED, JOIN_TOO_DEEP, JOIN_NO_MEMORY };
enum join_result worker_help(struct worker *worker, struct future *future, const struct wait *wait,
                             void *where); /* only the running, without the wait */
enum join_result worker_join(struct worker *worker, struct future *future, const struct wait *wait,
                             void *where);

/* The library's record of one Lua state: a host that the program made, or an engine made here. */
#pragma once

#include "core/host.h"
#include "transfer/codec.h"

/* Something that can be stopped: a task, or a worker's start. It lives in its runner's frame. */
struct activation {
  struct activation *outer;
  struct task *task; /* null for a hook */
  atomic_bool *stop; /* null once nothing may stop it */
  unsigned outer_stops;
  const void *outer_function;
  struct code *outer_code;
  int outer_scope;
  int open_calls;     /* since the stop was last raised */
  bool confines_exit; /* os.exit only raises, and does not stop the task */
};

/* A task's `context`. */
struct context {
  struct object object;
  struct message fields;
  char text[]; /* for log lines */
};

struct interpreter {
  struct codec codec;
  lua_State *main;
  struct engine *engine; /* null in a host */
  struct worker *worker; /* null outside workers */
  struct host *host;     /* an engine's is its pool's */
  unsigned generation;
  struct activation *activation;
};

/* This state's record, which is made, as a host's, if there is none. */
struct interpreter *interpreter_open(lua_State *L);
struct interpreter *interpreter_open_for(lua_State *L, struct engine *engine, struct host *host);

static inline struct interpreter *interpreter_of(lua_State *L) {
  return (struct interpreter *)codec_of(L);
}

/* Who owns the pools that this state makes. */
struct host *interpreter_host(lua_State *L, struct interpreter *interpreter);

void activation_begin(struct interpreter *interpreter, struct activation *activation,
                      struct task *task, atomic_bool *stop);

/* The stoppable part of the innermost activation is over. */
void activation_seal(struct interpreter *interpreter);
void activation_end(lua_State *L, struct interpreter *interpreter, struct activation *activation);

/* Whether a stop has been raised in the innermost activation. */
static inline bool activation_is_stopping(const struct interpreter *interpreter) {
  const struct activation *activation = interpreter->activation;
  return activation && interpreter->codec.stops != activation->outer_stops;
}

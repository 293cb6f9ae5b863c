#include "runtime/interpreter.h"

#include "runtime/engine.h"
#include "runtime/interrupt.h"
#include "runtime/library.h"
#include "runtime/process.h"
#include "transfer/error.h"
#include "transfer/handle.h"
#include "transfer/loan.h"
#include "transfer/tracker.h"

/* Finalizers run newest first, so those of handles have run by the time that this one does. */
static int close_interpreter(lua_State *L) {
  struct interpreter *interpreter = lua_touserdata(L, 1);
  bool owns_host = !interpreter->engine && interpreter->generation == process_generation();
  if (interpreter->codec.closed) return 0;
  tracker_close(&interpreter->codec);
  handle_finalize_rest(L, &interpreter->codec);
  codec_close(L, &interpreter->codec);
  if (owns_host && interpreter->host) host_close(interpreter->host);
  loans_settle(L, &interpreter->codec, true);
  return 0;
}

struct interpreter *interpreter_open_for(lua_State *L, struct engine *engine, struct host *host) {
  if (!standard_prepare(library_replacements)) raise_out_of_memory(L);
  struct interpreter *interpreter = codec_open(L, sizeof *interpreter);
  interpreter->codec.tracking_allocator = tracker_prepare(L, engine != nullptr);
  interpreter->engine = engine;
  interpreter->host = host;
  interpreter->generation = process_generation();
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  interpreter->main = lua_tothread(L, -1);
  lua_pop(L, 1);
  error_open(L, &interpreter->codec);
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, close_interpreter);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  codec_register(L);
  return interpreter;
}

struct interpreter *interpreter_open(lua_State *L) {
  struct interpreter *interpreter =
      codec_find(L) ? interpreter_of(L) : interpreter_open_for(L, nullptr, nullptr);
  interpreter_host(L, interpreter);
  return interpreter;
}

/* The child of a fork() leaves its parent's host alone, and starts one of its own. */
struct host *interpreter_host(lua_State *L, struct interpreter *interpreter) {
  if (!interpreter->host || interpreter->generation != process_generation()) {
    interpreter->host = allocated(L, host_open());
    interpreter->generation = process_generation();
  }
  return interpreter->host;
}

static void show_task(struct interpreter *interpreter, const struct task *task) {
  const struct context *context = task ? task_heading(task)->context : nullptr;
  interpreter->codec.task = task;
  log_set_context(context ? context->text : nullptr);
}

void activation_begin(struct interpreter *interpreter, struct activation *activation,
                      struct task *task, atomic_bool *stop) {
  struct codec *codec = &interpreter->codec;
  *activation = (struct activation){
      interpreter->activation, task,         stop, codec->stops, codec->running_function,
      codec->running_code,     codec->scope, 0,    false};
  codec->scope = LUA_NOREF;
  interpreter->activation = activation;
  show_task(interpreter, task);
  if (interpreter->engine) interrupt_rearm(interpreter->engine);
}

void activation_end(lua_State *L, struct interpreter *interpreter, struct activation *activation) {
  struct codec *codec = &interpreter->codec;
  if (codec->scope != LUA_NOREF) luaL_unref(L, LUA_REGISTRYINDEX, codec->scope);
  codec->scope = activation->outer_scope;
  codec->stops = activation->outer_stops;
  codec->running_function = activation->outer_function;
  codec->running_code = activation->outer_code;
  interpreter->activation = activation->outer;
  show_task(interpreter, activation->outer ? activation->outer->task : nullptr);
  if (interpreter->engine) interrupt_rearm(interpreter->engine);
}

void activation_seal(struct interpreter *interpreter) {
  struct activation *activation = interpreter->activation;
  bool was_stopped = activation_is_stopping(interpreter) || atomic_load(activation->stop);
  if (interpreter->engine) process_disown(interpreter->engine, activation->stop, was_stopped);
  activation->stop = nullptr;
  interpreter->codec.running_function = nullptr;
}

/* Sends a record of each task to a channel, for lua/luapool/trace.lua to write out. */
#include "binding/binding.h"
#include "core/channel.h"
#include "core/worker.h"
#include "transfer/transfer.h"

/* Tasks wait for a writer that is behind, but not for one that is stuck. */
constexpr int64_t PATIENCE = SECOND;

static struct {
  struct latch lock;
  struct channel *channel; /* kept */
  unsigned generation;
  atomic_bool is_stuck;
  atomic_llong dropped;
} tracing;

/* The numbers, then the names with terminators: "jjjjzzzz" to string.unpack. */
static void describe(struct buffer *record, const struct task *task, enum future_status status,
                     int64_t ended_at) {
  static const char *const statuses[] = {"done", "failed", "cancelled"};
  const struct worker *worker = ended_at ? task->worker : nullptr;
  int64_t started_at = ended_at ? task->started_at : platform_now();
  lua_Integer numbers[] = {worker ? (lua_Integer)worker->id : -(ended_at == 0), started_at,
                           ended_at ? ended_at - started_at : 0,
                           task->queued_at ? started_at - task->queued_at : 0};
  const char *names[] = {statuses[status - FUTURE_DONE], task_name(task), task->future.pool->name,
                         thread_name()};
  buffer_add(record, numbers, sizeof numbers);
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    buffer_add(record, names[i], strlen(names[i]) + 1);
}

static void send(struct channel *channel, const struct buffer *record) {
  struct message message = {};
  struct wait wait = {.deadline = tracing.is_stuck ? 0 : platform_now() + PATIENCE};
  bool is_made = !record->failed && transfer_string(&message, record->bytes, record->size);
  enum channel_result result = is_made ? channel_send(channel, &message, &wait) : CHANNEL_NO_MEMORY;
  if (tracing.is_stuck != (result == CHANNEL_TIMEOUT)) tracing.is_stuck = result == CHANNEL_TIMEOUT;
  if (result == CHANNEL_DONE) return;
  tracing.dropped += result != CHANNEL_CLOSED;
  message_clear(&message);
}

static void trace_task(const struct task *task, enum future_status status, int64_t ended_at) {
  if (task->future.pool->host->front || tracing.generation != process_generation()) return;
  latch_close(&tracing.lock);
  struct channel *channel = object_retain(tracing.channel);
  latch_open(&tracing.lock);
  if (!channel) return;
  char storage[512];
  struct buffer record = BUFFER_OVER(storage);
  describe(&record, task, status, ended_at);
  send(channel, &record);
  buffer_free(&record);
  object_release(channel);
}

/* Returns false if another trace is being recorded. */
static int start_tracing(lua_State *L) {
  struct channel *channel = check_self(L, OBJECT_CHANNEL);
  if (tracing.generation != process_generation()) {
    tracing.lock = (struct latch){};
    tracing.channel = nullptr;
    tracing.generation = process_generation();
  }
  latch_close(&tracing.lock);
  bool is_free = !tracing.channel;
  if (is_free) {
    tracing.channel = object_retain(channel);
    tracing.dropped = 0;
    current_tracer = trace_task;
  }
  latch_open(&tracing.lock);
  lua_pushboolean(L, is_free);
  return 1;
}

/* Closes the channel, and returns how many records it missed. */
static int stop_tracing(lua_State *L) {
  struct channel *channel = check_self(L, OBJECT_CHANNEL);
  latch_close(&tracing.lock);
  bool is_current = tracing.channel == channel;
  lua_Integer dropped = is_current ? tracing.dropped : 0;
  if (is_current) {
    tracing.channel = nullptr;
    current_tracer = nullptr;
  }
  latch_open(&tracing.lock);
  channel_close(channel);
  if (is_current) object_release(channel);
  lua_pushinteger(L, dropped);
  return 1;
}

const luaL_Reg trace_functions[] = {
    {"start_tracing", start_tracing}, {"stop_tracing", stop_tracing}, {nullptr, nullptr}};

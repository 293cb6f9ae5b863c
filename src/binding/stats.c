/* pool:stats(), and what a pool prints as. */
#include "binding/binding.h"
#include "core/snapshot.h"

constexpr int SPARE_WORKERS = 4;

static struct pool_snapshot *push_snapshot(lua_State *L, struct pool *pool) {
  for (;; lua_pop(L, 1)) {
    int room = pool_load(pool).threads + SPARE_WORKERS;
    size_t size = sizeof(struct pool_snapshot) + (size_t)room * sizeof(struct worker_snapshot);
    struct pool_snapshot *snapshot = memset(lua_newuserdatauv(L, size, 0), 0, size);
    if (pool_take_snapshot(pool, snapshot, room)) return snapshot;
  }
}

static void set_times(lua_State *L, const char *key, const struct histogram *histogram) {
  uint64_t count = histogram_count(histogram);
  lua_createtable(L, 0, 6);
  set_integer(L, "count", (lua_Integer)count);
  lua_pushnumber(L, count > 0 ? (lua_Number)histogram->total / (lua_Number)count / SECOND : 0);
  lua_setfield(L, -2, "mean");
  set_seconds(L, "p50", (int64_t)histogram_percentile(histogram, 50));
  set_seconds(L, "p95", (int64_t)histogram_percentile(histogram, 95));
  set_seconds(L, "p99", (int64_t)histogram_percentile(histogram, 99));
  set_seconds(L, "max", (int64_t)histogram->largest);
  lua_setfield(L, -2, key);
}

static void set_workers(lua_State *L, const struct pool_snapshot *snapshot) {
  lua_createtable(L, snapshot->worker_count, 0);
  for (int i = 0; i < snapshot->worker_count; i++) {
    const struct worker_snapshot *worker = &snapshot->workers[i];
    lua_createtable(L, 0, 4);
    set_string(L, "name", worker->name);
    set_integer(L, "index", (lua_Integer)worker->index);
    set_integer(L, "heap", (lua_Integer)worker->heap_bytes);
    if (*worker->task) set_string(L, "task", worker->task);
    if (*worker->task) set_seconds(L, "elapsed", worker->elapsed);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "workers");
}

static void set_load(lua_State *L, const struct pool_load *load) {
  set_string(L, "state", pool_state_name(load->state));
  set_integer(L, "core", load->core);
  push_capacity(L, load->max == POOL_ANY_THREADS ? POOL_UNBOUNDED : (size_t)load->max);
  lua_setfield(L, -2, "max");
  push_capacity(L, load->capacity);
  lua_setfield(L, -2, "capacity");
  set_integer(L, "threads", load->threads);
  set_integer(L, "active", load->active);
  set_integer(L, "largest", load->largest);
  set_integer(L, "queued", (lua_Integer)load->queued);
  set_integer(L, "scheduled", (lua_Integer)load->scheduled);
}

static int stats(lua_State *L) {
  static const char *const counters[] = {"done",      "failed",   "cancelled",
                                         "submitted", "rejected", "steals"};
  struct pool *pool = check_self(L, OBJECT_POOL);
  const struct pool_snapshot *snapshot = push_snapshot(L, pool);
  lua_createtable(L, 0, 20);
  set_string(L, "name", pool->name);
  set_load(L, &snapshot->load);
  for (int i = 0; i <= TALLY_STEALS; i++) {
    set_integer(L, counters[i], (lua_Integer)snapshot->tally.counters[i]);
  }
  set_times(L, "wait", &snapshot->tally.wait);
  set_times(L, "run", &snapshot->tally.run);
  set_workers(L, snapshot);
  return 1;
}

/* What sizing and alerts need beyond the statistics. Takes a pool, a wait that is too long,
 * and whether to ask the system how long the workers have waited for a CPU. */
static int observe(lua_State *L) {
  struct pool_snapshot *snapshot = push_snapshot(L, check_self(L, OBJECT_POOL));
  const struct tally *tally = &snapshot->tally;
  if (lua_toboolean(L, 3)) snapshot_add_starved_time(snapshot);
  lua_createtable(L, 0, 20);
  set_load(L, &snapshot->load);
  set_workers(L, snapshot);
  set_integer(L, "rejected", (lua_Integer)tally->counters[TALLY_REJECTED]);
  set_integer(L, "runs", (lua_Integer)histogram_count(&tally->run));
  set_integer(L, "long_waits",
              (lua_Integer)histogram_count_above(&tally->wait, check_seconds(L, 2, "the wait")));
  set_boolean(L, "has_blocked_submitters", snapshot->load.has_blocked_submitters);
  set_seconds(L, "longest_wait", snapshot->longest_wait);
  set_seconds(L, "busy", (int64_t)tally->counters[TALLY_BUSY_TIME]);
  set_seconds(L, "computing", (int64_t)tally->counters[TALLY_CPU_TIME]);
  set_seconds(L, "starved", (int64_t)tally->counters[TALLY_STARVED_TIME]);
  return 1;
}

static int pool_tostring(lua_State *L) {
  struct pool *pool = check_self(L, OBJECT_POOL);
  struct pool_load load = pool_load(pool);
  lua_pushfstring(L, "luapool.pool %s (%s, %d threads, %d active, %I queued)", pool->name,
                  pool_state_name(load.state), load.threads, load.active, (lua_Integer)load.queued);
  return 1;
}

const luaL_Reg stats_methods[] = {
    {"stats", stats}, {"__tostring", pool_tostring}, {nullptr, nullptr}};
const luaL_Reg stats_functions[] = {{"observe", observe}, {nullptr, nullptr}};

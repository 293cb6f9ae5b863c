#include "binding/setup.h"

#include <stdio.h>

#include "binding/binding.h"
#include "binding/rejection.h"
#include "runtime/driver.h"
#include "transfer/search_path.h"
#include "transfer/transfer.h"

constexpr int DEFAULT_CAPACITY = 1024;
constexpr int64_t DEFAULT_KEEP_ALIVE = 60 * SECOND;

/* The options that a call gave, as a configuration and a mask of its fields. */
struct change {
  struct pool_config config;
  bool has_core, has_max, has_capacity, has_keep_alive, has_core_timeout, has_growth, has_policy;
  bool has_alerts, has_autosize;
  bool is_automatic; /* void unless `autosize` is still what `config` has */
  int handler;       /* the stack index of a handler, which its packed form follows; or 0 */
};

/* Pushes the option, and returns whether it was given. */
static bool push_option(lua_State *L, int options, const char *name) {
  return lua_getfield(L, options, name) != LUA_TNIL;
}

static int to_thread_count(lua_State *L, const char *name) {
  size_t count = check_capacity(L, -1, name);
  return count <= POOL_MAX_THREADS ? (int)count : POOL_ANY_THREADS;
}

static void read_policy(lua_State *L, struct change *change) {
  if (lua_type(L, -1) == LUA_TSTRING) {
    change->config.policy = luaL_checkoption(L, -1, nullptr, policy_names);
    return;
  }
  change->handler = lua_gettop(L);
  const struct handle *pool = handle_test(L, 1);
  push_packed_handler(L, change->handler, pool ? pool->object : nullptr);
  change->config.policy = POLICY_HANDLER;
  change->config.handler = keeper_object(L, -1);
}

/* Both come as lists of numbers. */
static void read_supervision(lua_State *L, int options, struct change *change) {
  change->has_alerts = push_option(L, options, "alerts");
  for (int i = 0; lua_istable(L, -1) && i < POOL_ALERT_KINDS; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, -1, i + 1);
    change->config.alerts[i] = lua_tonumber(L, -1);
  }
  change->is_automatic = push_option(L, options, "is_automatic");
  change->has_autosize = push_option(L, options, "autosize");
  for (int i = 0; lua_istable(L, -1) && i < 2; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, -1, i + 1);
    change->config.autosize[i] = to_thread_count(L, "autosize");
  }
}

static struct change read_change(lua_State *L, int options) {
  struct change change = {};
  struct pool_config *config = &change.config;
  luaL_checktype(L, options, LUA_TTABLE);
  luaL_checkstack(L, 2 * LUA_MINSTACK, nullptr);
  change.has_core = push_option(L, options, "core");
  if (change.has_core) config->core = to_thread_count(L, "core");
  change.has_max = push_option(L, options, "max");
  if (change.has_max) config->max = to_thread_count(L, "max");
  change.has_capacity = push_option(L, options, "queue");
  if (change.has_capacity) config->capacity = check_capacity(L, -1, "queue");
  change.has_keep_alive = push_option(L, options, "keep_alive");
  if (change.has_keep_alive) config->keep_alive = check_seconds(L, -1, "keep_alive");
  change.has_core_timeout = push_option(L, options, "core_timeout");
  config->core_timeout = lua_toboolean(L, -1);
  change.has_growth = push_option(L, options, "growth");
  config->eager = change.has_growth && strcmp(luaL_checkstring(L, -1), "eager") == 0;
  read_supervision(L, options, &change);
  change.has_policy = push_option(L, options, "on_reject");
  if (change.has_policy) read_policy(L, &change);
  return change;
}

/* Leaves the merged configuration in the change too, for an error message. */
static bool merge(struct pool_config *config, void *context) {
  struct change *change = context;
  const struct pool_config *given = &change->config;
  if (change->is_automatic &&
      memcmp(config->autosize, given->autosize, sizeof config->autosize) != 0)
    return true;
  if (change->has_core) config->core = given->core;
  if (change->has_max) config->max = given->max;
  if (change->has_capacity) config->capacity = given->capacity;
  if (change->has_keep_alive) config->keep_alive = given->keep_alive;
  if (change->has_core_timeout) config->core_timeout = given->core_timeout;
  if (change->has_growth) config->eager = given->eager;
  if (change->has_policy) config->policy = given->policy;
  if (change->has_policy) config->handler = given->handler;
  if (change->has_alerts) memcpy(config->alerts, given->alerts, sizeof config->alerts);
  if (change->has_autosize) memcpy(config->autosize, given->autosize, sizeof config->autosize);
  change->config = *config;
  return config->max >= 1 && config->core <= config->max;
}

[[noreturn]] static void refuse_sizes(lua_State *L, const struct pool_config *config) {
  raise_usage(L, "core (%d) cannot be above max (%d); set both, with core at most max",
              config->core, config->max);
}

static void check_policy(lua_State *L, const struct change *change, const struct setup *setup) {
  bool runs_in_caller = change->has_policy && change->config.policy == POLICY_CALLER_RUNS;
  if (runs_in_caller && setup->has_init) raise_usage(L, CALLER_RUNS_WITH_INIT);
}

static void finish_change(lua_State *L, int handle, const struct change *change) {
  const struct pool_config *config = &change->config;
  struct handle *own = lua_touserdata(L, handle);
  const struct pool *pool = own->object;
  if (change->has_policy) own->lingers = change->handler != 0;
  if (change->handler) remember_handler(L, handle, change->handler + 1, change->handler);
  bool touches_growth =
      change->has_core || change->has_max || change->has_capacity || change->has_growth;
  int reachable = config->core > 0 ? config->core : 1;
  if (touches_growth && config->capacity == POOL_UNBOUNDED && !config->eager &&
      config->max > reachable) {
    log_format(LOG_WARN,
               "pool %s: an unbounded queue never fills, so the pool stays at %d of its max %d "
               "threads; set growth = \"eager\" or bound the queue",
               pool->name, reachable, config->max);
  }
}

/* Returns a bit for each of the named hooks that is given. */
static unsigned encode_hooks(lua_State *L, int options, const char *const *names,
                             struct message *message) {
  struct encoding encoding = {.first = lua_gettop(L) + 1, .names = names};
  unsigned given = 0;
  for (; names[encoding.count]; encoding.count++) {
    given |= (unsigned)push_option(L, options, names[encoding.count]) << (encoding.count + 1);
  }
  if (given) transfer_encode(L, codec_of(L), &encoding, message);
  lua_pop(L, encoding.count);
  return given;
}

static void read_name_format(lua_State *L, int options, struct setup *setup) {
  setup->has_name_format = push_option(L, options, "name_prefix");
  snprintf(setup->prefix, sizeof setup->prefix, "%s", luaL_optstring(L, -1, ""));
  push_option(L, options, "name_suffix");
  snprintf(setup->suffix, sizeof setup->suffix, "%s", luaL_optstring(L, -1, ""));
  push_option(L, options, "name_digits");
  setup->digits = (int)lua_tointeger(L, -1);
  lua_pop(L, 3);
}

static lua_Integer read_number(lua_State *L, int options, const char *name) {
  push_option(L, options, name);
  lua_Integer number = lua_isboolean(L, -1) ? lua_toboolean(L, -1) : lua_tointeger(L, -1);
  lua_pop(L, 1);
  return number;
}

/* Pushes a keeper of the setup. */
static struct pool_traits push_traits(lua_State *L, int options) {
  static const char *const worker_hooks[] = {"init", "on_exit", "before", "after", nullptr};
  static const char *const service_hooks[] = {"on_error", "on_terminated", "on_alert", nullptr};
  static const char *const factory[] = {"thread_factory", nullptr};
  void **keeper = keeper_new(L);
  struct setup *setup = *keeper = allocated(L, setup_new(luaopen_luapool_core));
  setup->search_path = object_retain(search_path_current(L, codec_of(L)));
  setup->memory_limit = (size_t)read_number(L, options, "memory_limit");
  read_name_format(L, options, setup);
  unsigned in_workers = encode_hooks(L, options, worker_hooks, &setup->worker_hooks);
  unsigned in_service = encode_hooks(L, options, service_hooks, &setup->service_hooks);
  setup->has_init = in_workers & 1U << HOOK_INIT;
  setup->has_task_hooks = in_workers & (1U << HOOK_BEFORE | 1U << HOOK_AFTER);
  setup->has_on_alert = in_service & 1U << HOOK_ON_ALERT;
  return (struct pool_traits){
      .max_tasks = (uint64_t)read_number(L, options, "max_tasks"),
      .daemon = read_number(L, options, "daemon"),
      .is_common = read_number(L, options, "is_common"),
      .is_kept = read_number(L, options, "is_kept"),
      .has_thread_factory = encode_hooks(L, options, factory, &setup->factory),
      .has_on_error = in_service & 1U << HOOK_ON_ERROR,
      .has_on_terminated = in_service & 1U << HOOK_ON_TERMINATED,
      .setup = setup};
}

static struct pool_config default_config(const struct change *change) {
  int core = change->has_core ? change->config.core : 0;
  /* Below `core`, every task starts a thread, which an endless `max` must not imply. */
  bool has_finite_max = change->has_max && change->config.max != POOL_ANY_THREADS;
  if (!change->has_core) core = has_finite_max ? change->config.max : platform_cpu_count();
  return (struct pool_config){core, core > 0 ? core : 1, DEFAULT_CAPACITY, DEFAULT_KEEP_ALIVE,
                              .policy = POLICY_ABORT};
}

static int new_pool(lua_State *L) {
  struct interpreter *interpreter = interpreter_of(L);
  struct change change = read_change(L, 1);
  struct pool_config config = default_config(&change);
  if (!merge(&config, &change)) refuse_sizes(L, &config);
  struct pool_traits traits = push_traits(L, 1);
  check_policy(L, &change, traits.setup);
  const char *name = push_option(L, 1, "name") ? luaL_checkstring(L, -1) : nullptr;
  struct host *host = interpreter_host(L, interpreter);
  if (read_number(L, 1, "is_backstage")) host = host_backstage(host);
  if (!host) raise_usage(L, "cannot start a thread: the program is ending, or out of memory");
  struct handle *handle = handle_new(L, &interpreter->codec, OBJECT_POOL);
  struct pool *made = allocated(L, pool_new(host, &lua_driver, &config, &traits));
  object_retain(traits.setup);
  object_hold(made); /* once it is listed, another thread may take a handle and drop it */
  struct pool *pool = host_add_pool(made, name);
  if (pool) handle_adopt(L, handle, pool);
  if (pool != made) pool_shutdown(made);
  object_drop(made);
  object_release(made);
  if (!pool) raise_usage(L, "cannot make a pool: the program is ending");
  handle_remember(L, -1);
  finish_change(L, lua_gettop(L), &change);
  return 1;
}

static int configure(lua_State *L) {
  struct pool *pool = check_self(L, OBJECT_POOL);
  struct change change = read_change(L, 2);
  check_policy(L, &change, pool->traits.setup);
  if (!pool_configure(pool, merge, &change)) refuse_sizes(L, &change.config);
  finish_change(L, 1, &change);
  return 0;
}

[[gnu::noinline]] struct pool *push_common_pool(lua_State *L, struct interpreter *interpreter) {
  void **keeper = keeper_new(L);
  *keeper = host_common_pool(interpreter_host(L, interpreter));
  if (*keeper) {
    handle_push(L, &interpreter->codec, *keeper);
    object_release(*keeper);
    *keeper = nullptr;
  } else {
    lua_pushcfunction(L, new_pool);
    lua_newtable(L);
    set_string(L, "name", "common");
    set_string(L, "on_reject", policy_names[POLICY_BLOCK]);
    set_integer(L, "is_common", true);
    set_integer(L, "is_kept", true);
    lua_call(L, 1, 1);
  }
  lua_remove(L, -2);
  return ((const struct handle *)lua_touserdata(L, -1))->object;
}

static int common(lua_State *L) {
  push_common_pool(L, interpreter_of(L));
  return 1;
}

const luaL_Reg setup_functions[] = {
    {"new_pool", new_pool}, {"configure", configure}, {"common", common}, {nullptr, nullptr}};

/* What the library's own Lua needs in order to look after a pool. */
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "binding/binding.h"
#include "binding/rejection.h"
#include "core/snapshot.h"
#include "runtime/driver.h"
#include "transfer/transfer.h"

static void set_supervision(lua_State *L, const struct pool_config *config) {
  lua_createtable(L, POOL_ALERT_KINDS, 0);
  for (int i = 0; i < POOL_ALERT_KINDS; i++) {
    lua_pushnumber(L, config->alerts[i]);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "alerts");
  lua_createtable(L, 2, 0);
  for (int i = 0; i < 2; i++) {
    lua_pushinteger(L, config->autosize[i]);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "autosize");
}

/* What a map needs to know. Returns `core`, the most workers that it may have, and whether their
 * memory is limited. */
static int limits(lua_State *L) {
  struct pool *pool = check_self(L, OBJECT_POOL);
  struct pool_config config = pool_config(pool);
  object_release(config.handler);
  lua_pushinteger(L, config.core);
  lua_pushinteger(L, config.max > config.autosize[1] ? config.max : config.autosize[1]);
  lua_pushboolean(L, ((const struct setup *)pool->traits.setup)->memory_limit > 0);
  return 3;
}

/* Options in the form in which new_pool takes them, with 0 for a limit that is not set. */
static int settings(lua_State *L) {
  struct pool *pool = check_self(L, OBJECT_POOL);
  const struct setup *setup = pool->traits.setup;
  struct pool_config config = pool_config(pool);
  object_release(config.handler);
  lua_createtable(L, 0, 16);
  set_integer(L, "core", config.core);
  set_integer(L, "max", config.max);
  set_supervision(L, &config);
  set_integer(L, "memory_limit", (lua_Integer)setup->memory_limit);
  set_integer(L, "max_tasks", (lua_Integer)pool->traits.max_tasks);
  set_boolean(L, "daemon", pool->traits.daemon);
  set_boolean(L, "is_kept", pool->traits.is_kept && !pool->traits.is_common);
  set_boolean(L, "has_handler", config.policy == POLICY_HANDLER);
  set_boolean(L, "has_init", setup->has_init);
  set_boolean(L, "has_on_alert", setup->has_on_alert);
  if (!setup->has_name_format) return 1;
  set_string(L, "name_prefix", setup->prefix);
  set_string(L, "name_suffix", setup->suffix);
  set_integer(L, "name_digits", setup->digits);
  return 1;
}

/* Returns true to the first caller only. */
static int claim_supervision(lua_State *L) {
  struct pool *pool = check_self(L, OBJECT_POOL);
  lua_pushboolean(L, !atomic_exchange(&pool->is_supervised, true));
  return 1;
}

static int longest_queue(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)pool_take_longest_queue(check_self(L, OBJECT_POOL)));
  return 1;
}

/* Where a path's links lead; or nil and a reason, if something other than a file is there. */
static int resolve_file(lua_State *L) {
  char resolved[PATH_MAX];
  struct stat status;
  const char *path = luaL_checkstring(L, 1);
  if (!realpath(path, resolved) || stat(resolved, &status) != 0) return 1;
  lua_pushstring(L, S_ISREG(status.st_mode) ? resolved : nullptr);
  lua_pushstring(L, S_ISREG(status.st_mode) ? nullptr : "it is not a regular file");
  return 2;
}

/* For a background job: whether the program's own pools have finished for good. */
static int is_exiting(lua_State *L) {
  lua_pushboolean(L, interpreter_of(L)->host->closed);
  return 1;
}

/* From now on this state's handle does not keep the pool running. */
static int loosen(lua_State *L) {
  struct handle *handle = check_self_handle(L, OBJECT_POOL);
  if (!handle->holds) return 0;
  handle->holds = false;
  object_drop(object_retain(handle->object));
  return 0;
}

static int post_alert(lua_State *L) {
  const struct handle *handle = check_self_handle(L, OBJECT_POOL);
  struct message alert = {};
  luaL_checktype(L, 2, LUA_TTABLE);
  transfer_encode(L, handle->codec, &(struct encoding){.first = 2, .count = 1, .noun = "the alert"},
                  &alert);
  report_alert(handle->object, &alert);
  return 0;
}

const luaL_Reg supervision_functions[] = {{"settings", settings},
                                          {"limits", limits},
                                          {"claim_supervision", claim_supervision},
                                          {"longest_queue", longest_queue},
                                          {"resolve_file", resolve_file},
                                          {"is_exiting", is_exiting},
                                          {"loosen", loosen},
                                          {"post_alert", post_alert},
                                          {nullptr, nullptr}};

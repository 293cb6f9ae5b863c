#include "binding/view.h"

#include "binding/binding.h"
#include "binding/context.h"

/* Its user values keep what it points at. */
struct view {
  const void *seal; /* quicker to check than its metatable */
  const struct handle *pool;
  const struct handle *options;
  const struct handle *context; /* optional */
  lua_Integer identity;         /* which its copies share */
};

enum { VIEW_POOL = 1, VIEW_SETTINGS, VIEW_OPTIONS, VIEW_CONTEXT };

static const char seal;

bool test_target(lua_State *L, int index, struct target *target) {
  void *memory = lua_touserdata(L, index);
  size_t size = memory ? lua_rawlen(L, index) : 0;
  const struct view *view = size == sizeof *view ? memory : nullptr;
  if (view && view->seal != &seal) return false;
  const struct handle *handle = view ? view->pool : handle_in_userdata(memory, size);
  if (!handle || handle->kind != OBJECT_POOL) return false;
  *target =
      (struct target){.interpreter = interpreter_at(handle), .pool = handle_object(L, handle)};
  if (view) target->options = view->options->object;
  if (view && view->context) target->context = view->context->object;
  return true;
}

struct target check_self_target(lua_State *L) {
  struct target target;
  if (!test_target(L, 1, &target)) raise_bad_self(L, "pool");
  return target;
}

struct target check_submitting_target(lua_State *L) {
  struct target target = check_self_target(L);
  const struct task *task = target.interpreter->codec.task;
  if (!target.context || !task || !task->future.context) return target;
  lua_getfield(L, 1, "inheriting");
  lua_pushvalue(L, 1);
  lua_call(L, 1, 1);
  lua_replace(L, 1);
  return check_self_target(L);
}

static int64_t optional_seconds(lua_State *L, int settings, const char *name) {
  int64_t time = lua_getfield(L, settings, name) == LUA_TNIL ? NEVER : check_seconds(L, -1, name);
  lua_pop(L, 1);
  return time;
}

static void push_options(lua_State *L, int settings) {
  static const struct object_type type = {};
  size_t size = 0;
  lua_getfield(L, settings, "name");
  const char *name = lua_tolstring(L, -1, &size);
  void **keeper = keeper_new(L);
  struct task_options *options = *keeper =
      allocated(L, object_new(&type, sizeof *options + size + 1));
  if (name) options->name = memcpy(options->text, name, size);
  lua_remove(L, -2);
  options->expires = optional_seconds(L, settings, "expires");
  options->time_limit = optional_seconds(L, settings, "time_limit");
  lua_getfield(L, settings, "priority");
  options->priority = lua_tointeger(L, -1);
  lua_pop(L, 1);
}

static const struct handle *keep(lua_State *L, int slot) {
  const struct handle *handle = lua_touserdata(L, -1);
  lua_setiuservalue(L, -2, slot);
  return handle;
}

/* Takes a pool, settings that Lua has checked, and for a copy from another state its identity. */
static int new_view(lua_State *L) {
  check_object(L, 1, OBJECT_POOL, "the pool");
  luaL_checktype(L, 2, LUA_TTABLE);
  lua_settop(L, 3);
  bool has_context = lua_getfield(L, 2, "context") == LUA_TTABLE;
  struct view *view = lua_newuserdatauv(L, sizeof *view, VIEW_CONTEXT);
  view->seal = nullptr;
  view->identity = lua_isnil(L, 3) ? (lua_Integer)unique_number() : lua_tointeger(L, 3);
  lua_pushvalue(L, 1);
  view->pool = keep(L, VIEW_POOL);
  lua_pushvalue(L, 2);
  keep(L, VIEW_SETTINGS);
  push_options(L, 2);
  view->options = keep(L, VIEW_OPTIONS);
  if (has_context) push_context(L, 4);
  view->context = has_context ? keep(L, VIEW_CONTEXT) : nullptr;
  luaL_setmetatable(L, VIEW_TYPE);
  view->seal = &seal;
  return 1;
}

/* The pool behind a pool or a view, and a view's settings. */
static int view_parts(lua_State *L) {
  if (handle_test(L, 1)) {
    lua_settop(L, 1);
    return 1;
  }
  luaL_checkudata(L, 1, VIEW_TYPE);
  lua_getiuservalue(L, 1, VIEW_POOL);
  lua_getiuservalue(L, 1, VIEW_SETTINGS);
  return 2;
}

static int view_transfer(lua_State *L) {
  const struct view *view = luaL_checkudata(L, 1, VIEW_TYPE);
  lua_pushcfunction(L, new_view);
  lua_getiuservalue(L, 1, VIEW_POOL);
  lua_getiuservalue(L, 1, VIEW_SETTINGS);
  lua_pushinteger(L, view->identity);
  return 4;
}

static int view_equals(lua_State *L) {
  const struct view *left = luaL_testudata(L, 1, VIEW_TYPE);
  const struct view *right = luaL_testudata(L, 2, VIEW_TYPE);
  lua_pushboolean(L, left && right && left->identity == right->identity);
  return 1;
}

static int view_tostring(lua_State *L) {
  struct target target = check_self_target(L);
  const char *name = target.options ? target.options->name : nullptr;
  lua_pushfstring(L, "luapool.view of pool %s%s%s", target.pool->name, name ? " for task " : "",
                  name ? name : "");
  return 1;
}

const luaL_Reg view_functions[] = {
    {"view", new_view}, {"view_parts", view_parts}, {nullptr, nullptr}};
const luaL_Reg view_methods[] = {{"__tostring", view_tostring},
                                 {"__transfer", view_transfer},
                                 {"__eq", view_equals},
                                 {nullptr, nullptr}};

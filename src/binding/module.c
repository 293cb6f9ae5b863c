/* Opens "luapool.core". A state opens it once, however often package.loaded is rolled back. */
#include "binding/binding.h"

constexpr int MOST_PARTS = 3;
constexpr int OTHER_FIELDS = 4;

struct type {
  const char *name;
  enum object_kind kind;
  const char *registry_name; /* for a userdata that is no handle */
  const luaL_Reg *parts[MOST_PARTS];
};

static const struct type types[] = {
    {"pool", OBJECT_POOL, nullptr, {pool_methods, stats_methods, submit_methods}},
    {"future", OBJECT_FUTURE, nullptr, {future_methods, combine_methods, callback_methods}},
    {"channel", OBJECT_CHANNEL, nullptr, {channel_methods}},
    {"counter", OBJECT_COUNTER, nullptr, {counter_methods}},
    {"store", OBJECT_STORE, nullptr, {store_methods}},
    {"array", OBJECT_ARRAY, nullptr, {array_methods}},
    {"share", OBJECT_SHARE, nullptr, {share_methods}},
    {"internal", OBJECT_INTERNAL, nullptr, {nullptr}},
    {"view", OBJECT_INTERNAL, VIEW_TYPE, {view_methods, submit_methods}},
    {"task", OBJECT_INTERNAL, REJECTED_TYPE, {rejected_methods}},
    {"mailbox", OBJECT_INTERNAL, MAILBOX_TYPE, {mailbox_methods}}};

static const luaL_Reg *const function_lists[] = {basic_functions,
                                                 pool_functions,
                                                 setup_functions,
                                                 view_functions,
                                                 submit_functions,
                                                 rejection_functions,
                                                 future_functions,
                                                 combine_functions,
                                                 mailbox_functions,
                                                 callback_functions,
                                                 channel_functions,
                                                 counter_functions,
                                                 store_functions,
                                                 array_functions,
                                                 share_functions,
                                                 stats_functions,
                                                 supervision_functions,
                                                 trace_functions,
                                                 command_functions,
                                                 relay_functions,
                                                 chunk_functions,
                                                 chunk_outcome_functions,
                                                 nullptr};

static const char *name_in(const luaL_Reg *list, lua_CFunction function) {
  while (list && list->name && list->func != function) list++;
  return list ? list->name : nullptr;
}

/* Tables are made at their full size: growing them took a tenth of a worker's start. */
static int count_entries(const luaL_Reg *const *lists, size_t most_lists) {
  int count = 0;
  for (size_t i = 0; i < most_lists && lists[i]; i++) {
    for (const luaL_Reg *entry = lists[i]; entry->name; entry++) count++;
  }
  return count;
}

const char *binding_name_of(lua_CFunction function) {
  const char *name = nullptr;
  for (const luaL_Reg *const *list = function_lists; !name && *list; list++)
    name = name_in(*list, function);
  for (size_t i = 0; !name && i < sizeof types / sizeof *types * MOST_PARTS; i++) {
    name = name_in(types[i / MOST_PARTS].parts[i % MOST_PARTS], function);
  }
  return name;
}

/* Printing must not raise, even for a handle that can no longer be used, and a name in the text
 * must not steer the terminal. */
static int describe_handle(lua_State *L) {
  const struct handle *handle = handle_test(L, 1);
  if (handle && !handle_is_usable(handle)) {
    lua_pushfstring(
        L, "luapool.%s (%s)", handle_kind_names[handle->kind],
        handle->generation == process_generation() ? "finalized" : "of the parent process");
    return 1;
  }
  lua_tocfunction(L, lua_upvalueindex(1))(L);
  push_printable(L, -1);
  return 1;
}

int push_method(lua_State *L) {
  lua_pushvalue(L, 2);
  lua_rawget(L, lua_upvalueindex(1));
  return 1;
}

void push_library_module(lua_State *L, const char *name) {
  lua_getglobal(L, "require");
  lua_pushstring(L, name);
  lua_call(L, 1, 1);
}

/* A worker loads the methods that are written in Lua only when a task first asks for one. */
static int load_missing_method(lua_State *L) {
  push_library_module(L, "luapool");
  lua_pop(L, 1);
  lua_rawget(L, 1);
  return 1;
}

/* With the metatable, then the table of methods, on top. */
static void add_methods(lua_State *L, const luaL_Reg *list) {
  for (; list && list->name; list++) {
    bool is_index = strcmp(list->name, "__index") == 0;
    if (is_index) lua_pushvalue(L, -1);
    lua_pushcclosure(L, list->func, is_index);
    if (strcmp(list->name, "__tostring") == 0) lua_pushcclosure(L, describe_handle, 1);
    lua_setfield(L, strncmp(list->name, "__", 2) == 0 ? -3 : -2, list->name);
  }
}

static void push_metatable(lua_State *L, const struct codec *codec, const struct type *type) {
  static const luaL_Reg handle_metamethods[] = {
      {"__gc", handle_finalize}, {"__eq", handle_equals}, {nullptr, nullptr}};
  if (type->registry_name) {
    luaL_newmetatable(L, type->registry_name);
  } else {
    codec_push_table(L, codec, TABLE_HANDLE_METATABLES + type->kind);
    luaL_setfuncs(L, handle_metamethods, 0);
  }
  lua_pushfstring(L, "luapool.%s", type->name);
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, "__name");
  lua_setfield(L, -2, "__metatable"); /* keeps `__gc` out of a program's reach */
}

/* With the metatable of futures on top. */
static void fill_tracked_metatable(lua_State *L, const struct codec *codec) {
  codec_push_table(L, codec, TABLE_TRACKED_METATABLE);
  for (lua_pushnil(L); lua_next(L, -3); lua_pop(L, 1)) {
    if (lua_tocfunction(L, -1) == handle_finalize) continue;
    lua_pushvalue(L, -2);
    lua_pushvalue(L, -2);
    lua_rawset(L, -5);
  }
  lua_pop(L, 1);
}

/* With the module's `methods`, then the metatable of method tables, on top. */
static void open_type(lua_State *L, const struct codec *codec, const struct type *type) {
  push_metatable(L, codec, type);
  lua_createtable(L, 0, count_entries(type->parts, MOST_PARTS));
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, "__index");
  for (int i = 0; i < MOST_PARTS; i++) add_methods(L, type->parts[i]);
  lua_pushvalue(L, -3);
  lua_setmetatable(L, -2);
  lua_setfield(L, -4, type->name);
  if (type->kind == OBJECT_FUTURE) fill_tracked_metatable(L, codec);
  lua_pop(L, 1);
}

static void push_new_module(lua_State *L, const struct codec *codec) {
  lua_createtable(L, 0, count_entries(function_lists, SIZE_MAX) + OTHER_FIELDS);
  for (const luaL_Reg *const *list = function_lists; *list; list++) luaL_setfuncs(L, *list, 0);
  set_string(L, "allocator", MEMORY_ALLOCATOR);
  set_integer(L, "max_threads", POOL_MAX_THREADS);
  lua_newtable(L);
  lua_setfield(L, -2, "per_state");
  lua_createtable(L, 0, sizeof types / sizeof *types);
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, load_missing_method);
  lua_setfield(L, -2, "__index");
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) open_type(L, codec, &types[i]);
  lua_pop(L, 1);
  lua_setfield(L, -2, "methods");
}

[[gnu::visibility("default")]] int luaopen_luapool_core(lua_State *L) {
  static const char module_key;
  luaL_checkversion(L);
  const struct interpreter *interpreter = interpreter_open(L);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &module_key) == LUA_TNIL) {
    push_new_module(L, &interpreter->codec);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &module_key);
  }
  return 1;
}

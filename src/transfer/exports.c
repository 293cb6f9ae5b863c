/* The sender's side: an index from values to their names. */
#include "transfer/exports.h"

#include <lualib.h>
#include <strings.h>

#include "transfer/authorship.h"
#include "transfer/standard.h"

constexpr int FIELD_DEPTH = 3;

struct scan {
  lua_State *state;
  int names;
  size_t budget;
  struct authorship author;
};

static bool has_name(lua_State *L, int names, int index) {
  lua_pushvalue(L, index);
  bool found = lua_rawget(L, names) != LUA_TNIL;
  lua_pop(L, 1);
  return found;
}

/* With a value and its name on top. The first name wins. */
static void record(lua_State *L, int names) {
  if (has_name(L, names, -2)) return;
  lua_pushvalue(L, -2);
  lua_pushvalue(L, -2);
  lua_rawset(L, names);
}

static void push_step(lua_State *L, int name, const char *step) {
  lua_pushvalue(L, name);
  lua_pushlstring(L, "", 1);
  lua_pushstring(L, step);
  lua_concat(L, 3);
}

static const char *plain_string(lua_State *L, int index) {
  size_t size;
  const char *text = lua_type(L, index) == LUA_TSTRING ? lua_tolstring(L, index, &size) : nullptr;
  return text && strlen(text) == size && *text != UPVALUE_STEP ? text : nullptr;
}

/* A module's private metatable is found through the functions that use it. */
static void scan_upvalues(struct scan *scan, int function, int name) {
  lua_State *L = scan->state;
  for (int i = 1; lua_getupvalue(L, function, i); i++) {
    if (lua_istable(L, -1) && !has_name(L, scan->names, -1) &&
        is_class_of(&scan->author, lua_gettop(L))) {
      push_step(L, name, (const char[]){UPVALUE_STEP, (char)i, '\0'});
      record(L, scan->names);
    }
    lua_settop(L, name);
  }
}

/* A module's stand-in for JSON's null, and the like, means nothing but its identity. */
static bool is_null(lua_State *L, int key, int table) {
  if (strcasecmp(lua_tostring(L, key), "null") != 0) return false;
  lua_pushnil(L);
  bool is_empty = !lua_next(L, table);
  lua_pop(L, is_empty ? 0 : 2);
  return is_empty;
}

static void scan_fields(struct scan *scan, int depth);

/* With a key, its value and its name on top. */
static void scan_value(struct scan *scan, int depth) {
  lua_State *L = scan->state;
  int name = lua_gettop(L);
  int value = name - 1;
  if (lua_istable(L, value)) {
    if (is_null(L, value - 1, value) || is_class_of(&scan->author, value)) record(L, scan->names);
    if (depth < FIELD_DEPTH) scan_fields(scan, depth + 1);
  } else if (lua_iscfunction(L, value) || lua_type(L, value) == LUA_TUSERDATA) {
    if (!standard_find(lua_tocfunction(L, value))) record(L, scan->names);
  } else if (is_export_of(&scan->author, value)) {
    record(L, scan->names);
    scan_upvalues(scan, value, name);
  }
}

static bool can_have_name(lua_State *L, int index) {
  int type = lua_type(L, index);
  return type == LUA_TTABLE || type == LUA_TFUNCTION || type == LUA_TUSERDATA;
}

/* With a table and its name on top. */
static void scan_fields(struct scan *scan, int depth) {
  lua_State *L = scan->state;
  int name = lua_gettop(L);
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  lua_pushnil(L);
  for (int fields = 0; fields < MOST_FIELDS && lua_next(L, name - 1); fields++) {
    const char *key = scan->budget > 0 ? plain_string(L, -2) : nullptr;
    if (key && can_have_name(L, -1) && !has_name(L, scan->names, -1)) {
      scan->budget--;
      push_step(L, name, key);
      scan_value(scan, depth);
    }
    lua_settop(L, name + 1);
  }
  lua_settop(L, name);
}

/* With a module and its name on top. */
static void scan_module(lua_State *L, int names, const char *module) {
  struct scan scan = {L, names, (size_t)4 * MOST_FIELDS, {}};
  authorship_open(&scan.author, L, module, lua_gettop(L) - 1);
  if (lua_istable(L, -2)) scan_fields(&scan, 1);
  if (lua_isfunction(L, -2)) scan_upvalues(&scan, lua_gettop(L) - 1, lua_gettop(L));
}

static void record_standard_field(lua_State *L, int names, int loaded, const char *library,
                                  const char *field) {
  int top = lua_gettop(L);
  if (lua_getfield(L, loaded, library) == LUA_TTABLE) {
    lua_pushstring(L, library);
    lua_pushstring(L, field);
    if (lua_rawget(L, top + 1) != LUA_TNIL) {
      push_step(L, top + 2, field);
      record(L, names);
    }
  }
  lua_settop(L, top);
}

/* With a module and its name on top. */
static void record_module(lua_State *L, int names) {
  int name = lua_gettop(L);
  lua_pushvalue(L, name - 1);
  const char *known = lua_rawget(L, names) == LUA_TNIL ? nullptr : lua_tostring(L, -1);
  if (known && standard_is_library(known)) return;
  const char *added = lua_tostring(L, name);
  lua_pushvalue(L, name - 1);
  if (known) {
    size_t size = strcspn(known, ALIAS_MARK);
    bool leads = strlen(added) != size ? strlen(added) < size : strcmp(added, known) < 0;
    lua_pushfstring(L, "%s" ALIAS_MARK "%s", leads ? added : known, leads ? known : added);
  } else {
    lua_pushvalue(L, name);
  }
  lua_rawset(L, names);
}

/* A module's own name is better than a field of another, and the standard names best of all. */
enum pass { PASS_STANDARD, PASS_MODULES, PASS_EXPORTS };

static void scan_loaded(lua_State *L, int names, int loaded, enum pass pass) {
  int key = lua_gettop(L) + 1;
  for (lua_pushnil(L); lua_next(L, loaded); lua_settop(L, key)) {
    const char *module = plain_string(L, key);
    if (!module || !can_have_name(L, -1)) continue;
    if (standard_is_library(module) != (pass == PASS_STANDARD)) continue;
    if (pass != PASS_EXPORTS) {
      lua_pushvalue(L, key);
      record_module(L, names);
    } else if (!lua_istable(L, -1) || lua_topointer(L, -1) != codec_find(L)->globals) {
      lua_pushvalue(L, -1);
      lua_rawget(L, names);
      if (standard_is_library(lua_tostring(L, -1)))
        lua_copy(L, key, -1); /* which it has extended */
      scan_module(L, names, module);
    }
  }
}

static void rebuild(lua_State *L, struct codec *codec, int loaded) {
  lua_createtable(L, 0, 32);
  int names = lua_gettop(L);
  scan_loaded(L, names, loaded, PASS_STANDARD);
  record_standard_field(L, names, loaded, LUA_IOLIBNAME, "stdin");
  record_standard_field(L, names, loaded, LUA_IOLIBNAME, "stdout");
  record_standard_field(L, names, loaded, LUA_IOLIBNAME, "stderr");
  record_standard_field(L, names, loaded, LUA_LOADLIBNAME, "loaded");
  scan_loaded(L, names, loaded, PASS_MODULES);
  scan_loaded(L, names, loaded, PASS_EXPORTS);
  memset(codec->named_tables, 0, sizeof codec->named_tables);
  for (lua_pushnil(L); lua_next(L, names); lua_pop(L, 1)) {
    unsigned bit = exports_bit(lua_topointer(L, -2));
    if (lua_istable(L, -2)) codec->named_tables[bit / 64] |= (uint64_t)1 << bit % 64;
  }
  codec_replace_table(L, codec, TABLE_NAMES);
}

/* The index keeps the modules alive, so a different module has a different address. */
static uint64_t fingerprint(lua_State *L, int loaded) {
  uint64_t sum = 1;
  for (lua_pushnil(L); lua_next(L, loaded); lua_pop(L, 1)) {
    uint64_t mixed = (uintptr_t)lua_topointer(L, -1) * 0x9E3779B97F4A7C15U;
    sum += mixed ^ mixed >> 29;
  }
  return sum;
}

static int add_module(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 3);
  lua_rawset(L, 1);
  codec_find(L)->knows_loaded = false;
  return 0;
}

/* Any table might be a module, and reading all of package.loaded for each message would cost more
 * than most messages do. So a metatable tells of new entries, unless the program has set its own.
 */
static void watch_loaded(lua_State *L, int loaded) {
  if (lua_getmetatable(L, loaded)) return;
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, add_module);
  lua_setfield(L, -2, "__newindex");
  lua_setmetatable(L, loaded);
}

static bool is_watched(lua_State *L, int loaded) {
  return luaL_getmetafield(L, loaded, "__newindex") != LUA_TNIL &&
         lua_tocfunction(L, -1) == add_module;
}

bool exports_refresh(lua_State *L, struct codec *codec, enum scrutiny scrutiny) {
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  codec_push_table(L, codec, TABLE_LOADED);
  int loaded = lua_gettop(L);
  bool is_stale = false;
  bool is_known = codec->knows_loaded && !codec->has_guards && is_watched(L, loaded);
  if (scrutiny > SCRUTINY_NEW_MODULES || !is_known) {
    codec->knows_loaded = false; /* in case this raises */
    watch_loaded(L, loaded);
    uint64_t current = fingerprint(L, loaded);
    is_stale = scrutiny == SCRUTINY_FIELDS || current != codec->loaded_fingerprint;
    if (is_stale) rebuild(L, codec, loaded);
    if (is_stale) codec_distrust(codec); /* a frozen function may have a name that has gone */
    codec->loaded_fingerprint = current;
    codec->knows_loaded = !is_stale; /* a finalizer may have loaded a module meanwhile */
  }
  lua_settop(L, loaded - 1);
  return is_stale;
}

bool exports_push_name(lua_State *L, const struct codec *codec, int index) {
  lua_pushvalue(L, index);
  if (codec_lookup(L, codec, TABLE_NAMES) != LUA_TNIL) return true;
  lua_pop(L, 1);
  lua_CFunction function = lua_tocfunction(L, index);
  const struct standard_function *standard = function ? standard_find(function) : nullptr;
  if (!standard) return false;
  lua_pushfstring(L, "%s%c%s", standard->library, '\0', standard->name);
  lua_pushvalue(L, index);
  lua_pushvalue(L, -2);
  codec_remember(L, codec, TABLE_NAMES);
  return true;
}

const char *exports_push_task_name(lua_State *L, const struct codec *codec, int index) {
  if (lua_type(L, index) == LUA_TSTRING) return lua_tostring(L, index);
  if (exports_push_name(L, codec, index)) return exports_push_readable(L);
  return lua_isfunction(L, index) ? "function" : "callable table";
}

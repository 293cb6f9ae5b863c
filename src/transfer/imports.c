/* The receiver's side of transfer/exports.h: from names to values. */
#include "transfer/error.h"
#include "transfer/exports.h"

const char *exports_push_readable(lua_State *L) {
  size_t size;
  const char *name = lua_tolstring(L, -1, &size);
  luaL_Buffer text;
  luaL_buffinit(L, &text);
  if (strcmp(name, LUA_GNAME) != 0 || size == strlen(name))
    luaL_addlstring(&text, name, strcspn(name, ALIAS_MARK));
  for (const char *step = name + strlen(name) + 1; step < name + size; step += strlen(step) + 1) {
    if (luaL_bufflen(&text) > 0) luaL_addchar(&text, '.');
    luaL_addstring(&text, *step == UPVALUE_STEP ? "(a private metatable)" : step);
  }
  luaL_pushresult(&text);
  return lua_tostring(L, -1);
}

/* Replaces the name on top with the module, or with the reason why it could not be loaded. */
static bool try_require(lua_State *L, const struct codec *codec) {
  codec_push_table(L, codec, TABLE_LOADED);
  lua_pushvalue(L, -2);
  lua_rawget(L, -2);
  if (lua_toboolean(L, -1)) {
    lua_copy(L, -1, -3);
    lua_pop(L, 2);
    return true;
  }
  lua_pop(L, 2);
  lua_getglobal(L, "require");
  lua_insert(L, -2);
  return codec_try(L, codec, 1, 1);
}

[[noreturn]] static void refuse_module(lua_State *L, const struct codec *codec, const char *module,
                                       int reason) {
  error_raise(L, codec, FAILURE_TRANSFER, "the receiver cannot load module '%s': %s", module,
              push_description(L, codec, reason));
}

/* Replaces the value on top with its field, or with nil. */
static void take_step(lua_State *L, const char *step, size_t size) {
  if (size == 2 && *step == UPVALUE_STEP) {
    if (!lua_getupvalue(L, -1, (unsigned char)step[1])) lua_pushnil(L);
  } else if (lua_istable(L, -1)) {
    lua_pushlstring(L, step, size);
    lua_gettable(L, -2);
  } else {
    lua_pushnil(L);
  }
  lua_replace(L, -2);
}

static void take_steps(lua_State *L, const char *steps, const char *end, char separator) {
  while (steps < end) {
    steps++;
    const char *next = memchr(steps, separator, (size_t)(end - steps));
    if (!next) next = end;
    take_step(L, steps, (size_t)(next - steps));
    steps = next;
  }
}

static size_t alias_size(const char *alias, const char *end) {
  const char *mark = memchr(alias, *ALIAS_MARK, (size_t)(end - alias));
  return (size_t)((mark ? mark : end) - alias);
}

bool exports_is_of(const char *name, const char *module) {
  const char *end = name + strlen(name);
  for (size_t size; name < end; name += size + 1) {
    size = alias_size(name, end);
    if (size == strlen(module) && memcmp(name, module, size) == 0) return true;
  }
  return false;
}

static bool is_not_found(lua_State *L) {
  const char *reason = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "";
  return strncmp(reason, "module '", 8) == 0 && strstr(reason, "' not found");
}

/* Pushes the module and returns true, or pushes nothing for an alias that a program has put into
 * package.loaded by hand. Such a one is searched for only once. */
static bool push_alias(lua_State *L, const struct codec *codec, const char *alias, size_t size) {
  int top = lua_gettop(L);
  const char *module = lua_pushlstring(L, alias, size);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, "luapool.aliases without a file");
  bool is_loaded = false;
  if (lua_getfield(L, top + 2, module) == LUA_TNIL) {
    lua_pushvalue(L, top + 1);
    is_loaded = try_require(L, codec);
    if (!is_loaded && !is_not_found(L)) refuse_module(L, codec, module, lua_gettop(L));
    if (is_loaded) lua_replace(L, top + 1);
    if (!is_loaded) lua_setfield(L, top + 2, module);
  }
  lua_settop(L, top + is_loaded);
  return is_loaded;
}

/* Returns false, having pushed nothing, if none of them has a file. */
static bool push_aliases(lua_State *L, const struct codec *codec, const char *alias,
                         const char *end) {
  int top = lua_gettop(L);
  const char *names = alias;
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  for (size_t size; alias < end; alias += size + 1) {
    size = alias_size(alias, end);
    if (!push_alias(L, codec, alias, size)) continue;
    if (!lua_rawequal(L, top + 1, -1)) {
      error_raise(
          L, codec, FAILURE_TRANSFER,
          "a module is loaded as '%s', but for the receiver those are different modules; "
          "changes made to package.loaded do not travel, so repeat them in the pool's init",
          luaL_gsub(L, lua_pushlstring(L, names, (size_t)(end - names)), ALIAS_MARK, "' and '"));
    }
    lua_settop(L, top + 1);
  }
  return lua_gettop(L) > top;
}

static void push_module(lua_State *L, const struct codec *codec, const char *name,
                        const char *end) {
  size_t size = alias_size(name, end);
  if (name + size < end && push_aliases(L, codec, name, end)) return;
  lua_pushlstring(L, name, size);
  if (!try_require(L, codec)) refuse_module(L, codec, lua_pushlstring(L, name, size), -2);
}

void exports_push_value(lua_State *L, const struct codec *codec, const char *name, size_t size) {
  size_t module_size = strnlen(name, size);
  push_module(L, codec, name, name + module_size);
  take_steps(L, name + module_size, name + size, '\0');
  if (!lua_isnil(L, -1)) return;
  lua_pushlstring(L, name, size);
  error_raise(L, codec, FAILURE_TRANSFER,
              "the receiver's module has no %s; changes made to a module do not travel, so "
              "repeat them in the pool's init",
              exports_push_readable(L));
}

static const char *previous_dot(const char *name, const char *end) {
  while (end > name && end[-1] != '.') end--;
  return end > name ? end - 1 : name;
}

/* "a.b.c" is field c of module a.b, or else field b.c of module a. */
void exports_resolve_task(lua_State *L, const struct codec *codec) {
  size_t size;
  const char *name = lua_tolstring(L, -1, &size);
  int top = lua_gettop(L);
  const char *longest = previous_dot(name, name + size);
  const char *end = longest;
  for (lua_pushlstring(L, name, (size_t)(end - name)); !try_require(L, codec);) {
    bool is_missing = is_not_found(L);
    const char *failed = is_missing ? longest : end;
    if (end != longest) lua_remove(L, is_missing ? -1 : -2);
    end = previous_dot(name, end);
    if (!is_missing || end == name) {
      refuse_module(L, codec, lua_pushlstring(L, name, (size_t)(failed - name)), top + 1);
    }
    lua_pushlstring(L, name, (size_t)(end - name));
  }
  take_steps(L, end, name + size, '.');
  if (!is_callable(L, -1)) {
    error_raise(L, codec, FAILURE_TRANSFER, "module '%s' has no function '%s'",
                lua_pushlstring(L, name, (size_t)(end - name)), end + 1);
  }
  lua_replace(L, top);
  lua_settop(L, top);
}

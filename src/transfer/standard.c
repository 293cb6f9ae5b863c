#include "transfer/standard.h"

#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

constexpr int MOST_FUNCTIONS = 200;

static const char *const libraries[] = {
    LUA_GNAME,      LUA_LOADLIBNAME, LUA_COLIBNAME,   LUA_TABLIBNAME, LUA_IOLIBNAME, LUA_OSLIBNAME,
    LUA_STRLIBNAME, LUA_MATHLIBNAME, LUA_UTF8LIBNAME, LUA_DBLIBNAME,  nullptr};

/* Written before `is_prepared` is set, and never after. */
static struct standard_function functions[MOST_FUNCTIONS];
static size_t function_count;
static atomic_bool is_prepared;

static void add_function(lua_CFunction function, const char *library, const char *name) {
  if (!function || function_count == MOST_FUNCTIONS) return;
  struct standard_function *entry = &functions[function_count++];
  entry->function = function;
  snprintf(entry->library, sizeof entry->library, "%s", library);
  snprintf(entry->name, sizeof entry->name, "%s", name);
}

static int learn(lua_State *L) {
  luaL_openlibs(L);
  for (const char *const *library = libraries; *library; library++) {
    lua_getglobal(L, *library);
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
      add_function(lua_tocfunction(L, -1), *library, lua_tostring(L, -2));
    }
    lua_pop(L, 1);
  }
  return 0;
}

static bool learn_from_scratch_state() {
  lua_State *L = luaL_newstate();
  if (!L) return false;
  function_count = 0;
  lua_pushcfunction(L, learn);
  bool learnt = lua_pcall(L, 0, 0, 0) == LUA_OK;
  lua_close(L);
  return learnt;
}

bool standard_prepare(const struct standard_function *replacements) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (is_prepared) return true;
  pthread_mutex_lock(&lock);
  if (!is_prepared && learn_from_scratch_state()) {
    for (const struct standard_function *entry = replacements; entry->function; entry++) {
      add_function(entry->function, entry->library, entry->name);
    }
    is_prepared = true;
  }
  pthread_mutex_unlock(&lock);
  return is_prepared;
}

const struct standard_function *standard_find(lua_CFunction function) {
  for (size_t i = 0; i < function_count; i++) {
    if (functions[i].function == function) return &functions[i];
  }
  return nullptr;
}

bool standard_is_library(const char *name) {
  const char *const *library = libraries;
  while (*library && strcmp(*library, name) != 0) library++;
  return *library != nullptr;
}

/* Replacements come last in the list. */
lua_CFunction standard_original(const char *library, const char *name) {
  for (size_t i = 0; i < function_count; i++) {
    const struct standard_function *entry = &functions[i];
    if (strcmp(entry->name, name) == 0 && strcmp(entry->library, library) == 0)
      return entry->function;
  }
  return nullptr;
}

bool standard_is_global(const char *name) {
  return standard_original(LUA_GNAME, name) || standard_is_library(name);
}

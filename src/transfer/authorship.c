#include "transfer/authorship.h"

#include <lualib.h>
#include <stdio.h>

#include "transfer/code.h"
#include "transfer/standard.h"

static bool strip_suffix(const char *text, size_t *size, const char *suffix) {
  size_t length = strlen(suffix);
  if (*size < length || memcmp(text + *size - length, suffix, length) != 0) return false;
  *size -= length;
  return true;
}

/* Whether the chunk is "@.../a/b.lua" or "@.../a/b/init.lua" for module "a.b". */
static bool is_named_after(const char *source, size_t size, const char *module) {
  size_t length = strlen(module);
  if (!strip_suffix(source, &size, ".lua")) return false;
  if (!strip_suffix(module, &(size_t){length}, "init")) strip_suffix(source, &size, "/init");
  if (size <= length) return false;
  const char *path = source + size - length;
  for (size_t i = 0; i < length; i++) {
    if (path[i] != module[i] && (path[i] != '/' || module[i] != '.')) return false;
  }
  return path[-1] == '/' || path - 1 == source;
}

static const char *searched_file(struct authorship *author) {
  lua_State *L = author->state;
  if (author->has_searched) return author->file;
  author->has_searched = true;
  lua_pushcfunction(L, standard_original(LUA_LOADLIBNAME, "searchpath"));
  lua_pushstring(L, author->module);
  codec_push_table(L, codec_find(L), TABLE_PACKAGE);
  lua_getfield(L, -1, "path");
  lua_remove(L, -2);
  if (codec_try(L, codec_find(L), 2, 1) && lua_isstring(L, -1)) {
    snprintf(author->file, sizeof author->file, "@%s", lua_tostring(L, -1));
  }
  lua_pop(L, 1);
  return author->file;
}

static lua_Debug describe(lua_State *L, int index) {
  lua_Debug function;
  lua_pushvalue(L, index);
  lua_getinfo(L, ">S", &function);
  return function;
}

static bool is_within(const lua_Debug *function, int first_line, int last_line) {
  return function->linedefined >= first_line && function->lastlinedefined <= last_line;
}

/* Stripped code does not say where it is from, and is taken to be the module's. */
static bool is_written_in(struct authorship *author, const lua_Debug *function) {
  const lua_Debug *loader = &author->loader;
  if (loader->source) {
    return strcmp(function->source, loader->source) == 0 &&
           (loader->linedefined == 0 ||
            is_within(function, loader->linedefined, loader->lastlinedefined));
  }
  if (*function->source != '@') return strcmp(function->source, "=?") == 0;
  return is_named_after(function->source, function->srclen, author->module) ||
         strcmp(function->source, searched_file(author)) == 0;
}

static bool is_lua_function(lua_State *L, int index) {
  return lua_isfunction(L, index) && !lua_iscfunction(L, index);
}

static void find_loader(struct authorship *author, enum codec_table table) {
  lua_State *L = author->state;
  lua_pushstring(L, author->module);
  codec_lookup(L, codec_find(L), table);
  if (is_lua_function(L, -1)) author->loader = describe(L, -1);
  lua_pop(L, 1);
}

void authorship_open(struct authorship *author, lua_State *L, const char *module, int value) {
  author->state = L;
  author->module = module;
  author->value = value;
  find_loader(author, TABLE_LOADERS);
  find_loader(author, TABLE_PRELOAD);
  if (!lua_istable(L, value)) return;
  int top = lua_gettop(L);
  lua_pushnil(L);
  for (int fields = 0; fields < MOST_FIELDS && lua_next(L, value); fields++, lua_pop(L, 1)) {
    if (!is_lua_function(L, -1) || author->maker_count == MOST_MAKERS) continue;
    lua_Debug function = describe(L, -1);
    if (*function.source != '@' || !is_written_in(author, &function)) continue;
    author->makers[author->maker_count++] =
        (struct maker){function.linedefined, function.lastlinedefined};
  }
  lua_settop(L, top);
}

/* The lines cannot tell when one line has both. */
static bool shares_line_with_maker(const struct authorship *author, int function, int line) {
  lua_State *L = author->state;
  int top = lua_gettop(L);
  bool found = false;
  lua_pushnil(L);
  for (int fields = 0; !found && fields < MOST_MAKERS && lua_next(L, author->value);
       fields++, lua_pop(L, 1)) {
    found = is_lua_function(L, -1) && !lua_rawequal(L, -1, function) &&
            describe(L, -1).linedefined == line && code_contains(L, top + 2, function);
  }
  lua_settop(L, top);
  return found;
}

/* Code inside another of the module's functions became a closure when that was called, with values
 * that the receiver's module does not have. */
bool is_export_of(struct authorship *author, int function) {
  lua_Debug code = describe(author->state, function);
  int on_same_lines = 0;
  if (!is_written_in(author, &code)) return false;
  for (int i = 0; i < author->maker_count; i++) {
    const struct maker *maker = &author->makers[i];
    if (maker->first_line == code.linedefined && maker->last_line == code.lastlinedefined) {
      on_same_lines++;
    } else if (is_within(&code, maker->first_line, maker->last_line)) {
      return false;
    }
  }
  return on_same_lines < 2 || !shares_line_with_maker(author, function, code.linedefined);
}

static bool is_metamethod(lua_State *L, int key) {
  static const char *const events =
      " index newindex call tostring name eq lt le len concat unm add sub mul div mod pow idiv band"
      " bor bxor shl shr bnot close gc mode pairs metatable transfer ";
  const char *name = lua_type(L, key) == LUA_TSTRING ? lua_tostring(L, key) : "";
  char word[16];
  return strncmp(name, "__", 2) == 0 &&
         snprintf(word, sizeof word, " %s ", name + 2) < (int)sizeof word && strstr(events, word);
}

/* A class all of whose Lua methods were written elsewhere is one that the program registered. */
bool is_class_of(struct authorship *author, int table) {
  lua_State *L = author->state;
  int top = lua_gettop(L);
  bool has_metamethod = false;
  bool has_foreign_method = false;
  bool has_own_method = false;
  lua_pushnil(L);
  for (int fields = 0; fields < MOST_FIELDS && lua_next(L, table); fields++, lua_pop(L, 1)) {
    has_metamethod = has_metamethod || is_metamethod(L, -2);
    if (has_own_method || !is_lua_function(L, -1)) continue;
    lua_Debug method = describe(L, -1);
    has_own_method = is_written_in(author, &method);
    has_foreign_method = true;
  }
  lua_settop(L, top);
  return has_metamethod && (has_own_method || !has_foreign_method);
}

#include "transfer/environment.h"

void environment_push_private(lua_State *L, const struct codec *codec) {
  lua_createtable(L, 0, 2);
  codec_push_table(L, codec, TABLE_ENVIRONMENT_METATABLE);
  lua_setmetatable(L, -2);
}

bool environment_is_private(lua_State *L, const struct codec *codec, int index) {
  if (!lua_getmetatable(L, index)) return false;
  codec_push_table(L, codec, TABLE_ENVIRONMENT_METATABLE);
  bool is_private = lua_rawequal(L, -1, -2);
  lua_pop(L, 2);
  return is_private;
}

/* Its upvalue is the set of hidden names. */
static int index_unless_hidden(lua_State *L) {
  lua_pushvalue(L, 2);
  if (lua_rawget(L, lua_upvalueindex(1)) != LUA_TNIL) return 0;
  lua_pushglobaltable(L);
  lua_pushvalue(L, 2);
  lua_gettable(L, -2);
  return 1;
}

/* Setting the global to nil must not uncover the state's own. */
static void hide(lua_State *L, int environment, const char *name) {
  luaL_getmetafield(L, environment, "__index");
  if (lua_tocfunction(L, -1) != index_unless_hidden) {
    lua_newtable(L);
    lua_pushcclosure(L, index_unless_hidden, 1);
    lua_newtable(L);
    lua_pushvalue(L, -2);
    lua_setfield(L, -2, "__index");
    lua_setmetatable(L, environment);
  }
  lua_getupvalue(L, -1, 1);
  lua_pushboolean(L, true);
  lua_setfield(L, -2, name);
}

/* Standard globals are copied in too, which spares loops a trip through `__index`. */
void environment_complete(lua_State *L, const struct codec *codec, const struct code *code,
                          int upvalue) {
  int environment = lua_gettop(L);
  if (lua_topointer(L, environment) == codec->globals) return;
  lua_pushglobaltable(L);
  for (size_t i = 0; i < code->global_count; i++) {
    const struct code_global *global = &code->globals[i];
    if (global->upvalue != upvalue || !(global->is_standard || global->is_assigned)) continue;
    lua_pushstring(L, global->name);
    lua_pushvalue(L, -1);
    if (lua_rawget(L, environment + 1) != LUA_TNIL) {
      lua_pushvalue(L, -2);
      bool has_travelled = lua_rawget(L, environment) != LUA_TNIL;
      lua_pop(L, 1);
      if (!has_travelled) lua_rawset(L, environment);
      if (global->is_assigned) hide(L, environment, global->name);
    }
    lua_settop(L, environment + 1);
  }
  lua_pop(L, 1);
}

#include "transfer/search_path.h"

#include "transfer/error.h"
#include "transfer/handle.h"
#include "transfer/transfer.h"

/* The message has the two paths and a table of loaders. Each loader is a share, decoded only when
 * its module is required, or the address of a C function, or the reason why it cannot cross. */
struct search_path {
  struct object object;
  struct message message;
};

/* What TABLE_SEARCH_PATH keeps. */
enum { KEPT_PATH = 1, KEPT_CPATH, KEPT_LOADERS, KEPT_INSTALLED, KEPT_PROBE };

static void destroy(void *path) { message_clear(&((struct search_path *)path)->message); }

static uint64_t mix(uint64_t sum, const void *address) {
  uint64_t mixed = (sum ^ (uintptr_t)address) * 0x9E3779B97F4A7C15U;
  return mixed ^ mixed >> 29;
}

/* Every submit looks at the paths, so what that needs waits on the stack of a spare coroutine. */
enum { PROBE_PACKAGE = 1, PROBE_PRELOAD, PROBE_PATH_KEY, PROBE_CPATH_KEY, PROBE_PATH, PROBE_CPATH };

static void make_probe(lua_State *L, struct codec *codec) {
  codec_push_table(L, codec, TABLE_SEARCH_PATH);
  lua_State *probe = lua_newthread(L);
  lua_rawseti(L, -2, KEPT_PROBE);
  codec_push_table(L, codec, TABLE_PACKAGE);
  codec_push_table(L, codec, TABLE_PRELOAD);
  lua_pushliteral(L, "path");
  lua_pushliteral(L, "cpath");
  lua_xmove(L, probe, PROBE_CPATH_KEY);
  lua_pop(L, 1);
  codec->search_path_probe = probe;
}

/* The paths and the loaders are kept alive, so their addresses stand for them. Nothing that is done
 * on the probe can raise. */
static uint64_t read_probe(lua_State *probe) {
  lua_pushvalue(probe, PROBE_PATH_KEY);
  lua_rawget(probe, PROBE_PACKAGE);
  lua_pushvalue(probe, PROBE_CPATH_KEY);
  lua_rawget(probe, PROBE_PACKAGE);
  uint64_t sum = mix(mix(1, lua_topointer(probe, PROBE_PATH)), lua_topointer(probe, PROBE_CPATH));
  for (lua_pushnil(probe); lua_next(probe, PROBE_PRELOAD); lua_pop(probe, 1)) {
    sum += mix(mix(2, lua_topointer(probe, -2)), lua_topointer(probe, -1));
  }
  lua_settop(probe, PROBE_CPATH_KEY);
  return sum;
}

static uint64_t fingerprint(lua_State *L, struct codec *codec) {
  if (!codec->search_path_probe) make_probe(L, codec);
  return read_probe(codec->search_path_probe);
}

bool search_path_is(const struct codec *codec, const struct search_path *path) {
  lua_State *probe = codec->search_path_probe;
  return path == codec->search_path && probe && read_probe(probe) == codec->search_path_fingerprint;
}

/* Pushes the package table, the two paths and the preload table. */
static void push_parts(lua_State *L, const struct codec *codec) {
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  codec_push_table(L, codec, TABLE_PACKAGE);
  lua_getfield(L, -1, "path");
  lua_getfield(L, -2, "cpath");
  codec_push_table(L, codec, TABLE_PRELOAD);
}

static int share_loader(lua_State *L) {
  struct codec *codec = codec_find(L);
  struct handle *handle = handle_new(L, codec, OBJECT_SHARE);
  struct message message = {};
  struct encoding encoding = {
      .first = 1, .count = 1, .noun = "its loader", .loaded_module = lua_tostring(L, 2)};
  transfer_encode(L, codec, &encoding, &message);
  handle_adopt(L, handle, parcel_new(&message));
  return 1;
}

static int load_module(lua_State *L) {
  if (lua_type(L, lua_upvalueindex(1)) == LUA_TSTRING) {
    return luaL_error(L, "package.preload: %s", lua_tostring(L, lua_upvalueindex(1)));
  }
  const struct parcel *parcel = handle_object(L, lua_touserdata(L, lua_upvalueindex(1)));
  transfer_decode(L, codec_of(L), &parcel->message, DECODE_RESULT);
  if (lua_type(L, 1) == LUA_TSTRING) {
    lua_pushvalue(L, 1);
    lua_pushvalue(L, -2);
    codec_remember(L, codec_of(L), TABLE_LOADERS);
  }
  lua_insert(L, 1);
  lua_call(L, lua_gettop(L) - 1, 1);
  return 1;
}

/* Replaces the loader on top, which its name is beneath, with what travels for it. */
static void pack_loader(lua_State *L, const struct codec *codec) {
  lua_CFunction function = lua_tocfunction(L, -1);
  bool has_upvalue = function && lua_getupvalue(L, -1, 1);
  if (function == load_module) {
    lua_remove(L, -2);
  } else if (function && !has_upvalue) {
    lua_pop(L, 1);
    lua_pushlightuserdata(L, (void *)function);
  } else {
    lua_pop(L, has_upvalue);
    lua_pushcfunction(L, share_loader);
    lua_insert(L, -2);
    lua_pushvalue(L, -3);
    if (codec_try(L, codec, 2, 1)) return;
    if (lua_istable(L, -1))
      lua_getfield(L, -1, "message");
    else
      lua_pushvalue(L, -1);
    lua_remove(L, -2);
  }
}

static void unpack_loader(lua_State *L) {
  if (lua_islightuserdata(L, -1)) {
    lua_CFunction function = (lua_CFunction)lua_touserdata(L, -1);
    lua_pop(L, 1);
    lua_pushcfunction(L, function);
  } else {
    lua_pushcclosure(L, load_module, 1);
  }
}

/* Records that the state's paths, as they are now, are `path`. */
static void adopt(lua_State *L, struct codec *codec, struct search_path *path) {
  int top = lua_gettop(L);
  uint64_t current = fingerprint(L, codec);
  push_parts(L, codec);
  lua_newtable(L);
  for (lua_pushnil(L); lua_next(L, top + 4);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, top + 5);
  }
  codec_push_table(L, codec, TABLE_SEARCH_PATH);
  for (int i = KEPT_PATH; i <= KEPT_LOADERS; i++) {
    lua_pushvalue(L, i == KEPT_LOADERS ? top + 5 : top + 1 + i);
    lua_rawseti(L, -2, i);
  }
  lua_settop(L, top);
  struct search_path *previous = codec->search_path;
  codec->search_path = object_retain(path);
  codec->search_path_fingerprint = current;
  object_release(previous);
}

/* With the parts on top. */
static void capture(lua_State *L, struct codec *codec) {
  static const struct object_type type = {.destroy = destroy};
  int preload = lua_gettop(L);
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  lua_newtable(L);
  for (lua_pushnil(L); lua_next(L, preload); lua_settop(L, preload + 2)) {
    if (lua_type(L, -2) != LUA_TSTRING || !lua_isfunction(L, -1)) continue;
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    pack_loader(L, codec);
    lua_rawset(L, preload + 1);
  }
  lua_replace(L, preload);
  void **keeper = keeper_new(L);
  struct search_path *path = *keeper = allocated(L, object_new(&type, sizeof *path));
  struct encoding encoding = {.first = preload - 2, .count = 3, .noun = "the search path"};
  transfer_encode(L, codec, &encoding, &path->message);
  adopt(L, codec, path);
}

struct search_path *search_path_current(lua_State *L, struct codec *codec) {
  if (search_path_is(codec, codec->search_path)) return codec->search_path;
  int top = lua_gettop(L);
  push_parts(L, codec);
  capture(L, codec);
  lua_settop(L, top);
  return codec->search_path;
}

/* Loaders that `init` or a task added stay; those that an earlier submitter brought go. */
static void install_loaders(lua_State *L, const struct codec *codec, int loaders) {
  codec_push_table(L, codec, TABLE_PRELOAD);
  int preload = lua_gettop(L);
  codec_push_table(L, codec, TABLE_SEARCH_PATH);
  if (lua_rawgeti(L, -1, KEPT_INSTALLED) == LUA_TTABLE) {
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
      lua_pushnil(L);
      lua_setfield(L, preload, lua_tostring(L, -3));
    }
  }
  lua_pushvalue(L, loaders);
  lua_rawseti(L, preload + 1, KEPT_INSTALLED);
  for (lua_pushnil(L); lua_next(L, loaders);) {
    unpack_loader(L);
    lua_setfield(L, preload, lua_tostring(L, -2));
  }
}

void search_path_keep_changes(lua_State *L, struct codec *codec) {
  adopt(L, codec, codec->search_path);
}

static void undo_changes(lua_State *L, const struct codec *codec) {
  codec_push_table(L, codec, TABLE_SEARCH_PATH);
  codec_push_table(L, codec, TABLE_PACKAGE);
  lua_rawgeti(L, -2, KEPT_PATH);
  lua_setfield(L, -2, "path");
  lua_rawgeti(L, -2, KEPT_CPATH);
  lua_setfield(L, -2, "cpath");
  lua_pop(L, 2);
}

void search_path_apply(lua_State *L, struct codec *codec, struct search_path *path) {
  if (path == codec->search_path) {
    if (!search_path_is(codec, path)) undo_changes(L, codec);
    return;
  }
  int top = lua_gettop(L);
  codec_push_table(L, codec, TABLE_PACKAGE);
  transfer_decode(L, codec, &path->message, DECODE_RESULT);
  install_loaders(L, codec, top + 4);
  lua_settop(L, top + 3);
  lua_setfield(L, top + 1, "cpath");
  lua_setfield(L, top + 1, "path");
  lua_pop(L, 1);
  adopt(L, codec, path);
}

#include "transfer/codec.h"

#include <lualib.h>
#include <stdlib.h>

#include "core/blocks.h"
#include "transfer/call.h"
#include "transfer/roster.h"

constexpr int METAMETHODS = 8;
constexpr int CACHE_ENTRIES = 2048;
constexpr size_t CACHE_BYTES = 4 << 20;
constexpr size_t BYTE_ALLOWANCE = 48 << 20;
constexpr size_t FUTURE_ALLOWANCE = 256 << 10; /* dead tasks are reused while still in cache */

static const char registry_key;
static _Atomic uint64_t registrations;

/* The last codec that this thread asked for. A state at the same address is the same state, unless
 * another has got a codec since. */
static thread_local struct {
  const void *registry;
  uint64_t registrations;
  struct codec *codec;
} last;

void raise_top(lua_State *L) {
  lua_error(L);
  abort();
}

/* lua_error knows this very string, and raises it as a memory error. */
void raise_out_of_memory(lua_State *L) {
  lua_pushliteral(L, "not enough memory");
  raise_top(L);
}

bool is_callable(lua_State *L, int index) {
  if (lua_isfunction(L, index)) return true;
  bool has_call = !lua_isnone(L, index) && luaL_getmetafield(L, index, "__call") != LUA_TNIL;
  lua_pop(L, has_call);
  return has_call;
}

static void push_table_with(lua_State *L, const char *key) {
  lua_createtable(L, 0, 1);
  lua_insert(L, -2);
  lua_setfield(L, -2, key);
}

static void push_initial_table(lua_State *L, enum codec_table table) {
  if (table == TABLE_LOADED || table == TABLE_PRELOAD) {
    const char *name = table == TABLE_LOADED ? LUA_LOADED_TABLE : LUA_PRELOAD_TABLE;
    luaL_getsubtable(L, LUA_REGISTRYINDEX, name);
  } else if (table == TABLE_PACKAGE) {
    luaL_requiref(L, LUA_LOADLIBNAME, luaopen_package, false);
  } else if (table == TABLE_ENVIRONMENT_METATABLE) {
    lua_pushglobaltable(L);
    push_table_with(L, "__index");
  } else {
    lua_createtable(L, 0, table >= TABLE_TRACKED_METATABLE ? METAMETHODS : 0);
  }
  if (table > TABLE_HANDLES) return;
  lua_pushstring(L, table < TABLE_ORIGINAL_OF ? "k" : "v");
  push_table_with(L, "__mode");
  lua_setmetatable(L, -2);
}

void *codec_open(lua_State *L, size_t size) {
  struct codec *codec = memset(lua_newuserdatauv(L, size, 0), 0, size);
  codec->id = unique_number();
  codec->scope = LUA_NOREF;
  for (int table = 0; table < TABLE_COUNT; table++) {
    push_initial_table(L, table);
    codec->references[table] = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  lua_pushglobaltable(L);
  codec->globals = lua_topointer(L, -1);
  lua_pop(L, 1);
  return codec;
}

void codec_register(lua_State *L) {
  lua_rawsetp(L, LUA_REGISTRYINDEX, &registry_key);
  atomic_fetch_add(&registrations, 1);
}

void codec_close(lua_State *L, struct codec *codec) {
  codec->closed = true;
  call_forget_precedents(L, codec);
  blocks_free(&codec->spare_blocks);
  object_release(codec->search_path);
  codec->search_path = nullptr;
}

struct codec *codec_find(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &registry_key);
  struct codec *codec = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return codec;
}

struct codec *codec_of(lua_State *L) {
  const void *registry = lua_topointer(L, LUA_REGISTRYINDEX);
  uint64_t count = atomic_load_explicit(&registrations, memory_order_relaxed);
  if (registry != last.registry || count != last.registrations) {
    last.registry = registry;
    last.registrations = count;
    last.codec = codec_find(L);
  }
  if (last.codec->closed)
    luaL_error(L, "luapool cannot be used once its Lua state has begun to close");
  return last.codec;
}

int codec_lookup(lua_State *L, const struct codec *codec, enum codec_table table) {
  codec_push_table(L, codec, table);
  lua_pushvalue(L, -2);
  int type = lua_rawget(L, -2);
  lua_copy(L, -1, -3);
  lua_pop(L, 2);
  return type;
}

void codec_remember(lua_State *L, const struct codec *codec, enum codec_table table) {
  codec_push_table(L, codec, table);
  lua_insert(L, -3);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

void codec_replace_table(lua_State *L, const struct codec *codec, enum codec_table table) {
  lua_rawseti(L, LUA_REGISTRYINDEX, codec->references[table]);
}

void codec_push_scope(lua_State *L, struct codec *codec) {
  if (codec->scope == LUA_NOREF) {
    lua_newtable(L);
    if (codec->scope == LUA_NOREF) /* unless a finalizer has made one meanwhile */
      codec->scope = luaL_ref(L, LUA_REGISTRYINDEX);
    else
      lua_pop(L, 1);
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, codec->scope);
}

void codec_make_room(lua_State *L, const struct codec *codec, enum codec_table table,
                     struct cache_load *load, size_t bytes) {
  if (load->entries >= CACHE_ENTRIES || load->bytes >= CACHE_BYTES) {
    lua_newtable(L);
    codec_replace_table(L, codec, table);
    *load = (struct cache_load){};
  }
  load->entries++;
  load->bytes += bytes;
}

bool codec_try(lua_State *L, const struct codec *codec, int arguments, int results) {
  unsigned stops = codec->stops;
  int status = lua_pcall(L, arguments, results, 0);
  if (status == LUA_ERRMEM || (status != LUA_OK && codec->stops != stops)) raise_top(L);
  return status == LUA_OK;
}

static bool has_doubled(size_t *floor, size_t now, size_t allowance) {
  if (now < *floor) *floor = now;
  return now >= 2 * *floor + allowance;
}

static size_t bytes_in_futures(const struct codec *codec) {
  size_t tracked = codec->roster ? codec->roster->future_count : 0;
  return (codec->future_count + tracked) * sizeof(struct task);
}

[[gnu::noinline]] static void collect(lua_State *L, struct codec *codec) {
  if (lua_gc(L, LUA_GCISRUNNING) != 1) return;
  lua_gc(L, LUA_GCCOLLECT);
  codec->bytes_floor = atomic_load(&unseen_bytes);
  codec->futures_floor = bytes_in_futures(codec);
  codec->heap_bytes = (size_t)lua_gc(L, LUA_GCCOUNT) << 10;
}

/* As the collector does for its own heap: wait until the total has doubled. A step would not do,
 * since a generational collector takes no notice of old handles until its own heap grows. */
void codec_mind_memory(lua_State *L, struct codec *codec) {
  size_t bytes = atomic_load_explicit(&unseen_bytes, memory_order_relaxed);
  size_t futures = bytes_in_futures(codec);
  bool is_due =
      has_doubled(&codec->bytes_floor, bytes, BYTE_ALLOWANCE + codec->heap_bytes) ||
      has_doubled(&codec->futures_floor, futures, FUTURE_ALLOWANCE + 2 * codec->heap_bytes);
  if (is_due) collect(L, codec);
}

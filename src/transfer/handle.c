#include "transfer/handle.h"

#include "core/host.h"
#include "transfer/origin.h"

const char *const handle_kind_names[OBJECT_KIND_COUNT] = {
    "internal object", "pool", "future", "channel", "counter", "store", "array", "share"};

/* Lua never finalizes what a finalizer makes while the state closes; handle_finalize_rest does. */
static void remember_unfinalized(lua_State *L, struct handle *handle) {
  lua_pushlightuserdata(L, handle);
  lua_pushvalue(L, -2);
  codec_remember(L, handle->codec, TABLE_HANDLES);
}

struct handle *handle_new(lua_State *L, struct codec *codec, enum object_kind kind) {
  if (kind != OBJECT_INTERNAL) codec_mind_memory(L, codec);
  struct handle *handle = lua_newuserdatauv(L, sizeof *handle, kind <= OBJECT_POOL);
  *handle =
      (struct handle){handle_kind_names, NULL, codec, process_generation(), kind, false, false};
  codec_push_table(L, codec, TABLE_HANDLE_METATABLES + kind);
  lua_setmetatable(L, -2);
  if (lua_gc(L, LUA_GCISRUNNING) < 0) remember_unfinalized(L, handle);
  return handle;
}

static void attach(struct handle *handle, void *object) {
  handle->holds = handle->kind != OBJECT_INTERNAL && object != handle->codec->own_pool;
  handle->object = handle->holds ? object_hold(object) : object_retain(object);
  handle->codec->future_count += handle->kind == OBJECT_FUTURE;
}

void *handle_adopt(lua_State *L, struct handle *handle, void *object) {
  attach(handle, allocated(L, object));
  object_release(object);
  return object;
}

void *handle_adopt_future(struct handle *handle, void *future) {
  object_hold_first(future);
  handle->holds = true;
  handle->codec->future_count++;
  return handle->object = future;
}

void handle_remember(lua_State *L, int index) {
  const struct handle *handle = lua_touserdata(L, index);
  lua_pushvalue(L, index);
  lua_pushlightuserdata(L, handle->object);
  lua_insert(L, -2);
  codec_remember(L, handle->codec, TABLE_HANDLES);
}

void handle_push(lua_State *L, struct codec *codec, void *object) {
  lua_pushlightuserdata(L, object);
  codec_lookup(L, codec, TABLE_HANDLES);
  const struct handle *known = lua_touserdata(L, -1);
  if (known && known->object == object) return;
  lua_pop(L, 1);
  attach(handle_new(L, codec, ((struct object *)object)->type->kind), object);
  handle_remember(L, -1);
}

struct handle *handle_test(lua_State *L, int index) {
  struct handle *handle = lua_touserdata(L, index);
  bool fits = handle && lua_rawlen(L, index) == sizeof *handle;
  return fits && handle->seal == handle_kind_names ? handle : NULL;
}

bool handle_is_usable(const struct handle *handle) {
  return handle->object && !handle->codec->closed && handle->generation == process_generation();
}

void *handle_object(lua_State *L, const struct handle *handle) {
  if (handle_is_usable(handle)) return handle->object;
  const char *kind = handle_kind_names[handle->kind];
  if (handle->generation == process_generation())
    raise_usage(L, "this %s has been finalized", kind);
  raise_usage(L, "this %s belongs to the parent process: threads do not survive fork()", kind);
}

static void detach(struct handle *handle) {
  void *object = handle->object;
  if (!object) return;
  handle->object = NULL;
  handle->codec->future_count -= handle->kind == OBJECT_FUTURE;
  if (handle->generation == process_generation())
    (handle->holds ? object_drop : object_release)(object);
}

int handle_finalize(lua_State *L) {
  struct handle *handle = handle_test(L, 1);
  if (handle) detach(handle);
  return 0;
}

void handle_finalize_rest(lua_State *L, const struct codec *codec) {
  codec_push_table(L, codec, TABLE_HANDLES);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) detach(lua_touserdata(L, -1));
  lua_pop(L, 1);
}

int handle_equals(lua_State *L) {
  const struct handle *left = handle_test(L, 1);
  const struct handle *right = handle_test(L, 2);
  lua_pushboolean(L, left && right && left->object == right->object);
  return 1;
}

void **keeper_new(lua_State *L) { return &handle_new(L, codec_find(L), OBJECT_INTERNAL)->object; }

void *keeper_object(lua_State *L, int index) {
  const struct handle *handle = handle_test(L, index);
  return handle && handle->kind == OBJECT_INTERNAL ? handle->object : NULL;
}

#include "transfer/handle.h"

#include <unistd.h>

#include "core/blocks.h"
#include "transfer/origin.h"
#include "transfer/roster.h"

const char *const handle_kind_names[OBJECT_KIND_COUNT] = {
    "internal object", "pool", "future", "channel", "counter", "store", "array", "share"};

static uint64_t secret;

bool handle_prepare_seal() { return getentropy(&secret, sizeof secret) == 0; }

/* What is left of a handle that has been partly overwritten has no valid seal. */
static uint64_t seal_for(const struct handle *handle) {
  return secret ^ ~(uintptr_t)handle ^ (uintptr_t)handle->roster;
}

static void *set_object(struct handle *handle, void *object) {
  if (handle->roster) roster_slot(handle->roster, handle->slot)->object = object;
  return handle->object = object;
}

/* Lua never finalizes what a finalizer makes while the state closes; handle_finalize_rest does. */
static void remember_unfinalized(lua_State *L, struct handle *handle) {
  lua_pushlightuserdata(L, handle);
  lua_pushvalue(L, -2);
  codec_remember(L, handle->codec, TABLE_HANDLES);
}

static inline struct handle *push_empty(lua_State *L, struct codec *codec, enum object_kind kind,
                                        bool can_track) {
  struct handle *handle = lua_newuserdatauv(L, sizeof *handle, kind <= OBJECT_POOL);
  *handle = (struct handle){.codec = codec, .generation = process_generation(), .kind = kind};
  if (can_track && roster_enter(&codec->roster, &handle->slot)) handle->roster = codec->roster;
  handle->seal = seal_for(handle);
  codec_push_table(L, codec,
                   handle->roster ? TABLE_TRACKED_METATABLE : TABLE_HANDLE_METATABLES + kind);
  lua_setmetatable(L, -2);
  if (!handle->roster && lua_gc(L, LUA_GCISRUNNING) < 0) remember_unfinalized(L, handle);
  return handle;
}

[[gnu::noinline]] struct handle *handle_new(lua_State *L, struct codec *codec,
                                            enum object_kind kind) {
  if (kind != OBJECT_INTERNAL) codec_mind_memory(L, codec);
  return push_empty(L, codec, kind, false);
}

struct handle *handle_new_tracked(lua_State *L, struct codec *codec) {
  return push_empty(L, codec, OBJECT_FUTURE, true);
}

/* A tracked handle can outlive its codec. */
static size_t *future_count(const struct handle *handle) {
  return handle->roster ? &handle->roster->future_count : &handle->codec->future_count;
}

static void attach(struct handle *handle, void *object) {
  handle->holds = handle->kind != OBJECT_INTERNAL && object != handle->codec->own_pool;
  set_object(handle, handle->holds ? object_hold(object) : object_retain(object));
  *future_count(handle) += handle->kind == OBJECT_FUTURE;
}

void *handle_adopt(lua_State *L, struct handle *handle, void *object) {
  attach(handle, allocated(L, object));
  object_release(object);
  return object;
}

void *handle_adopt_future(struct handle *handle, void *future) {
  object_hold_first(future);
  handle->holds = true;
  ++*future_count(handle);
  return set_object(handle, future);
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

struct handle *handle_in_userdata(void *memory, size_t size) {
  struct handle *handle = memory;
  return size == sizeof *handle && handle->seal == seal_for(handle) ? handle : nullptr;
}

struct handle *handle_test(lua_State *L, int index) {
  void *memory = lua_touserdata(L, index);
  return memory ? handle_in_userdata(memory, lua_rawlen(L, index)) : nullptr;
}

[[noreturn]] static void raise_unusable(lua_State *L, const struct handle *handle) {
  const char *kind = handle_kind_names[handle->kind];
  if (handle->generation == process_generation())
    raise_usage(L, "this %s has been finalized", kind);
  raise_usage(L, "this %s belongs to the parent process: threads do not survive fork()", kind);
}

[[gnu::noinline]] void handle_restore(lua_State *L, struct handle *handle) {
  if (!handle_is_usable(handle)) raise_unusable(L, handle);
  struct envelope *envelope = handle->object;
  handle_adopt_future(handle, allocated(L, receipt_redeem(&handle->receipt, envelope)));
  object_drop(envelope);
}

static bool counts_as_future(const struct handle *handle) {
  return handle->kind == OBJECT_FUTURE && handle->state != HANDLE_RECEIPT;
}

static void detach(struct handle *handle) {
  void *object = handle->object;
  if (!object || (handle->roster && handle->roster->is_closed)) return;
  set_object(handle, nullptr);
  *future_count(handle) -= counts_as_future(handle);
  if (handle->generation != process_generation()) return;
  struct codec *codec = handle->codec;
  if (counts_as_future(handle) && !codec->closed && future_recycle(object, &codec->spare_blocks))
    return;
  (handle->holds ? object_drop : object_release)(object);
}

/* With a finalizer, a receipt would only linger for longer. */
void handle_make_receipt(struct handle *handle) {
  if (!handle->roster) return;
  struct envelope *envelope =
      receipt_write(&handle->receipt, handle->object, &handle->codec->spare_blocks);
  if (!envelope) return;
  handle->roster->future_count--;
  set_object(handle, envelope);
  handle->state = HANDLE_RECEIPT;
}

/* A collection takes a handle out of weak tables before it finalizes that; lua_close does not. */
static bool is_closing(lua_State *L, const struct handle *handle) {
  codec_push_table(L, handle->codec, TABLE_HANDLES);
  lua_rawgetp(L, -1, handle->object);
  return lua_touserdata(L, -1) == handle;
}

/* At the end, a pool hears of its tasks' failures before it shuts down. */
int handle_finalize(lua_State *L) {
  struct handle *handle = handle_test(L, 1);
  if (!handle) return 0;
  if (handle->kind == OBJECT_POOL && is_closing(L, handle)) roster_report(handle->codec->roster);
  detach(handle);
  return 0;
}

/* The next use of the memory may leave these bytes as they are. */
struct codec *handle_note_free(struct handle *handle) {
  if (handle->seal != seal_for(handle)) return nullptr;
  struct roster *roster = handle->roster;
  handle->seal = 0;
  if (!roster) return nullptr;
  bool is_open = !roster->is_closed;
  detach(handle);
  roster_leave(roster, handle->slot);
  return is_open ? handle->codec : nullptr;
}

void handle_finalize_rest(lua_State *L, struct codec *codec) {
  codec_push_table(L, codec, TABLE_HANDLES);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) detach(lua_touserdata(L, -1));
  lua_pop(L, 1);
}

int handle_equals(lua_State *L) {
  const struct handle *left = handle_test(L, 1);
  const struct handle *right = handle_test(L, 2);
  bool is_shared = left && left->state != HANDLE_RECEIPT;
  lua_pushboolean(L, is_shared && right && left->object == right->object);
  return 1;
}

void **keeper_new(lua_State *L) { return &handle_new(L, codec_find(L), OBJECT_INTERNAL)->object; }

void *keeper_object(lua_State *L, int index) {
  const struct handle *handle = handle_test(L, index);
  return handle && handle->kind == OBJECT_INTERNAL ? handle->object : nullptr;
}

#include "transfer/tracker.h"

#include <lauxlib.h>
#include <pthread.h>

#include "core/memory.h"
#include "transfer/roster.h"

constexpr int MOST_SPARE_BLOCKS = 8192;

size_t tracked_block_size;
static size_t handle_offset; /* in its block */
static lua_Alloc standard_allocator;
static thread_local void *offered_block;

struct sample {
  char *block;
  size_t size;
};

static void *allocate_sample(void *context, void *block, size_t old_size, size_t size) {
  void *result = standard_allocator(nullptr, block, old_size, size);
  if (!block && old_size == LUA_TUSERDATA)
    *(struct sample *)context = (struct sample){result, size};
  return result;
}

static int make_handle(lua_State *L) {
  lua_newuserdatauv(L, sizeof(struct handle), 0);
  return 1;
}

/* How Lua lays out a userdata is its own affair, so a scratch state shows that. */
static void measure_handles() {
  struct sample sample = {};
  lua_State *L = handle_prepare_seal() ? luaL_newstate() : nullptr;
  if (!L) return;
  void *context;
  standard_allocator = lua_getallocf(L, &context);
  if (!context) lua_setallocf(L, allocate_sample, &sample);
  lua_pushcfunction(L, make_handle);
  if (!context && lua_pcall(L, 0, 1, 0) == LUA_OK) {
    handle_offset = (uintptr_t)lua_touserdata(L, -1) - (uintptr_t)sample.block;
    if (handle_offset + sizeof(struct handle) == sample.size) tracked_block_size = sample.size;
  }
  lua_close(L);
}

static struct handle *handle_in(void *block) {
  return (struct handle *)((char *)block + handle_offset);
}

/* Returns whether it has kept the block. */
static bool free_or_keep(void *block) {
  struct codec *codec = handle_note_free(handle_in(block));
  if (!codec || codec->spare_handles.count == MOST_SPARE_BLOCKS) return false;
  spares_add(&codec->spare_handles, block);
  return true;
}

static void offer_block(struct spares *spares) {
  if (!spares->first || offered_block) return;
  offered_block = spares_take(spares);
  if (!spares->first) return;
  platform_prefetch(spares->first);
  platform_prefetch((char *)spares->first + CACHE_LINE);
}

struct handle *tracker_new_handle(lua_State *L, struct codec *codec) {
  if (lua_getallocf(L, nullptr) != codec->tracking_allocator || codec->closed)
    return handle_new(L, codec, OBJECT_FUTURE);
  codec_mind_memory(L, codec);
  offer_block(&codec->spare_handles);
  return handle_new_tracked(L, codec);
}

/* Whatever the block is for, a memory checker must not see its seal read before it was written. */
static void *take_block(void *context, size_t kind) {
  void *block = offered_block ? offered_block
                              : standard_allocator(context, nullptr, kind, tracked_block_size);
  offered_block = nullptr;
  if (block) memset(handle_in(block), 0, offsetof(struct handle, slot));
  return block;
}

/* The C library is slow with the thousands of blocks that a collection frees at once, so those of
 * handles go round again. They stay its own, whoever frees them in the end. */
[[gnu::flatten]] static void *allocate_and_track(void *context, void *block, size_t old_size,
                                                 size_t size) {
  if (!block && size == tracked_block_size) return take_block(context, old_size);
  if (block && size == 0 && old_size == tracked_block_size && free_or_keep(block)) return nullptr;
  return standard_allocator(context, block, old_size, size);
}

lua_Alloc tracker_prepare(lua_State *L, bool calls_already) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, measure_handles);
  if (tracked_block_size == 0) return nullptr;
  void *context;
  lua_Alloc present = lua_getallocf(L, &context);
  if (calls_already) return present;
  if (present == standard_allocator) lua_setallocf(L, allocate_and_track, context);
  return allocate_and_track;
}

[[gnu::flatten]] void tracker_inspect(void *block) { handle_note_free(handle_in(block)); }

void tracker_close(struct codec *codec) {
  roster_close(codec->roster);
  codec->roster = nullptr;
  while (codec->spare_handles.first)
    standard_allocator(nullptr, spares_take(&codec->spare_handles), tracked_block_size, 0);
}

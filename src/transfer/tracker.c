#include "transfer/tracker.h"

#include <lauxlib.h>
#include <pthread.h>

#include "core/host.h"
#include "core/memory.h"
#include "core/report.h"
#include "transfer/handle.h"

#define MOST_SPARE_BLOCKS 8192
#define MOST_IDLE_BYTES ((size_t)64 << 10)

size_t tracked_block_size;
static size_t handle_offset; /* in its block */
static lua_Alloc standard_allocator;
static _Thread_local void *offered_block;

struct sample {
  char *block;
  size_t size;
};

static void *allocate_sample(void *context, void *block, size_t old_size, size_t size) {
  void *result = standard_allocator(NULL, block, old_size, size);
  if (!block && old_size == LUA_TUSERDATA)
    *(struct sample *)context = (struct sample){result, size};
  return result;
}

static int make_handle(lua_State *L) {
  lua_newuserdatauv(L, sizeof(struct handle), 0);
  return 1;
}

/* How Lua lays out a userdata is its own affair, so a scratch state shows that. */
static void measure_handles(void) {
  struct sample sample = {0};
  lua_State *L = handle_prepare_seal() ? luaL_newstate() : NULL;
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
  struct tracker *tracker = handle_note_free(handle_in(block));
  if (!tracker || tracker->spare_count == MOST_SPARE_BLOCKS) return false;
  *(void **)block = tracker->spare_blocks;
  tracker->spare_blocks = block;
  tracker->spare_count++;
  return true;
}

void tracker_offer_block(struct tracker *tracker) {
  if (!tracker || !tracker->spare_blocks || offered_block) return;
  offered_block = tracker->spare_blocks;
  tracker->spare_blocks = *(void **)offered_block;
  tracker->spare_count--;
  if (!tracker->spare_blocks) return;
  platform_prefetch(tracker->spare_blocks);
  platform_prefetch((char *)tracker->spare_blocks + CACHE_LINE);
}

/* Whatever the block is for, a memory checker must not see its seal read before it was written. */
static void *take_block(void *context, size_t kind) {
  void *block =
      offered_block ? offered_block : standard_allocator(context, NULL, kind, tracked_block_size);
  offered_block = NULL;
  if (block) memset(handle_in(block), 0, offsetof(struct handle, slot));
  return block;
}

/* The C library is slow with the thousands of blocks that a collection frees at once, so those of
 * handles go round again. They stay its own, whoever frees them in the end. */
static void *allocate_and_track(void *context, void *block, size_t old_size, size_t size) {
  if (!block && size == tracked_block_size) return take_block(context, old_size);
  if (block && size == 0 && old_size == tracked_block_size && free_or_keep(block)) return NULL;
  return standard_allocator(context, block, old_size, size);
}

lua_Alloc tracker_prepare(lua_State *L, bool calls_already) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, measure_handles);
  if (tracked_block_size == 0) return NULL;
  void *context;
  lua_Alloc present = lua_getallocf(L, &context);
  if (calls_already) return present;
  if (present == standard_allocator) lua_setallocf(L, allocate_and_track, context);
  return allocate_and_track;
}

void tracker_inspect(void *block) { handle_note_free(handle_in(block)); }

bool tracker_enter(struct tracker **tracker, uint32_t *slot) {
  struct tracker *self = *tracker;
  if (!self || self->generation != process_generation()) {
    tracker_close(self);
    self = *tracker = memory_zeroed(sizeof *self);
    if (!self) return false;
    self->generation = process_generation();
  }
  if (self->first_free > 0) {
    *slot = self->first_free - 1;
    self->first_free = (uint32_t)(tracker_slot(self, *slot)->next_free / 2);
  } else {
    *slot = (uint32_t)(self->slots.size / sizeof(union tracker_slot));
    if (*slot == UINT32_MAX || !buffer_extend(&self->slots, sizeof(union tracker_slot)))
      return false;
  }
  tracker_slot(self, *slot)->object = NULL;
  self->handle_count++;
  return true;
}

void tracker_leave(struct tracker *tracker, uint32_t slot) {
  bool was_last = --tracker->handle_count == 0;
  if (tracker->is_closed) {
    if (was_last) memory_free(tracker);
  } else if (was_last && tracker->slots.size > MOST_IDLE_BYTES) {
    buffer_free(&tracker->slots);
    tracker->first_free = 0;
  } else {
    tracker_slot(tracker, slot)->next_free = 2 * (uintptr_t)tracker->first_free + 1;
    tracker->first_free = slot + 1;
  }
}

/* What a forked child has inherited is left alone. */
static void visit_objects(const struct tracker *tracker, void (*visit)(void *object)) {
  size_t count = tracker->slots.size / sizeof(union tracker_slot);
  for (uint32_t i = 0; i < count && tracker->generation == process_generation(); i++) {
    const union tracker_slot *slot = tracker_slot(tracker, i);
    if (slot->next_free % 2 == 0 && slot->object) visit(slot->object);
  }
}

static void report(void *object) {
  bool is_future = ((const struct object *)object)->type->kind == OBJECT_FUTURE;
  if (is_future && future_status(object) == FUTURE_FAILED && object_has_one_owner(object))
    report_if_unobserved(object);
}

void tracker_report(struct tracker *tracker) {
  if (!tracker || tracker->has_reported) return;
  tracker->has_reported = true;
  visit_objects(tracker, report);
}

void tracker_close(struct tracker *tracker) {
  if (!tracker) return;
  tracker->is_closed = true;
  visit_objects(tracker, object_drop);
  for (void *block; (block = tracker->spare_blocks);) {
    tracker->spare_blocks = *(void **)block;
    standard_allocator(NULL, block, tracked_block_size, 0);
  }
  buffer_free(&tracker->slots);
  if (tracker->handle_count == 0) memory_free(tracker);
}

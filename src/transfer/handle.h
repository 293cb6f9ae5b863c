/* The userdata through which Lua sees a shared object. */
#pragma once

#include "transfer/codec.h"

/* Enough for one number. */
#define RECEIPT_SIZE 9

enum handle_state {
  HANDLE_PLAIN,
  HANDLE_UNUSED,  /* a new task's, for which nobody has called handle_object */
  HANDLE_JOINING, /* only a `get` has, which is under way */
  HANDLE_RECEIPT  /* see handle_make_receipt; the object is the task's envelope */
};

struct handle {
  uint64_t seal; /* tells a handle from any other memory of this size */
  void *object;  /* NULL until it is set, and once it is finalized */
  struct codec *codec;
  struct tracker *tracker; /* NULL if it has a finalizer instead */
  uint32_t slot;           /* in the tracker */
  unsigned generation;
  uint8_t kind;
  uint8_t state;
  bool holds : 1;
  bool lingers : 1; /* it has what a later handle would lack, so it stays while there are others */
  uint8_t receipt_size : 4;
  char receipt[RECEIPT_SIZE];
};

extern const char *const handle_kind_names[OBJECT_KIND_COUNT];

/* Pushes an empty handle, which for a pool or a keeper has one user value. Make it first, so that
 * no object is unowned while Lua can raise. */
struct handle *handle_new(lua_State *L, struct codec *codec, enum object_kind kind);

/* The same for a new task. It may get no finalizer: see transfer/tracker.h. */
struct handle *handle_new_for_task(lua_State *L, struct codec *codec);

/* Gives the handle a new object's one reference, or raises if that is NULL. */
void *handle_adopt(lua_State *L, struct handle *handle, void *object);

/* The same, and cheaper, for a future that nothing else has a reference to. */
void *handle_adopt_future(struct handle *handle, void *future);

/* Pushes the state's handle to the object, which the caller keeps alive meanwhile. */
void handle_push(lua_State *L, struct codec *codec, void *object);

/* Makes the handle at `index` the one that handle_push finds. */
void handle_remember(lua_State *L, int index);

/* NULL for any other value. */
struct handle *handle_test(lua_State *L, int index);

bool handle_is_usable(const struct handle *handle);

/* The object, or an error if it is gone or belongs to the parent of a forked process. */
void *handle_object(lua_State *L, const struct handle *handle);

/* For a task that is done, and whose handle only the caller has used. If the result is small, the
 * handle keeps that and frees the task, whose memory the next one then finds in the cache. Most
 * handles are never used again; for the others, handle_object makes a task anew. */
void handle_make_receipt(struct handle *handle);

int handle_finalize(lua_State *L);

/* For transfer/tracker.c. The first comes before any handle, and returns whether no program could
 * guess the seal. The second takes memory that Lua is freeing, and that may be anything; it returns
 * the tracker of a handle that was there, if that is open. */
bool handle_prepare_seal(void);
struct tracker *handle_note_free(struct handle *handle);

/* For a state that is closing: tracked handles have no finalizer, nor those that finalizers make.
 */
void handle_finalize_rest(lua_State *L, struct codec *codec);
int handle_equals(lua_State *L);

/* Pushes a userdata that releases `*slot` when it is collected, for objects without a handle. */
void **keeper_new(lua_State *L);

/* What the keeper at `index` has, or NULL for any other value. */
void *keeper_object(lua_State *L, int index);

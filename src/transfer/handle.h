/* The userdata through which Lua sees a shared object. */
#pragma once

#include "core/host.h"
#include "core/receipt.h"
#include "transfer/codec.h"

enum handle_state : uint8_t {
  HANDLE_PLAIN,
  HANDLE_UNUSED,  /* a new task's, for which nobody has called handle_object */
  HANDLE_JOINING, /* only a `get` has, which is under way */
  HANDLE_RECEIPT  /* see handle_make_receipt; the object is the task's envelope */
};

struct handle {
  uint64_t seal; /* tells a handle from any other memory of this size */
  void *object;  /* null until it is set, and once it is finalized */
  struct codec *codec;
  struct roster *roster; /* null if it has a finalizer instead */
  uint32_t slot;         /* in the roster */
  unsigned generation;
  enum object_kind kind;
  enum handle_state state;
  bool holds;
  bool lingers; /* it has what a later handle would lack, so it stays while there are others */
  struct receipt receipt;
};

extern const char *const handle_kind_names[OBJECT_KIND_COUNT];

/* Pushes an empty handle, which for a pool or a keeper has one user value. Make it first, so that
 * no object is unowned while Lua can raise. */
struct handle *handle_new(lua_State *L, struct codec *codec, enum object_kind kind);

/* Gives the handle a new object's one reference, or raises if that is null. */
void *handle_adopt(lua_State *L, struct handle *handle, void *object);

/* The same, and cheaper, for a future that nothing else has a reference to. */
void *handle_adopt_future(struct handle *handle, void *future);

/* Pushes the state's handle to the object, which the caller keeps alive meanwhile. */
void handle_push(lua_State *L, struct codec *codec, void *object);

/* Makes the handle at `index` the one that handle_push finds. */
void handle_remember(lua_State *L, int index);

/* Null for any other value. */
struct handle *handle_test(lua_State *L, int index);
struct handle *handle_in_userdata(void *memory, size_t size);

static inline bool handle_is_usable(const struct handle *handle) {
  return handle->object && !handle->codec->closed && handle->generation == process_generation();
}

/* For handle_object: redeems a receipt, or raises for a handle that is not usable. */
void handle_restore(lua_State *L, struct handle *handle);

/* The object, or an error if it is gone or belongs to the parent of a forked process. */
static inline void *handle_object(lua_State *L, const struct handle *handle) {
  struct handle *self = (struct handle *)handle; /* it stands for the same thing as before */
  if (!handle_is_usable(self) || self->state == HANDLE_RECEIPT) handle_restore(L, self);
  self->state = HANDLE_PLAIN;
  return self->object;
}

/* The same for a caller that is done with the pointer, or has its own reference, before Lua can run
 * again. The handle still counts as unused. */
static inline void *handle_peek(lua_State *L, struct handle *handle) {
  return handle->state == HANDLE_UNUSED && handle_is_usable(handle) ? handle->object
                                                                    : handle_object(L, handle);
}

/* For a task that is done, and whose handle only the caller has used: keeps a receipt in its place,
 * if it can. Most handles are never used again; for the others, handle_object makes a task anew. */
void handle_make_receipt(struct handle *handle);

int handle_finalize(lua_State *L);
int handle_equals(lua_State *L);

/* Comes before any handle. Returns whether no program could guess the seal. */
bool handle_prepare_seal();

/* A future's handle that has no finalizer, if there is memory to enter it in the roster. */
struct handle *handle_new_tracked(lua_State *L, struct codec *codec);

/* Takes memory that Lua is freeing, and that may be anything. If it is a tracked handle, finalizes
 * that, and returns its codec unless the roster has been closed. */
struct codec *handle_note_free(struct handle *handle);

/* For a state that is closing: Lua does not finalize the handles that finalizers make. */
void handle_finalize_rest(lua_State *L, struct codec *codec);

/* Pushes a userdata that releases `*slot` when it is collected, for objects without a handle. */
void **keeper_new(lua_State *L);

/* What the keeper at `index` has, or null for any other value. */
void *keeper_object(lua_State *L, int index);

/* The header of everything that threads share.
 *
 * A reference keeps the memory. A hold is a reference through which a program can still use the
 * object: a Lua handle, or a message that will become one. When the last hold goes the object is
 * abandoned (a pool shuts down, a promise is cancelled); with the last reference it is destroyed.
 * Either may take any lock, so call object_release and object_drop with none held. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum object_kind : uint8_t {
  OBJECT_INTERNAL, /* never has a Lua handle */
  OBJECT_POOL,
  OBJECT_FUTURE,
  OBJECT_CHANNEL,
  OBJECT_COUNTER,
  OBJECT_STORE,
  OBJECT_ARRAY,
  OBJECT_SHARE,
  OBJECT_KIND_COUNT
};

struct object_type {
  enum object_kind kind;
  void (*abandon)(void *object); /* optional */
  void (*destroy)(void *object); /* optional; the memory is freed afterwards */
};

struct object {
  _Atomic uint64_t counts; /* holds in the high half, references in the low half */
  const struct object_type *type;
  struct object *next; /* in one thread's chain of futures to announce, or of the dead */
};

/* A zeroed object with one reference, or null. */
void *object_new(const struct object_type *type, size_t size);
void object_init(void *object, const struct object_type *type);

/* Turns the only reference to a new object, which no other thread can see yet, into a hold. */
void object_hold_first(void *object);

/* object_retain, for a caller with a reference of its own that no other thread borrows. */
void *object_retain_own(void *object);

/* Many holds for the price of one. The second is for a caller that has a reference besides. */
void object_add_holds(void *object, unsigned count);
void object_remove_holds(void *object, unsigned count);

/* These four accept null. */
void *object_retain(void *object);
void object_release(void *object);
void *object_hold(void *object);
void object_drop(void *object);

/* 0 once no program can use it. */
unsigned object_hold_count(const void *object);

/* Whether the caller's reference is the only one. */
bool object_has_one_owner(const void *object);

/* For lists that do not own their objects: fails once destruction has begun. */
bool object_try_retain(void *object);

/* A number that nothing else in the process gets. */
uint64_t unique_number();

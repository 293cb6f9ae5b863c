#include "core/object.h"

#include "core/memory.h"

constexpr uint64_t ONE_HOLD = (uint64_t)1 << 32;

/* Destroying one object can release a chain of any length, so the dead wait here in turn. */
static thread_local struct object *dead;
static thread_local bool destroying;

void object_init(void *object, const struct object_type *type) {
  struct object *self = object;
  atomic_init(&self->counts, 1);
  self->type = type;
}

void *object_new(const struct object_type *type, size_t size) {
  void *object = memory_zeroed(size);
  if (object) object_init(object, type);
  return object;
}

/* Relaxed: the caller already owns a reference, so nothing is published here. */
static void *add_counts(struct object *self, uint64_t counts) {
  if (self) atomic_fetch_add_explicit(&self->counts, counts, memory_order_relaxed);
  return self;
}

void *object_retain(void *object) { return add_counts(object, 1); }

void *object_hold(void *object) { return add_counts(object, ONE_HOLD + 1); }

void *object_retain_own(void *object) {
  struct object *self = object;
  uint64_t counts = atomic_load_explicit(&self->counts, memory_order_acquire);
  if (counts % ONE_HOLD > 1) return object_retain(object);
  atomic_store_explicit(&self->counts, counts + 1, memory_order_relaxed);
  return object;
}

void object_add_holds(void *object, unsigned count) { add_counts(object, count * (ONE_HOLD + 1)); }

void object_remove_holds(void *object, unsigned count) {
  atomic_fetch_sub(&((struct object *)object)->counts, count * (ONE_HOLD + 1));
}

void object_hold_first(void *object) {
  atomic_store_explicit(&((struct object *)object)->counts, ONE_HOLD + 1, memory_order_relaxed);
}

unsigned object_hold_count(const void *object) {
  return (unsigned)(atomic_load(&((const struct object *)object)->counts) / ONE_HOLD);
}

bool object_has_one_owner(const void *object) {
  return atomic_load(&((const struct object *)object)->counts) % ONE_HOLD == 1;
}

bool object_try_retain(void *object) {
  struct object *self = object;
  uint64_t counts = atomic_load(&self->counts);
  while (counts != 0) {
    if (atomic_compare_exchange_weak(&self->counts, &counts, counts + 1)) return true;
  }
  return false;
}

[[gnu::noinline]] static void destroy(struct object *self) {
  self->next = dead;
  dead = self;
  if (destroying) return;
  destroying = true;
  while ((self = dead)) {
    dead = self->next;
    if (self->type->destroy) self->type->destroy(self);
    memory_free(self);
  }
  destroying = false;
}

void object_release(void *object) {
  struct object *self = object;
  if (self && atomic_fetch_sub(&self->counts, 1) == 1) destroy(self);
}

void object_drop(void *object) {
  struct object *self = object;
  if (!self) return;
  if (!self->type->abandon) {
    if (atomic_fetch_sub(&self->counts, ONE_HOLD + 1) == ONE_HOLD + 1) destroy(self);
    return;
  }
  if (atomic_fetch_sub(&self->counts, ONE_HOLD) / ONE_HOLD == 1) self->type->abandon(self);
  object_release(self);
}

uint64_t unique_number() {
  static _Atomic uint64_t last;
  return atomic_fetch_add(&last, 1) + 1;
}

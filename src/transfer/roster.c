#include "transfer/roster.h"

#include "core/host.h"
#include "core/memory.h"
#include "core/report.h"

constexpr size_t MOST_IDLE_BYTES = 64 << 10;

static void free_slot(struct roster *roster, uint32_t slot) {
  roster_slot(roster, slot)->next_free = 2 * (uintptr_t)roster->first_free + 1;
  roster->first_free = slot + 1;
}

[[gnu::noinline]] static bool add_slot(struct roster **roster) {
  struct roster *self = *roster;
  if (!self || self->generation != process_generation()) {
    roster_close(self);
    self = *roster = memory_zeroed(sizeof *self);
    if (!self) return false;
    self->generation = process_generation();
  }
  uint32_t slot = (uint32_t)(self->slots.size / sizeof(union roster_slot));
  if (slot == UINT32_MAX || !buffer_extend(&self->slots, sizeof(union roster_slot))) return false;
  free_slot(self, slot);
  return true;
}

bool roster_enter(struct roster **roster, uint32_t *slot) {
  struct roster *self = *roster;
  bool has_slot = self && self->first_free > 0 && self->generation == process_generation();
  if (!has_slot && !add_slot(roster)) return false;
  self = *roster;
  *slot = self->first_free - 1;
  self->first_free = (uint32_t)(roster_slot(self, *slot)->next_free / 2);
  roster_slot(self, *slot)->object = nullptr;
  if (self->first_free > 0) platform_prefetch(roster_slot(self, self->first_free - 1));
  self->handle_count++;
  return true;
}

void roster_leave(struct roster *roster, uint32_t slot) {
  bool was_last = --roster->handle_count == 0;
  if (roster->is_closed) {
    if (was_last) memory_free(roster);
  } else if (was_last && roster->slots.size > MOST_IDLE_BYTES) {
    buffer_free(&roster->slots);
    roster->first_free = 0;
  } else {
    free_slot(roster, slot);
  }
}

/* What a forked child has inherited is left alone. */
static void visit_objects(const struct roster *roster, void (*visit)(void *object)) {
  size_t count = roster->slots.size / sizeof(union roster_slot);
  for (uint32_t i = 0; i < count && roster->generation == process_generation(); i++) {
    const union roster_slot *slot = roster_slot(roster, i);
    if (slot->next_free % 2 == 0 && slot->object) visit(slot->object);
  }
}

static void report(void *object) {
  bool is_future = ((const struct object *)object)->type->kind == OBJECT_FUTURE;
  if (is_future && future_status(object) == FUTURE_FAILED && object_has_one_owner(object))
    report_if_unobserved(object);
}

void roster_report(struct roster *roster) {
  if (!roster || roster->has_reported) return;
  roster->has_reported = true;
  visit_objects(roster, report);
}

void roster_close(struct roster *roster) {
  if (!roster) return;
  roster->is_closed = true;
  visit_objects(roster, object_drop);
  buffer_free(&roster->slots);
  if (roster->handle_count == 0) memory_free(roster);
}

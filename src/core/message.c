#include "core/message.h"

#include "core/memory.h"

constexpr int LARGE_MESSAGE = 512;

atomic_size_t unseen_bytes;

static char *object_slot(const struct message *message, size_t index) {
  return (char *)message_bytes(message) + message->size -
         (message->object_count - index) * sizeof(void *);
}

struct object *message_object(const struct message *message, size_t index) {
  void *object;
  memcpy(&object, object_slot(message, index), sizeof object);
  return object;
}

static bool take_bytes(struct message *message, struct buffer *buffer) {
  if (buffer->size <= MESSAGE_INLINE_SIZE) {
    if (buffer->size > 0) memcpy(message->inline_bytes, buffer->bytes, buffer->size);
  } else if (buffer->on_heap) {
    message->heap_bytes = buffer->bytes;
    buffer->on_heap = false;
  } else {
    message->heap_bytes = memory_allocate(buffer->size);
    if (!message->heap_bytes) return false;
    memcpy(message->heap_bytes, buffer->bytes, buffer->size);
  }
  message->size = buffer->size;
  return true;
}

bool message_seal_held(struct message *message, struct buffer *buffer, size_t object_count) {
  if (buffer->failed || !take_bytes(message, buffer)) return false;
  message->object_count = (uint32_t)object_count;
  for (size_t i = 0; i < object_count; i++) {
    const struct object *object = message_object(message, i);
    bool is_handle = object->type->kind != OBJECT_INTERNAL;
    message->has_handles |= is_handle;
    message->has_loans |= !is_handle && object->type->abandon;
  }
  message->is_heavy = message->size >= LARGE_MESSAGE || message->has_handles || message->has_loans;
  if (message->size >= LARGE_MESSAGE) atomic_fetch_add(&unseen_bytes, message->size);
  return true;
}

bool message_seal(struct message *message, struct buffer *buffer, size_t object_count) {
  if (!message_seal_held(message, buffer, object_count)) return false;
  for (size_t i = 0; i < object_count; i++) object_hold(message_object(message, i));
  return true;
}

bool message_copy(struct message *copy, const struct message *message) {
  struct buffer view = {.bytes = (char *)message_bytes(message), .size = message->size};
  *copy = (struct message){.value_count = message->value_count,
                           .note_count = message->note_count,
                           .has_words = message->has_words};
  return message_seal(copy, &view, message->object_count);
}

void message_forget(struct message *message, const void *object) {
  for (size_t i = 0; i < message->object_count; i++) {
    if (message_object(message, i) != object) continue;
    object_drop(message_object(message, i));
    memset(object_slot(message, i), 0, sizeof object);
  }
}

[[gnu::noinline]] void message_release_parts(const struct message *message) {
  for (size_t i = 0; i < message->object_count; i++) object_drop(message_object(message, i));
  if (message->size >= LARGE_MESSAGE) atomic_fetch_sub(&unseen_bytes, message->size);
  if (message->size > MESSAGE_INLINE_SIZE) memory_free(message->heap_bytes);
}

static void destroy_parcel(void *object) { message_clear(&((struct parcel *)object)->message); }

struct parcel *parcel_new(struct message *message) {
  static const struct object_type type = {.kind = OBJECT_SHARE, .destroy = destroy_parcel};
  struct parcel *parcel = object_new(&type, sizeof *parcel);
  if (!parcel) {
    message_clear(message);
    return nullptr;
  }
  parcel->message = *message;
  *message = (struct message){};
  return parcel;
}

/* Encoded values, opaque to the core. A message has one owner and moves by assignment. Its bytes
 * end with pointers to the objects that it mentions, each of which it holds. Zeroed means empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "core/buffer.h"
#include "core/object.h"

constexpr int MESSAGE_INLINE_SIZE = 40;

struct message {
  size_t size;
  uint32_t value_count;
  uint32_t object_count;
  uint32_t note_count; /* for this and the next, see transfer/format.h */
  bool has_words;
  bool has_handles;
  bool has_loans; /* of objects that are no handles, but notice their last hold */
  bool is_heavy;  /* keeping it keeps something that a program could notice */
  union {
    char inline_bytes[MESSAGE_INLINE_SIZE];
    char *heap_bytes;
  };
};

/* A message with shared ownership. It never changes once others can see it. */
struct parcel {
  struct object object;
  struct message message;
};

/* Pads with zeros. Pointers to objects must be aligned, or a leak checker cannot follow them. */
static inline void message_align(struct buffer *buffer) {
  static const char zeros[sizeof(void *)];
  size_t padding = -buffer->size % sizeof(void *);
  char *room = buffer_extend(buffer, sizeof zeros);
  if (!room) return;
  memcpy(room, zeros, sizeof zeros);
  buffer->size -= sizeof zeros - padding;
}

/* Takes the buffer's bytes, which end with `object_count` pointers, and holds those objects. */
bool message_seal(struct message *message, struct buffer *buffer, size_t object_count);

/* The same, but if it succeeds it takes over the caller's holds. */
bool message_seal_held(struct message *message, struct buffer *buffer, size_t object_count);
bool message_copy(struct message *copy, const struct message *message);

/* Lets go of every mention of the object, which then reads as null. */
void message_forget(struct message *message, const void *object);

static inline bool message_owns_nothing(const struct message *message) {
  return message->size <= MESSAGE_INLINE_SIZE && message->object_count == 0;
}

void message_release_parts(const struct message *message); /* for message_release */

/* For a message that nobody will read again. */
static inline void message_release(const struct message *message) {
  if (!message_owns_nothing(message)) message_release_parts(message);
}

static inline void message_clear(struct message *message) {
  message_release(message);
  memset(message, 0, offsetof(struct message, inline_bytes));
}

struct object *message_object(const struct message *message, size_t index);

/* Bytes in the process's large messages, arrays and channels, which no Lua collector can see. */
extern atomic_size_t unseen_bytes;

/* Takes the message, also when it fails. */
struct parcel *parcel_new(struct message *message);

static inline const char *message_bytes(const struct message *message) {
  return message->size <= MESSAGE_INLINE_SIZE ? message->inline_bytes : message->heap_bytes;
}

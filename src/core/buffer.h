/* Growable bytes. A failed allocation sets `failed` and drops later writes, so check once, at the
 * end. A zeroed buffer is empty and valid. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <string.h>

struct buffer {
  char *bytes;
  size_t size;
  size_t capacity;
  bool on_heap;
  bool failed;
};

/* A buffer that starts in the caller's array and moves to the heap when it outgrows it. */
#define BUFFER_OVER(array) ((struct buffer){.bytes = (char *)(array), .capacity = sizeof(array)})

bool buffer_grow(struct buffer *buffer, size_t extra);
void buffer_free(struct buffer *buffer);
[[gnu::format(printf, 2, 3)]] void buffer_format(struct buffer *buffer, const char *format, ...);

/* Appends text with control characters and invalid UTF-8 escaped, so that it stays one line. */
void buffer_add_printable(struct buffer *buffer, const char *text, size_t size);

/* The contents with a terminator, or a fixed notice if memory ran out. */
const char *buffer_text(struct buffer *buffer);

/* Room for `size` more bytes, or null. */
static inline void *buffer_extend(struct buffer *buffer, size_t size) {
  if (buffer->capacity - buffer->size < size && !buffer_grow(buffer, size)) return nullptr;
  buffer->size += size;
  return buffer->bytes + buffer->size - size;
}

static inline void buffer_add(struct buffer *buffer, const void *bytes, size_t size) {
  void *room = size > 0 ? buffer_extend(buffer, size) : nullptr;
  if (room) memcpy(room, bytes, size);
}

static inline void buffer_add_text(struct buffer *buffer, const char *text) {
  buffer_add(buffer, text, strlen(text));
}

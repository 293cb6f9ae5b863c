#include "core/buffer.h"

#include <stdint.h>
#include <stdio.h>

#include "core/memory.h"

/* Lets a few small writes follow a huge one without doubling it. */
constexpr int GROWTH_SLACK = 256;

bool buffer_grow(struct buffer *buffer, size_t extra) {
  if (buffer->failed) return false;
  size_t capacity = buffer->size + extra + GROWTH_SLACK;
  if (capacity < 2 * buffer->capacity) capacity = 2 * buffer->capacity;
  char *bytes = memory_resize(buffer->on_heap ? buffer->bytes : nullptr, capacity);
  if (!bytes) {
    buffer->failed = true;
    buffer->capacity = buffer->size;
    return false;
  }
  if (!buffer->on_heap && buffer->size > 0) memcpy(bytes, buffer->bytes, buffer->size);
  buffer->bytes = bytes;
  buffer->capacity = capacity;
  buffer->on_heap = true;
  return true;
}

void buffer_free(struct buffer *buffer) {
  if (buffer->on_heap) memory_free(buffer->bytes);
  *buffer = (struct buffer){};
}

void buffer_format(struct buffer *buffer, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t size = (size_t)vsnprintf(nullptr, 0, format, arguments) + 1;
  va_end(arguments);
  char *room = buffer_extend(buffer, size);
  if (!room) return;
  va_start(arguments, format);
  vsnprintf(room, size, format, arguments);
  va_end(arguments);
  buffer->size--;
}

/* The length of the printable character at `text`, or 0. C1 controls steer terminals too. */
static size_t printable_length(const unsigned char *text, size_t size) {
  static const uint32_t smallest[] = {0, 0, 0xA0, 0x800, 0x10000};
  if (text[0] < 0x80) return text[0] >= ' ' && text[0] != 0x7F;
  size_t length = text[0] >= 0xF0 ? 4 : text[0] >= 0xE0 ? 3 : 2;
  if (text[0] < 0xC0 || text[0] > 0xF4 || length > size) return 0;
  uint32_t code = text[0] & (0x7FU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((text[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3FU);
  }
  bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= smallest[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

static void add_escape(struct buffer *buffer, unsigned char byte) {
  switch (byte) {
    case '\n': buffer_add_text(buffer, "\\n"); break;
    case '\r': buffer_add_text(buffer, "\\r"); break;
    case '\t': buffer_add_text(buffer, "\\t"); break;
    default: buffer_format(buffer, "\\x%02X", byte);
  }
}

void buffer_add_printable(struct buffer *buffer, const char *text, size_t size) {
  for (size_t at = 0; at < size;) {
    size_t length = printable_length((const unsigned char *)text + at, size - at);
    if (length > 0) {
      buffer_add(buffer, text + at, length);
      at += length;
    } else {
      add_escape(buffer, (unsigned char)text[at++]);
    }
  }
}

const char *buffer_text(struct buffer *buffer) {
  buffer_add(buffer, "", 1);
  if (buffer->failed) return "(not enough memory for this text)";
  buffer->size--;
  return buffer->bytes;
}

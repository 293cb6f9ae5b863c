#include "core/envelope.h"

#include <string.h>

static void destroy(void *object) {
  const struct heading *heading = &((struct envelope *)object)->heading;
  object_release(heading->pool);
  object_release(heading->label);
  object_release(heading->options);
  object_release(heading->context);
  object_release(heading->search_path);
  object_release(heading->function);
}

struct envelope *envelope_new(const struct heading *heading) {
  static const struct object_type type = {.destroy = destroy};
  struct envelope *envelope = object_new(&type, sizeof *envelope);
  if (!envelope) return nullptr;
  envelope->heading = *heading;
  object_retain(heading->pool);
  object_retain(heading->label);
  object_retain(heading->options);
  object_retain(heading->context);
  object_retain(heading->search_path);
  object_retain(heading->function);
  return envelope;
}

struct label *label_new(const char *text) {
  static const struct object_type type = {};
  size_t size = strlen(text) + 1;
  struct label *label = object_new(&type, sizeof *label + size);
  if (label) label->text = memcpy(label + 1, text, size);
  return label;
}

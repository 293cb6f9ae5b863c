/* The reader of dumps must stay inside any input. Its factories must be whole dumps themselves. */
#include <stdint.h>
#include <stdlib.h>

#include "transfer/bytecode.h"

static void note_read(void *names, int upvalue, const char *name, size_t size) {
  if (upvalue < 0 || upvalue >= BYTECODE_MAX_UPVALUES) abort();
  ((struct buffer *)names)->size = 0;
  buffer_add(names, name, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  struct buffer names = {};
  struct buffer factory = {};
  struct bytecode_visitor visitor = {note_read, note_read, &names, nullptr};
  bool is_whole = bytecode_visit((const char *)bytes, size, &visitor);
  bool is_wrapped = bytecode_make_factory((const char *)bytes, size, &factory);
  if (is_whole && !(is_wrapped && bytecode_visit(factory.bytes, factory.size, &visitor))) abort();
  buffer_free(&names);
  buffer_free(&factory);
  return 0;
}

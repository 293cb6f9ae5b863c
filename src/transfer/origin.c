#include "transfer/origin.h"

constexpr int ORIGIN_SEARCH_DEPTH = 32;

/* Written once; the size is stored last, and publishes the text. */
static char library_directory[1024];
static atomic_size_t library_directory_size;

void set_library_directory(const char *source) {
  static atomic_flag is_set = ATOMIC_FLAG_INIT;
  const char *slash = strrchr(source, '/');
  size_t size = slash ? (size_t)(slash - source) + 1 : 0;
  if (size == 0 || size > sizeof library_directory || atomic_flag_test_and_set(&is_set)) return;
  memcpy(library_directory, source, size);
  atomic_store(&library_directory_size, size);
}

static bool is_library_file(const lua_Debug *frame) {
  size_t size = atomic_load_explicit(&library_directory_size, memory_order_acquire);
  return size > 0 && frame->srclen > size && memcmp(frame->source, library_directory, size) == 0;
}

void find_origin(lua_State *L, struct origin *origin) {
  lua_Debug frame;
  static_assert(sizeof frame.short_src >= sizeof origin->file, "origins are cut from short_src");
  origin->line = 0;
  for (int level = 1; level < ORIGIN_SEARCH_DEPTH && lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "Sl", &frame);
    if (frame.currentline <= 0 || is_library_file(&frame)) continue;
    memcpy(origin->file, frame.short_src, sizeof origin->file);
    origin->file[sizeof origin->file - 1] = '\0';
    origin->line = frame.currentline;
    return;
  }
}

void raise_usage(lua_State *L, const char *format, ...) {
  struct origin origin;
  find_origin(L, &origin);
  lua_pushfstring(L, origin.line > 0 ? "%s:%d: " : "", origin.file, origin.line);
  va_list arguments;
  va_start(arguments, format);
  lua_pushvfstring(L, format, arguments);
  va_end(arguments);
  lua_concat(L, 2);
  raise_top(L);
}

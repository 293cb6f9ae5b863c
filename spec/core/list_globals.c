/* Prints the globals that a dumped chunk reads, one a line, for the spec that compares them with
 * the compiler's listing. A chunk's only upvalue is _ENV. */
#include <stdio.h>
#include <stdlib.h>

#include "transfer/bytecode.h"

static void print_read(void *, int upvalue, const char *name, size_t size) {
  if (upvalue != 0) return;
  fwrite(name, 1, size, stdout);
  putchar('\n');
}

static void ignore_write(void *, int, const char *, size_t) {}

static bool read_file(const char *path, struct buffer *contents) {
  FILE *file = fopen(path, "rb");
  if (!file) return false;
  char block[4096];
  while (!feof(file) && !ferror(file)) {
    buffer_add(contents, block, fread(block, 1, sizeof block, file));
  }
  bool is_whole = !ferror(file) && !contents->failed;
  fclose(file);
  return is_whole;
}

int main(int count, char **arguments) {
  if (count != 2) {
    fputs("usage: list_globals DUMP\n", stderr);
    return EXIT_FAILURE;
  }
  struct buffer dump = {};
  struct bytecode_visitor visitor = {print_read, ignore_write, nullptr, nullptr};
  bool is_listed = read_file(arguments[1], &dump) && dump.size > 0 &&
                   bytecode_visit(dump.bytes, dump.size, &visitor);
  buffer_free(&dump);
  if (!is_listed)
    fprintf(stderr, "list_globals: cannot read a Lua 5.4 dump from %s\n", arguments[1]);
  return is_listed ? EXIT_SUCCESS : EXIT_FAILURE;
}

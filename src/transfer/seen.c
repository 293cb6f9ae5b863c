#include "transfer/seen.h"

#include "core/memory.h"

constexpr int FIRST_TABLE_SIZE = 256;

/* Neighbours in memory stay neighbours in the table, which spares a huge one most cache misses. */
static size_t hash(uintptr_t key) {
  return (size_t)(((uint64_t)(key >> 9) * 0x9E3779B97F4A7C15U >> 28) + (key >> 5 & 15));
}

static struct seen_entry *probe(struct seen_entry *table, size_t mask, uintptr_t key) {
  size_t index = hash(key) & mask;
  while (table[index].key != 0 && table[index].key != key) index = (index + 1) & mask;
  return &table[index];
}

static bool grow(struct seen *seen) {
  size_t old_size = seen->table ? seen->mask + 1 : SEEN_FEW;
  size_t size = seen->table ? 4 * old_size : FIRST_TABLE_SIZE;
  struct seen_entry *table = memory_zeroed(size * sizeof *table);
  if (!table) return false;
  const struct seen_entry *old = seen->table ? seen->table : seen->few;
  for (size_t i = 0; i < old_size; i++) {
    if (old[i].key != 0) *probe(table, size - 1, old[i].key) = old[i];
  }
  memory_free(seen->table);
  seen->table = table;
  seen->mask = size - 1;
  return true;
}

uint64_t *seen_slot(struct seen *seen, uintptr_t key) {
  if (!seen->table) {
    for (size_t i = 0; i < seen->count; i++) {
      if (seen->few[i].key == key) return &seen->few[i].value;
    }
    if (seen->count < SEEN_FEW) {
      seen->few[seen->count] = (struct seen_entry){key, 0};
      return &seen->few[seen->count++].value;
    }
  }
  if ((!seen->table || 2 * seen->count > seen->mask) && !grow(seen)) return nullptr;
  struct seen_entry *entry = probe(seen->table, seen->mask, key);
  seen->count += entry->key == 0;
  entry->key = key;
  return &entry->value;
}

void seen_free(struct seen *seen) {
  if (seen->table) memory_free(seen->table);
}

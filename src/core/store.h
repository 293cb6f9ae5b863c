/* A concurrent map from byte strings to parcels. */
#pragma once

#include "core/message.h"

struct store;

struct store_key {
  const char *bytes;
  size_t size;
};

/* Entries never change, so their identity tells whether a key has been set since it was read. */
struct store_entry {
  struct object object;
  struct store_entry *next;
  uint64_t hash;
  struct message value;
  size_t key_size;
  char key[];
};

struct store *store_new();

/* Takes the value, also when it fails. */
struct store_entry *store_entry_new(struct store_key key, struct message *value);

/* With a reference, or null. */
struct store_entry *store_get(struct store *store, struct store_key key);

/* Takes `entry`, which is null to remove the key. With `expected`, nothing changes, and it returns
 * false, unless the key's entry is still `*expected`. */
bool store_set(struct store *store, struct store_key key, struct store_entry *entry,
               struct store_entry *const *expected);

/* Removes the key, and returns its entry with a reference, or null. */
struct store_entry *store_take(struct store *store, struct store_key key);

/* Adds a pointer to each entry, with a reference; nothing if the buffer cannot grow. */
void store_snapshot(struct store *store, struct buffer *entries);
size_t store_count(struct store *store);

#include "core/store.h"

#include "core/memory.h"
#include "core/wait.h"

constexpr int FIRST_BUCKET_COUNT = 16;

struct bucket {
  struct store_entry *first;
};

struct store {
  struct object object;
  struct latch lock;
  struct bucket *buckets; /* a power of two of them */
  size_t bucket_count;
  size_t count;
};

/* FNV-1a, with the well-mixed high half folded into the bits that choose a bucket. */
static uint64_t hash_key(struct store_key key) {
  uint64_t hash = 0xCBF29CE484222325U;
  for (size_t i = 0; i < key.size; i++) hash = (hash ^ (uint8_t)key.bytes[i]) * 0x100000001B3U;
  return hash ^ hash >> 32;
}

static void destroy_entry(void *entry) { message_clear(&((struct store_entry *)entry)->value); }

struct store_entry *store_entry_new(struct store_key key, struct message *value) {
  static const struct object_type type = {.destroy = destroy_entry};
  struct store_entry *entry = object_new(&type, sizeof *entry + key.size);
  if (!entry) {
    message_clear(value);
    return nullptr;
  }
  entry->hash = hash_key(key);
  entry->value = *value;
  entry->key_size = key.size;
  memcpy(entry->key, key.bytes, key.size);
  return entry;
}

static void destroy(void *object) {
  struct store *store = object;
  for (size_t i = 0; i < store->bucket_count; i++) {
    for (struct store_entry *entry; (entry = store->buckets[i].first); object_release(entry)) {
      store->buckets[i].first = entry->next;
    }
  }
  memory_free(store->buckets);
}

/* Without memory the chains just get longer. */
static void resize(struct store *store, size_t bucket_count) {
  struct bucket *buckets = memory_zeroed(bucket_count * sizeof *buckets);
  if (!buckets) return;
  for (size_t i = 0; i < store->bucket_count; i++) {
    for (struct store_entry *entry; (entry = store->buckets[i].first);) {
      store->buckets[i].first = entry->next;
      struct bucket *bucket = &buckets[entry->hash & (bucket_count - 1)];
      entry->next = bucket->first;
      bucket->first = entry;
    }
  }
  memory_free(store->buckets);
  store->buckets = buckets;
  store->bucket_count = bucket_count;
}

struct store *store_new() {
  static const struct object_type type = {.kind = OBJECT_STORE, .destroy = destroy};
  struct store *store = object_new(&type, sizeof *store);
  if (!store) return nullptr;
  resize(store, FIRST_BUCKET_COUNT);
  if (store->buckets) return store;
  object_release(store);
  return nullptr;
}

static bool has_key(const struct store_entry *entry, struct store_key key, uint64_t hash) {
  return entry->hash == hash && entry->key_size == key.size &&
         memcmp(entry->key, key.bytes, key.size) == 0;
}

/* Takes the lock, and returns where the key's entry is or would go. */
static struct store_entry **lock_and_find(struct store *store, struct store_key key) {
  uint64_t hash = hash_key(key);
  latch_close(&store->lock);
  struct store_entry **place = &store->buckets[hash & (store->bucket_count - 1)].first;
  while (*place && !has_key(*place, key, hash)) place = &(*place)->next;
  return place;
}

struct store_entry *store_get(struct store *store, struct store_key key) {
  struct store_entry *entry = object_retain(*lock_and_find(store, key));
  latch_open(&store->lock);
  return entry;
}

/* Under the lock. Returns what was there. Either may be null. */
static struct store_entry *exchange(struct store *store, struct store_entry **place,
                                    struct store_entry *entry) {
  struct store_entry *old = *place;
  struct store_entry *rest = old ? old->next : nullptr;
  if (entry) entry->next = rest;
  *place = entry ? entry : rest;
  store->count = store->count + (entry != nullptr) - (old != nullptr);
  if (store->count > store->bucket_count) resize(store, 2 * store->bucket_count);
  return old;
}

bool store_set(struct store *store, struct store_key key, struct store_entry *entry,
               struct store_entry *const *expected) {
  struct store_entry **place = lock_and_find(store, key);
  bool applies = !expected || *expected == *place;
  struct store_entry *unwanted = applies ? exchange(store, place, entry) : entry;
  latch_open(&store->lock);
  object_release(unwanted);
  return applies;
}

struct store_entry *store_take(struct store *store, struct store_key key) {
  struct store_entry *entry = exchange(store, lock_and_find(store, key), nullptr);
  latch_open(&store->lock);
  return entry;
}

void store_snapshot(struct store *store, struct buffer *entries) {
  latch_close(&store->lock);
  void **next = store->count > 0 ? buffer_extend(entries, store->count * sizeof *next) : nullptr;
  for (size_t i = 0; next && i < store->bucket_count; i++) {
    for (struct store_entry *entry = store->buckets[i].first; entry; entry = entry->next) {
      *next++ = object_retain(entry);
    }
  }
  latch_open(&store->lock);
}

size_t store_count(struct store *store) {
  latch_close(&store->lock);
  size_t count = store->count;
  latch_open(&store->lock);
  return count;
}

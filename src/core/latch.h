/* A lock whose holders are brief. Opening it is a plain store, where unlocking a mutex stalls until
 * every cache line that the holder wrote has arrived. Zeroed is open, and it needs no clean-up. */
#pragma once

#include "core/platform.h"

/* ThreadSanitizer checks the order of locks, and has to be told that this is one. */
#ifdef LUAPOOL_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#define TELL_SANITIZER(event, ...) __tsan_mutex_##event(__VA_ARGS__)
#else
#define TELL_SANITIZER(event, ...)
#endif

struct latch {
  atomic_uint is_wanted; /* a thread may be asleep on this word */
  atomic_bool is_closed;
};

/* For the two below. */
void latch_await(struct latch *latch);
void latch_open_and_wake(struct latch *latch);

static inline void latch_close(struct latch *latch) {
  TELL_SANITIZER(pre_lock, latch, 0);
  if (atomic_exchange_explicit(&latch->is_closed, true, memory_order_acquire)) latch_await(latch);
  TELL_SANITIZER(post_lock, latch, 0, 0);
}

/* The store comes last, since the next holder may free the latch. */
static inline void latch_open(struct latch *latch) {
  TELL_SANITIZER(pre_unlock, latch, 0);
  if (atomic_load_explicit(&latch->is_wanted, memory_order_relaxed))
    latch_open_and_wake(latch);
  else
    atomic_store_explicit(&latch->is_closed, false, memory_order_release);
  TELL_SANITIZER(post_unlock, latch, 0);
}

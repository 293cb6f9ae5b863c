/* Counters and histograms in constant memory.
 *
 * Each tally has one writer at a time: its worker, or whoever holds its pool's lock. Updates are
 * therefore plain loads and stores, atomic only so that another thread may read along. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* With 32 buckets for each power of two, a bucket's middle is within 1.6% of its values. */
constexpr int HISTOGRAM_PRECISION = 5;
constexpr int HISTOGRAM_MAGNITUDES = 44;
constexpr int HISTOGRAM_BUCKETS = HISTOGRAM_MAGNITUDES << HISTOGRAM_PRECISION;

typedef _Atomic uint64_t tally_count;

struct histogram {
  tally_count total;
  tally_count largest;
  tally_count buckets[HISTOGRAM_BUCKETS];
};

enum tally_counter {
  TALLY_DONE,
  TALLY_FAILED,
  TALLY_CANCELLED,
  TALLY_SUBMITTED, /* after the endings, so that a reader never sees more ended than submitted */
  TALLY_REJECTED,
  TALLY_STEALS,
  TALLY_BUSY_TIME, /* in tasks, from start to end */
  TALLY_CPU_TIME,  /* these two are a thread's own, and are added when it stops serving */
  TALLY_STARVED_TIME,
  TALLY_COUNTERS
};

struct tally {
  tally_count counters[TALLY_COUNTERS];
  struct histogram wait;
  struct histogram run;
};

static inline uint64_t tally_read(const tally_count *count) {
  return atomic_load_explicit(count, memory_order_acquire);
}

static inline void tally_add(tally_count *count, uint64_t amount) {
  atomic_store_explicit(count, tally_read(count) + amount, memory_order_release);
}

void histogram_record(struct histogram *histogram, int64_t nanoseconds);
uint64_t histogram_count(const struct histogram *histogram);
uint64_t histogram_count_above(const struct histogram *histogram, int64_t nanoseconds);
uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent);
void tally_merge(struct tally *sum, const struct tally *part);

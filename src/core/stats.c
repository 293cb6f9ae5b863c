#include "core/stats.h"

constexpr unsigned STEPS = 1U << HISTOGRAM_PRECISION;

static unsigned bucket_of(uint64_t value) {
  if (value < STEPS) return (unsigned)value;
  unsigned shift = 63U - (unsigned)__builtin_clzll(value) - HISTOGRAM_PRECISION;
  unsigned bucket = shift * STEPS + (unsigned)(value >> shift);
  return bucket < HISTOGRAM_BUCKETS ? bucket : HISTOGRAM_BUCKETS - 1;
}

static uint64_t middle_of(unsigned bucket) {
  if (bucket < STEPS) return bucket;
  unsigned shift = bucket / STEPS - 1;
  return ((uint64_t)(STEPS + bucket % STEPS) << shift) + ((uint64_t)1 << shift) / 2;
}

static void raise_largest(struct histogram *histogram, uint64_t value) {
  if (value > tally_read(&histogram->largest)) atomic_store(&histogram->largest, value);
}

void histogram_record(struct histogram *histogram, int64_t nanoseconds) {
  uint64_t value = nanoseconds > 0 ? (uint64_t)nanoseconds : 0;
  tally_add(&histogram->buckets[bucket_of(value)], 1);
  tally_add(&histogram->total, value);
  raise_largest(histogram, value);
}

uint64_t histogram_count_above(const struct histogram *histogram, int64_t nanoseconds) {
  uint64_t count = 0;
  unsigned first = nanoseconds < 0 ? 0 : bucket_of((uint64_t)nanoseconds) + 1;
  for (unsigned i = first; i < HISTOGRAM_BUCKETS; i++) count += tally_read(&histogram->buckets[i]);
  return count;
}

uint64_t histogram_count(const struct histogram *histogram) {
  return histogram_count_above(histogram, -1);
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent) {
  uint64_t rank = (histogram_count(histogram) * percent + 99) / 100;
  uint64_t seen = 0;
  unsigned bucket = 0;
  while ((seen += tally_read(&histogram->buckets[bucket])) < rank) bucket++;
  uint64_t largest = tally_read(&histogram->largest);
  return middle_of(bucket) < largest ? middle_of(bucket) : largest;
}

static void merge_histogram(struct histogram *sum, const struct histogram *part) {
  for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
    tally_add(&sum->buckets[i], tally_read(&part->buckets[i]));
  }
  tally_add(&sum->total, tally_read(&part->total));
  raise_largest(sum, tally_read(&part->largest));
}

void tally_merge(struct tally *sum, const struct tally *part) {
  for (int i = 0; i < TALLY_COUNTERS; i++) {
    tally_add(&sum->counters[i], tally_read(&part->counters[i]));
  }
  merge_histogram(&sum->wait, &part->wait);
  merge_histogram(&sum->run, &part->run);
}

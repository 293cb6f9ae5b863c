/* platform_stamp. Reading the clock stalls the processor until its earlier work is done, which is a
 * tenth of a tiny task. So between readings a thread counts on from the last one in CPU ticks. */
#include "core/platform.h"

#ifdef __x86_64__

constexpr int64_t LONGEST_COUNT = 50 * MICROSECOND;
constexpr int64_t SHORTEST_CALIBRATION = 2 * MILLISECOND;
constexpr int SLOWEST_READING = 1000; /* in ticks; a longer one was interrupted, and is no use */
constexpr int FRACTION_BITS = 32;

struct reading {
  uint64_t ticks;
  int64_t time;
};

static thread_local struct {
  struct reading last;
  uint64_t span;  /* for how many ticks `last` is good; 0 until there is a rate */
  uint64_t rate;  /* nanoseconds a tick, in fixed point */
  int64_t latest; /* the stamp before */
  struct reading calibration;
} counter;

static void calibrate(struct reading now) {
  uint64_t time = (uint64_t)(now.time - counter.calibration.time);
  uint64_t ticks = now.ticks - counter.calibration.ticks;
  if (time < SHORTEST_CALIBRATION) return;
  if (time < SECOND && ticks > 0) counter.rate = (time << FRACTION_BITS) / ticks;
  counter.calibration = now;
}

[[gnu::noinline]] static int64_t read_again() {
  uint64_t before = __builtin_ia32_rdtsc();
  int64_t time = platform_now();
  uint64_t duration = __builtin_ia32_rdtsc() - before;
  bool is_exact = duration < SLOWEST_READING;
  counter.last = (struct reading){before + duration / 2, time};
  if (is_exact) calibrate(counter.last);
  counter.span =
      is_exact && counter.rate ? ((uint64_t)LONGEST_COUNT << FRACTION_BITS) / counter.rate : 0;
  return time;
}

int64_t platform_stamp() {
  uint64_t ticks = __builtin_ia32_rdtsc() - counter.last.ticks;
  int64_t time = ticks < counter.span
                     ? counter.last.time + (int64_t)(ticks * counter.rate >> FRACTION_BITS)
                     : read_again();
  if (time > counter.latest) counter.latest = time;
  return counter.latest;
}

#else

int64_t platform_stamp() { return platform_now(); }

#endif

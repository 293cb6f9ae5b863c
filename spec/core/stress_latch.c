/* Holders that sleep drive the others through every way of waiting for a latch. */
#include <time.h>

#include "stress.h"

constexpr int CONTENDERS = 8;
constexpr int TURNS = 2000;
constexpr int TURNS_PER_NAP = 250;

static struct latch latch;
static volatile long turns_taken;

static void *contend(void *unused) {
  for (int turn = 0; turn < TURNS; turn++) {
    latch_close(&latch);
    long before = turns_taken;
    if (turn % TURNS_PER_NAP == 0) nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, nullptr);
    turns_taken = before + 1;
    latch_open(&latch);
  }
  return unused;
}

void contend_for_latch() {
  pthread_t threads[CONTENDERS];
  for (int i = 0; i < CONTENDERS; i++)
    require(pthread_create(&threads[i], nullptr, contend, nullptr) == 0,
            "the test's threads start");
  for (int i = 0; i < CONTENDERS; i++) pthread_join(threads[i], nullptr);
  require(turns_taken == (long)CONTENDERS * TURNS, "a latch has one holder at a time");
}

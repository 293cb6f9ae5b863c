/* usage: faults SCRIPT TRIALS|all
 *
 * Runs the script again and again, each time failing another allocation or pthread_create. The
 * linker sends the library's calls through the wrappers here. A trial may end in a Lua error; it
 * may not crash, hang, leak, or have the script call `wrong`. */
#include <errno.h>
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "binding/binding.h"

constexpr int HANG_SECONDS = 60;

struct countdown {
  atomic_long calls;
  atomic_long failing_call;
};

static struct countdown allocations;
static struct countdown threads;
static atomic_long live_blocks;
static const char *trial_kind = "nothing";
static long trial_number;

static bool is_due(struct countdown *countdown) {
  return ++countdown->calls == countdown->failing_call;
}

/* Lua answers a failure by collecting and asking for the same size again, so that fails too. */
static bool refuses(size_t size) {
  static thread_local size_t refused_size;
  bool is_retry = size == refused_size;
  refused_size = !is_retry && is_due(&allocations) ? size : 0;
  return is_retry || refused_size != 0;
}

static void *counted(void *block) {
  live_blocks += block != nullptr;
  return block;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size);
void __real_free(void *block);
int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument);

void *__wrap_malloc(size_t size) { return refuses(size) ? nullptr : counted(__real_malloc(size)); }

void *__wrap_calloc(size_t count, size_t size) {
  return refuses(count * size) ? nullptr : counted(__real_calloc(count, size));
}

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
  return refuses(size) ? nullptr : counted(__real_aligned_alloc(alignment, size));
}

void *__wrap_realloc(void *block, size_t size) {
  if (!block) return __wrap_malloc(size);
  return refuses(size) ? nullptr : __real_realloc(block, size);
}

void __wrap_free(void *block) {
  live_blocks -= block != nullptr;
  __real_free(block);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
  return is_due(&threads) ? EAGAIN : __real_pthread_create(thread, attributes, run, argument);
}
/* NOLINTEND(bugprone-reserved-identifier) */

[[noreturn]] static void give_up(const char *problem) {
  printf("failing %s %ld: %s\n", trial_kind, trial_number, problem);
  fflush(stdout);
  abort();
}

static void *allocate(void *, void *block, size_t, size_t size) {
  if (size > 0) return realloc(block, size);
  free(block);
  return nullptr;
}

static int wrong(lua_State *L) { give_up(lua_tostring(L, 1)); }

static int run_script(lua_State *L) {
  luaL_openlibs(L);
  lua_register(L, "wrong", wrong);
  luaL_requiref(L, "luapool.core", luaopen_luapool_core, false);
  if (luaL_loadfile(L, lua_touserdata(L, 1)) != LUA_OK) return lua_error(L);
  lua_pushboolean(L, trial_number > 0);
  lua_call(L, 1, 0);
  return 0;
}

static void run_trial(const char *script, struct countdown *countdown, long number) {
  allocations.calls = allocations.failing_call = threads.calls = threads.failing_call = 0;
  countdown->failing_call = trial_number = number;
  trial_kind = countdown == &threads ? "pthread_create" : "allocation";
  alarm(HANG_SECONDS);
  lua_State *L = lua_newstate(allocate, nullptr);
  if (!L) return;
  lua_pushcfunction(L, run_script);
  lua_pushlightuserdata(L, (void *)script);
  if (lua_pcall(L, 1, 0, 0) != LUA_OK && number == 0) give_up(luaL_tolstring(L, -1, nullptr));
  lua_close(L);
  if (live_blocks != 0) give_up("memory leaked");
}

int main(int count, char **arguments) {
  if (count != 3) return 2;
  const char *given_seed = getenv("LUAPOOL_SEED");
  unsigned seed = (unsigned)(given_seed ? strtol(given_seed, nullptr, 10) : time(nullptr));
  printf("faults: LUAPOOL_SEED=%u\n", seed);
  fflush(stdout);
  log_set_file("/dev/null");
  run_trial(arguments[1], &allocations, 0);
  long allocation_count = allocations.calls;
  long thread_count = threads.calls;
  bool tries_all = strcmp(arguments[2], "all") == 0;
  long trials = tries_all ? allocation_count : strtol(arguments[2], nullptr, 10);
  for (long i = 1; i <= thread_count; i++) run_trial(arguments[1], &threads, i);
  for (long i = 1; i <= trials; i++) {
    run_trial(arguments[1], &allocations, tries_all ? i : 1 + rand_r(&seed) % allocation_count);
  }
  printf("failed %ld of %ld allocations and each of %ld thread starts: no crash, hang or leak\n",
         trials, allocation_count, thread_count);
  return 0;
}

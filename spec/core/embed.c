/* A program that embeds Lua, for the specs.
 *
 *   embed SCRIPT [THREADS [ROUNDS]]
 *
 * Each thread opens a state, runs the script in it and closes it, ROUNDS times. The script gets its
 * thread and round as arguments, and the globals `fork`, `wait` and `replace_allocator`. */
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_THREADS = 64, USAGE_STATUS = 2 };

struct job {
  const char *script;
  int number;
  int rounds;
  int failures;
  pthread_t thread;
};

/* fork() returns 0 in the child and the child's id in the parent. */
static int fork_process(lua_State *L) {
  fflush(stdout);
  pid_t id = fork();
  if (id < 0) return luaL_error(L, "cannot fork");
  lua_pushinteger(L, id);
  return 1;
}

/* wait(id) returns "exit" or "signal", and the number. */
static int wait_for_process(lua_State *L) {
  int status = 0;
  if (waitpid((pid_t)luaL_checkinteger(L, 1), &status, 0) < 0) return luaL_error(L, "cannot wait");
  lua_pushstring(L, WIFEXITED(status) ? "exit" : "signal");
  lua_pushinteger(L, WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
  return 2;
}

static void *allocate(void *earlier, void *block, size_t old_size, size_t size) {
  if (earlier) return ((lua_Alloc)earlier)(nullptr, block, old_size, size);
  if (size > 0) return realloc(block, size);
  free(block);
  return nullptr;
}

/* replace_allocator(chains) installs one that calls the present one, or else the C library. It
 * returns whether the present one was already this program's. */
static int replace_allocator(lua_State *L) {
  lua_Alloc present = lua_getallocf(L, nullptr);
  if (present != allocate)
    lua_setallocf(L, allocate, lua_toboolean(L, 1) ? (void *)present : nullptr);
  lua_pushboolean(L, present == allocate);
  return 1;
}

static bool run_script(lua_State *L, const struct job *job, int round) {
  luaL_openlibs(L);
  lua_register(L, "fork", fork_process);
  lua_register(L, "wait", wait_for_process);
  lua_register(L, "replace_allocator", replace_allocator);
  if (luaL_loadfile(L, job->script) != LUA_OK) return false;
  lua_pushinteger(L, job->number);
  lua_pushinteger(L, round);
  return lua_pcall(L, 2, 0, 0) == LUA_OK;
}

static bool run_in_new_state(const struct job *job, int round) {
  lua_State *L = luaL_newstate();
  if (!L) return false;
  bool succeeded = run_script(L, job, round);
  if (!succeeded) fprintf(stderr, "embed: %s\n", luaL_tolstring(L, -1, nullptr));
  lua_close(L);
  return succeeded;
}

static void *run_job(void *argument) {
  struct job *job = argument;
  for (int round = 1; round <= job->rounds; round++) job->failures += !run_in_new_state(job, round);
  return nullptr;
}

/* The first job has the main thread, so that a child that it forks exits through main. */
static bool run_jobs(const char *script, int threads, int rounds) {
  struct job jobs[MAX_THREADS];
  for (int i = 0; i < threads; i++) {
    jobs[i] = (struct job){.script = script, .number = i + 1, .rounds = rounds};
    if (i > 0 && pthread_create(&jobs[i].thread, nullptr, run_job, &jobs[i]) != 0) abort();
  }
  run_job(&jobs[0]);
  int failures = 0;
  for (int i = 0; i < threads; i++) {
    if (i > 0) pthread_join(jobs[i].thread, nullptr);
    failures += jobs[i].failures;
  }
  return failures == 0;
}

int main(int count, char **arguments) {
  int threads = count > 2 ? (int)strtol(arguments[2], nullptr, 10) : 1;
  int rounds = count > 3 ? (int)strtol(arguments[3], nullptr, 10) : 1;
  if (count < 2 || count > 4 || threads < 1 || threads > MAX_THREADS || rounds < 1) {
    fprintf(stderr, "usage: embed SCRIPT [THREADS [ROUNDS]], with 1 to %d threads\n", MAX_THREADS);
    return USAGE_STATUS;
  }
  return run_jobs(arguments[1], threads, rounds) ? EXIT_SUCCESS : EXIT_FAILURE;
}

#include "runtime/process.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/interrupt.h"

extern char **environ;

/* Listed until it is reaped, so that its id cannot be another process's when it is killed. */
struct child {
  struct link link;
  pid_t id;
  const atomic_bool *owner;
  FILE *stream; /* its pipe, while that is open */
};

struct pipe_file {
  luaL_Stream stream;
  struct child child;
};

/* stdio locks a stream for the length of a read or a write. */
static bool is_being_waited_for(const struct child *child) {
  if (!child->stream || ftrylockfile(child->stream) != 0) return true;
  funlockfile(child->stream);
  return false;
}

static void let_go(struct engine *engine, const atomic_bool *owner, bool kills) {
  pthread_mutex_lock(&engine->children_lock);
  LIST_EACH (link, &engine->children) {
    struct child *child = CONTAINER(link, struct child, link);
    bool is_its = child->owner == owner || (kills && !child->owner && is_being_waited_for(child));
    if (is_its && kills) platform_kill_tree(child->id);
    if (is_its) child->owner = nullptr;
  }
  pthread_mutex_unlock(&engine->children_lock);
}

void process_kill(struct engine *engine, const atomic_bool *owner) { let_go(engine, owner, true); }

void process_disown(struct engine *engine, const atomic_bool *owner, bool kills) {
  if (!list_is_empty(&engine->children)) let_go(engine, owner, kills);
}

static int start_shell(pid_t *id, const char *command, int pipe_end, int replaces) {
  char *arguments[] = {"sh", "-c", (char *)command, nullptr};
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_t actions;
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_init(&actions);
  int error = pipe_end < 0 ? 0 : posix_spawn_file_actions_adddup2(&actions, pipe_end, replaces);
  if (error == 0) error = posix_spawn(id, "/bin/sh", &actions, &attributes, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  return error;
}

/* Returns an errno value. A stop that came before the child was listed has not killed it. */
static int spawn(struct engine *engine, struct child *child, const char *command, int pipe_end,
                 int replaces) {
  int error = start_shell(&child->id, command, pipe_end, replaces);
  if (error != 0) return error;
  const struct activation *activation = engine->interpreter->activation;
  const atomic_bool *owner = child->owner = activation ? activation->stop : nullptr;
  pthread_mutex_lock(&engine->children_lock);
  list_append(&engine->children, &child->link);
  pthread_mutex_unlock(&engine->children_lock);
  if (owner && atomic_load(owner)) process_kill(engine, owner);
  return 0;
}

static int reap(lua_State *L, struct child *child) {
  struct engine *engine = engine_of(L);
  siginfo_t ending;
  while (waitid(P_PID, (id_t)child->id, &ending, WEXITED | WNOWAIT) != 0 && errno == EINTR)
    continue;
  pthread_mutex_lock(&engine->children_lock);
  list_remove(&child->link);
  pthread_mutex_unlock(&engine->children_lock);
  int status = -1;
  if (waitpid(child->id, &status, 0) == child->id) errno = 0; /* which luaL_execresult reads */
  return luaL_execresult(L, status);
}

static int fail(lua_State *L, int error, const char *command) {
  errno = error;
  return luaL_fileresult(L, false, command);
}

int process_execute(lua_State *L) {
  const char *command = luaL_optstring(L, 1, nullptr);
  if (!command) {
    lua_pushboolean(L, access("/bin/sh", X_OK) == 0);
    return 1;
  }
  struct child child = {};
  int error = spawn(engine_of(L), &child, command, -1, -1);
  return error == 0 ? reap(L, &child) : fail(L, error, nullptr);
}

static int close_pipe(lua_State *L) {
  struct pipe_file *file = lua_touserdata(L, 1);
  pthread_mutex_lock(&engine_of(L)->children_lock);
  file->child.stream = nullptr;
  pthread_mutex_unlock(&engine_of(L)->children_lock);
  fclose(file->stream.f);
  return reap(L, &file->child);
}

int process_open(lua_State *L) {
  const char *command = luaL_checkstring(L, 1);
  const char *mode = luaL_optstring(L, 2, "r");
  bool reads = strcmp(mode, "r") == 0;
  luaL_argcheck(L, reads || strcmp(mode, "w") == 0, 2, "invalid mode");
  struct pipe_file *file = lua_newuserdatauv(L, sizeof *file, 0);
  file->stream = (luaL_Stream){}; /* closed, as far as the io library knows */
  luaL_setmetatable(L, LUA_FILEHANDLE);
  fflush(stdout); /* flushing every stream would wait for one that another thread is reading */
  int ends[2];
  if (platform_pipe(ends) != 0) return fail(L, errno, command);
  int ours = ends[!reads];
  int theirs = ends[reads];
  FILE *stream = file->child.stream = fdopen(ours, mode);
  int replaces = reads ? STDOUT_FILENO : STDIN_FILENO;
  int error = stream ? spawn(engine_of(L), &file->child, command, theirs, replaces) : ENOMEM;
  close(theirs);
  if (error == 0) {
    file->stream = (luaL_Stream){stream, close_pipe};
    return 1;
  }
  if (stream)
    fclose(stream);
  else
    close(ours);
  return fail(L, error, command);
}

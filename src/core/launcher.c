#include "core/launcher.h"

#include <pthread.h>
#include <stddef.h>

#include "core/platform.h"
#include "core/thread.h"

static struct launcher {
  pthread_mutex_t turn; /* one user at a time; guards `users` */
  pthread_mutex_t lock;
  pthread_cond_t changed;
  int users;
  bool has_request;
  int (*action)(void *argument); /* null asks it to end */
  void *argument;
  int result;
} launcher = {.turn = PTHREAD_MUTEX_INITIALIZER,
              .lock = PTHREAD_MUTEX_INITIALIZER,
              .changed = PTHREAD_COND_INITIALIZER};

static thread_local bool has_entered;

static void *serve(void *unused) {
  platform_name_thread("luapool-launch");
  pthread_mutex_lock(&launcher.lock);
  for (bool goes_on = true; goes_on;) {
    while (!launcher.has_request) pthread_cond_wait(&launcher.changed, &launcher.lock);
    goes_on = launcher.action != nullptr;
    if (goes_on) launcher.result = launcher.action(launcher.argument);
    if (!goes_on) thread_end(nullptr);
    launcher.has_request = false;
    pthread_cond_broadcast(&launcher.changed);
  }
  pthread_mutex_unlock(&launcher.lock);
  return unused;
}

static int request(int (*action)(void *argument), void *argument) {
  pthread_mutex_lock(&launcher.lock);
  launcher.action = action;
  launcher.argument = argument;
  launcher.has_request = true;
  pthread_cond_broadcast(&launcher.changed);
  while (launcher.has_request) pthread_cond_wait(&launcher.changed, &launcher.lock);
  int result = launcher.result;
  pthread_mutex_unlock(&launcher.lock);
  return result;
}

int launcher_enter() {
  pthread_mutex_lock(&launcher.turn);
  pthread_t thread;
  int error = launcher.users > 0 ? 0 : pthread_create(&thread, nullptr, serve, nullptr);
  has_entered = error == 0;
  launcher.users += has_entered;
  pthread_mutex_unlock(&launcher.turn);
  return error;
}

void launcher_leave() {
  if (!has_entered) return;
  has_entered = false;
  pthread_mutex_lock(&launcher.turn);
  if (--launcher.users == 0) request(nullptr, nullptr);
  pthread_mutex_unlock(&launcher.turn);
}

int launcher_call(int (*action)(void *argument), void *argument) {
  if (!has_entered) return action(argument);
  pthread_mutex_lock(&launcher.turn);
  int result = request(action, argument);
  pthread_mutex_unlock(&launcher.turn);
  return result;
}

void launcher_reset_after_fork() {
  pthread_mutex_init(&launcher.turn, nullptr);
  pthread_mutex_init(&launcher.lock, nullptr);
  pthread_cond_init(&launcher.changed, nullptr);
  launcher.users = 0;
  launcher.has_request = false;
  has_entered = false;
}

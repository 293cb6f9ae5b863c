#include "runtime/signal.h"

#include <signal.h>

#include "runtime/interrupt.h"

/* Ignored by default, and rarely used. */
#ifndef LUAPOOL_SIGNAL
#define LUAPOOL_SIGNAL SIGURG
#endif

static thread_local struct engine *volatile listener;
static struct sigaction earlier_action;

/* lua_sethook is made for use in a signal handler on the state's own thread. But under a program's
 * own hook, Lua may be counting down just then, and miss the new count. The next line makes up. */
void signal_arm_hook(const struct engine *engine) {
  lua_sethook(engine->running, interrupt_hook, LUA_MASKCOUNT | LUA_MASKLINE, 1);
}

/* It reads only what its own thread wrote, through volatile pointers. */
static void on_signal(int number, siginfo_t *information, void *context) {
  struct engine *engine = listener;
  if (engine) {
    signal_arm_hook(engine);
    if (information->si_code == SI_TKILL) return;
  }
  if (earlier_action.sa_flags & SA_SIGINFO) {
    earlier_action.sa_sigaction(number, information, context);
  } else if (earlier_action.sa_handler != SIG_DFL && earlier_action.sa_handler != SIG_IGN) {
    earlier_action.sa_handler(number);
  }
}

static void install_handler() {
  struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
  sigemptyset(&action.sa_mask);
  sigaction(LUAPOOL_SIGNAL, nullptr, &earlier_action);
  sigaction(LUAPOOL_SIGNAL, &action, nullptr);
}

void signal_listen(struct engine *engine) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install_handler);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, LUAPOOL_SIGNAL);
  listener = engine;
  pthread_sigmask(engine ? SIG_UNBLOCK : SIG_BLOCK, &signals, nullptr);
}

void signal_send(pthread_t thread) { pthread_kill(thread, LUAPOOL_SIGNAL); }

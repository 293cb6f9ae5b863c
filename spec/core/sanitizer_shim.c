/* Lets Debian's Lua, which is not instrumented, run under a sanitizer. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <sys/time.h>
#include <ucontext.h>

#if defined(__x86_64__)
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.gregs[REG_RIP])
#else
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.pc)
#endif

/* NOLINTBEGIN(bugprone-reserved-identifier) */
[[gnu::weak]] void __tsan_init();
[[gnu::weak]] void lua_close(void *state);
int __sigaction(int number, const struct sigaction *action, struct sigaction *earlier);

/* Debian's Lua raises errors through the fortified longjmp, which ThreadSanitizer does not follow.
 */
void __longjmp_chk(jmp_buf target, int value) { longjmp(target, value); }
/* NOLINTEND(bugprone-reserved-identifier) */

static uintptr_t interpreter_start;
static uintptr_t interpreter_size;

/* The interpreter is the segment that has one of Lua's functions. */
static int find_interpreter(struct dl_phdr_info *file, size_t, void *) {
  for (int i = 0; i < file->dlpi_phnum; i++) {
    uintptr_t start = file->dlpi_addr + file->dlpi_phdr[i].p_vaddr;
    if ((uintptr_t)lua_close - start >= file->dlpi_phdr[i].p_memsz) continue;
    interpreter_start = start;
    interpreter_size = file->dlpi_phdr[i].p_memsz;
  }
  return 0;
}

/* ThreadSanitizer holds a signal back until its thread calls into libc, which a busy Lua loop never
 * does. This makes such a call for it, but never in the middle of the sanitizer's own code. */
static void deliver_held_signals(int, siginfo_t *, void *context) {
  uintptr_t place = (uintptr_t)PROGRAM_COUNTER((const ucontext_t *)context);
  struct timeval unused;
  if (place - interpreter_start < interpreter_size) gettimeofday(&unused, nullptr);
}

/* The profiling timer signals whichever thread is running. */
static void start_ticking() {
  struct sigaction action = {.sa_sigaction = deliver_held_signals,
                             .sa_flags = SA_SIGINFO | SA_RESTART};
  dl_iterate_phdr(find_interpreter, nullptr);
  __sigaction(SIGPROF, &action, nullptr);
  setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, nullptr);
}

/* ThreadSanitizer needs libstdc++, whose start-up calls back into it before it is ready. The linker
 * marks this library to be initialized first. */
[[gnu::constructor]] static void start_thread_sanitizer() {
  if (!__tsan_init) return;
  __tsan_init();
  start_ticking();
}

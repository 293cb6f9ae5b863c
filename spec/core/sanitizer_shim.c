/* Lets the stock interpreter run under a sanitizer's shared library. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <elf.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <sys/time.h>
#include <ucontext.h>

#if defined(__x86_64__)
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.gregs[REG_RIP])
#else
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.pc)
#endif

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void __tsan_init(void) __attribute__((weak));
int __sigaction(int number, const struct sigaction *action, struct sigaction *earlier);

/* Debian's Lua raises errors through the fortified longjmp, which ThreadSanitizer does not follow.
 */
void __longjmp_chk(jmp_buf target, int value) { longjmp(target, value); }
/* NOLINTEND(bugprone-reserved-identifier) */

static uintptr_t interpreter_start;
static uintptr_t interpreter_size;

/* The first segment describes the table of segments itself. */
static void find_interpreter(void) {
  const Elf64_Phdr *segments = (const Elf64_Phdr *)getauxval(AT_PHDR); /* NOLINT(*-int-to-ptr) */
  for (unsigned long i = 0; i < getauxval(AT_PHNUM); i++) {
    if (segments[i].p_type != PT_LOAD || !(segments[i].p_flags & PF_X)) continue;
    interpreter_start = (uintptr_t)segments - segments[0].p_vaddr + segments[i].p_vaddr;
    interpreter_size = segments[i].p_memsz;
  }
}

/* ThreadSanitizer holds a signal back until its thread calls into libc, which a busy Lua loop never
 * does. This makes such a call for it, but never in the middle of the sanitizer's own code. */
static void deliver_held_signals(int number, siginfo_t *information, void *context) {
  (void)number;
  (void)information;
  uintptr_t place = (uintptr_t)PROGRAM_COUNTER((const ucontext_t *)context);
  struct timeval unused;
  if (place - interpreter_start < interpreter_size) gettimeofday(&unused, NULL);
}

/* The profiling timer signals whichever thread is running. */
static void start_ticking(void) {
  struct sigaction action = {.sa_sigaction = deliver_held_signals,
                             .sa_flags = SA_SIGINFO | SA_RESTART};
  find_interpreter();
  __sigaction(SIGPROF, &action, NULL);
  setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
}

/* ThreadSanitizer needs libstdc++, whose start-up calls back into it before it is ready. The linker
 * marks this library to be initialized first. */
__attribute__((constructor)) static void start_thread_sanitizer(void) {
  if (!__tsan_init) return;
  __tsan_init();
  start_ticking();
}

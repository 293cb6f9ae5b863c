/* Lets the stock interpreter run under a sanitizer's shared library. */
#include <setjmp.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void __tsan_init(void) __attribute__((weak));

/* ThreadSanitizer needs libstdc++, whose start-up calls back into it before it is ready. The linker
 * marks this library to be initialized first. */
__attribute__((constructor)) static void start_thread_sanitizer(void) {
  if (__tsan_init) __tsan_init();
}

/* Debian's Lua raises errors through the fortified longjmp, which ThreadSanitizer does not follow.
 */
void __longjmp_chk(jmp_buf target, int value) { longjmp(target, value); }
/* NOLINTEND(bugprone-reserved-identifier) */

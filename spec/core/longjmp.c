/* Debian's Lua raises errors through the fortified longjmp, which ThreadSanitizer does not follow.
 * Loaded ahead of libc, this sends them through the plain one. */
#include <setjmp.h>

void __longjmp_chk(jmp_buf target, int value) { /* NOLINT(bugprone-reserved-identifier) */
  longjmp(target, value);
}

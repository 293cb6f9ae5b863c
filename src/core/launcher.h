/* A new thread inherits its creator's nice value and CPUs, and cannot undo the first. So a thread
 * that changes its own has new threads created by the launcher, which exists while any such does.
 */
#pragma once

/* Call before the change. Returns an errno value. */
int launcher_enter();

/* Call as any thread ends. */
void launcher_leave();

/* Calls `action` on the launcher if this thread has entered, and otherwise here. */
int launcher_call(int (*action)(void *argument), void *argument);

void launcher_reset_after_fork();

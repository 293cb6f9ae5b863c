/* Tells one thread which of the futures that it watches have settled, in the order that they did.
 * A descriptor, opened on demand, lets an event loop wait for that. */
#pragma once

#include "core/future.h"

struct mailbox;

/* With `owns_futures`, closing the mailbox interrupts those that have not settled, and their
 * failures are its owner's to report. */
struct mailbox *mailbox_new(bool owns_futures);

/* Ends every watch and releases the mailbox. */
void mailbox_close(struct mailbox *mailbox);

/* Returns false without memory. `ticket` is positive. */
bool mailbox_watch(struct mailbox *mailbox, struct future *future, int64_t ticket,
                   struct spares *spares);

/* The ticket of the next settled future, or 0. */
int64_t mailbox_take(struct mailbox *mailbox, struct spares *spares);
size_t mailbox_due_count(struct mailbox *mailbox);
enum wait_result mailbox_wait(struct mailbox *mailbox, const struct wait *wait);

/* Readable while a ticket is due. Returns -1 and sets errno on failure. */
int mailbox_descriptor(struct mailbox *mailbox);

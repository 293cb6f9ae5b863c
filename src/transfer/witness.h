/* What the encoding of a frozen function depends on: each upvalue and field that was read, with the
 * value that it had. While none has changed, encoding it again would give the same message. */
#pragma once

#include "transfer/encoder.h"

struct witnesses {
  struct buffer list;
  uint64_t outline;  /* a digest of the code and the names that the message has, in order */
  size_t for_sender; /* how many a sender has to ask */
  bool is_private;   /* set first: no other function has these upvalues, so they need none */
};

/* For an encoder that has `witnesses`. Each may give up. */

void witness_code(struct encoder *encoder, const struct code *code);

/* With the frame's current upvalue on top. */
void witness_upvalue(struct encoder *encoder, const struct frame *frame, bool holds_globals);

/* With the global's name on top. */
void witness_global(struct encoder *encoder, int environment, const struct code_global *global);

/* With a name on top, as transfer/exports.h has them. Only a receiver's copy depends on these. */
void witness_name(struct encoder *encoder);

/* With the table on top that the encoder left. Never raises: without memory, they disagree. */
bool witnesses_agree(lua_State *L, const struct witnesses *witnesses, bool is_receiver);

/* A big string that a message borrows from the state that sent it, which spares one copy of it. The
 * state keeps the string for as long as any message holds the loan, or else copies it out.
 *
 * Strings never change, so one that comes again is not copied again, and one that comes back not at
 * all. */
#pragma once

#include "transfer/codec.h"

constexpr size_t SMALLEST_LOAN = 4 << 10;

struct loan;

/* Lends the string on top. The caller gets a hold. */
struct loan *loan_make(lua_State *L, struct codec *codec);

/* Pushes the string of the loan that is the message's object at `place`. */
void loan_push(lua_State *L, struct codec *codec, const struct message *message, uint32_t place);
void loan_add_text(struct loan *loan, struct buffer *text);

/* Lets go of the strings that nobody borrows any more. With `recalls`, of all the others too, whose
 * loans get a copy. Never raises. */
void loans_settle(lua_State *L, struct codec *codec, bool recalls);

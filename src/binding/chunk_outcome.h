/* How the results of a map's chunk cross back: as the errors and the packs, each by position or nil
 * for none, and then one value for each item. A pack holds any other number of results than one.
 *
 * A chunk returns all that as one share. Under a time limit it sends it to a channel, its log, item
 * by item, because a stop loses whatever is still on the worker's stack. An empty message goes
 * first, to say that items have begun to run; and a brief result goes without the two nils. */
#pragma once

#include "binding/binding.h"
#include "core/message.h"

/* In the chunk's frame. The items follow, and each is replaced by its result. */
constexpr int ERRORS = 4;
constexpr int PACKS = 5;
constexpr int BEFORE_ITEMS = PACKS;

/* Pops a value into ERRORS or PACKS, in place of the item's plain result. */
void outcome_set_apart(lua_State *L, int table, int position);

/* With what was raised, or returned after a nil, on top. */
void outcome_fail_item(lua_State *L, const struct codec *codec, int position);

/* Encodes the outcome of the first `count` items. A result that cannot cross fails its item. */
void outcome_encode(lua_State *L, struct interpreter *interpreter, int count,
                    struct message *message);

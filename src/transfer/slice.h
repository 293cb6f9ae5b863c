/* A stretch of a list that, as one of a message's values, stands for its items. That spares them
 * the way through the sender's stack. */
#pragma once

#include "transfer/encoder.h"

/* Of the table at a positive index, which has no metatable. */
void slice_push(lua_State *L, int list, lua_Integer from, int count);

/* Returns false if the value at a positive index is no slice. */
bool slice_write(struct encoder *encoder, int index);

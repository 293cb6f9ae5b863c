/* Parcels that each state decodes only once. */
#pragma once

#include "transfer/codec.h"

/* Pushes the parcel's first value. The state keeps it for as long as anyone holds the parcel. */
void shared_push(lua_State *L, struct codec *codec, struct parcel *parcel);

/* Keeps the handle on top for as long as anyone else holds its object. */
void shared_keep_handle(lua_State *L, struct codec *codec);

/* Has each collection let go of the values, handles, loans and envelopes that nobody else needs any
 * more. */
void shared_start_sweeping(lua_State *L, struct codec *codec);

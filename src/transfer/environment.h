/* The private globals of a copied function. Names that it lacks fall through to the state's own. */
#pragma once

#include "transfer/code.h"

void environment_push_private(lua_State *L, const struct codec *codec);
bool environment_is_private(lua_State *L, const struct codec *codec, int index);

/* With the environment on top, once the globals that travelled for this upvalue are in it. */
void environment_complete(lua_State *L, const struct codec *codec, const struct code *code,
                          int upvalue);

/* package.path, package.cpath and package.preload, which follow a task from its submitter. */
#pragma once

#include "transfer/codec.h"

struct search_path;

/* This state's, borrowed until the next call. It stays the same object while nothing changes. */
struct search_path *search_path_current(lua_State *L, struct codec *codec);

void search_path_apply(lua_State *L, struct codec *codec, struct search_path *path);

/* What `init` has changed stays, until a submitter's own paths change. */
void search_path_keep_changes(lua_State *L, struct codec *codec);

/* Whether the state's paths are, and have stayed, `path`. Never raises. */
bool search_path_is(const struct codec *codec, const struct search_path *path);

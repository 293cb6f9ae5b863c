/* Error objects: Lua's view of a failure. */
#pragma once

#include "transfer/origin.h"

void error_open(lua_State *L, const struct codec *codec);
bool error_test(lua_State *L, const struct codec *codec, int index);

/* Replaces the message on top with an error object that says where it was made. */
void error_make(lua_State *L, const struct codec *codec, enum failure_kind kind);
void error_make_from(lua_State *L, const struct codec *codec, enum failure_kind kind,
                     const struct origin *origin);
[[noreturn]] void error_raise(lua_State *L, const struct codec *codec, enum failure_kind kind,
                              const char *format, ...);

/* Replaces the raised value on top with an error object, unless it is one. The traceback starts at
 * `level`. */
void error_wrap(lua_State *L, const struct codec *codec, int level);

/* Pushes a copy of the error object on top. */
void error_push_copy(lua_State *L, const struct codec *codec);

/* Of the error object on top. */
void error_set_origin(lua_State *L, const struct origin *origin);

void error_push(lua_State *L, struct codec *codec, const struct failure *failure);

/* Pops an error object, and returns its failure. `prefix` goes before the message, if not null. */
struct failure *error_to_failure(lua_State *L, struct codec *codec, const char *prefix);

/* Pushes any value as text for a message, whatever its `__tostring` does. */
const char *push_description(lua_State *L, const struct codec *codec, int index);

/* Pushes the buffer's text. The buffer is freed even if that raises. */
void push_and_free_buffer(lua_State *L, struct buffer *text);

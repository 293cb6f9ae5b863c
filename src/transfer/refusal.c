/* The error for a value that cannot cross, which names it the way its program would. */
#include <ctype.h>

#include "transfer/encoder.h"
#include "transfer/error.h"

constexpr int STEPS_AT_EACH_END = 8;
constexpr int LONGEST_KEY = 40;

static void add_root(const struct encoder *encoder, struct buffer *text) {
  const struct encoding *encoding = encoder->encoding;
  int named = 0;
  while (encoding->names && encoding->names[named]) named++;
  if (encoding->names && encoder->position < named) {
    buffer_add_text(text, encoding->names[encoder->position]);
  } else if (encoding->is_numbered) {
    buffer_format(text, "%s #%d", encoding->noun, encoder->position - named + 1);
  } else {
    buffer_add_text(text, encoding->noun);
  }
}

static void add_string_key(struct buffer *text, const char *key, size_t size) {
  bool is_name = size > 0 && size <= LONGEST_KEY && !isdigit((unsigned char)*key);
  for (size_t i = 0; is_name && i < size; i++)
    is_name = isalnum((unsigned char)key[i]) || key[i] == '_';
  buffer_add_text(text, is_name ? "." : "[\"");
  buffer_add_printable(text, key, size < LONGEST_KEY ? size : LONGEST_KEY);
  if (!is_name) buffer_add_text(text, size > LONGEST_KEY ? "...\"]" : "\"]");
}

static void add_key(lua_State *L, int index, struct buffer *text) {
  if (lua_type(L, index) == LUA_TSTRING) {
    add_string_key(text, lua_tostring(L, index), lua_rawlen(L, index));
  } else if (lua_isinteger(L, index)) {
    buffer_format(text, "[%lld]", (long long)lua_tointeger(L, index));
  } else if (lua_type(L, index) == LUA_TNUMBER) {
    buffer_format(text, "[%g]", (double)lua_tonumber(L, index));
  } else if (lua_isboolean(L, index)) {
    buffer_add_text(text, lua_toboolean(L, index) ? "[true]" : "[false]");
  } else {
    buffer_format(text, "[a %s]", luaL_typename(L, index));
  }
}

static void add_upvalue(lua_State *L, const struct frame *frame, struct buffer *text) {
  const char *name = lua_getupvalue(L, frame->slot, frame->upvalue);
  lua_pop(L, 1);
  if (*name == '(') {
    buffer_format(text, "'s upvalue #%d", frame->upvalue);
  } else {
    buffer_format(text, "'s upvalue %s", name);
  }
}

static void add_step(lua_State *L, const struct frame *frame, struct buffer *text) {
  if (frame->kind == FRAME_REBUILD) {
    buffer_format(text, "'s __transfer result #%d", frame->written);
    return;
  }
  switch (frame->part) {
    case PART_VALUE: add_key(L, frame->slot + 1, text); break;
    case PART_KEY: buffer_add_text(text, "'s key"); break;
    case PART_METATABLE: buffer_add_text(text, "'s metatable"); break;
    case PART_UPVALUE: add_upvalue(L, frame, text); break;
    default: buffer_format(text, "'s global %s", frame->code->globals[frame->next_global - 1].name);
  }
}

static void push_path(const struct encoder *encoder) {
  struct buffer text = {};
  size_t depth = encoder_depth(encoder);
  add_root(encoder, &text);
  for (size_t i = 0; i < depth; i++) {
    if (i < STEPS_AT_EACH_END || depth - i <= STEPS_AT_EACH_END) {
      add_step(encoder->state, (const struct frame *)encoder->frames.bytes + i, &text);
    } else if (i == STEPS_AT_EACH_END) {
      buffer_add_text(&text, " ... ");
    }
  }
  push_and_free_buffer(encoder->state, &text);
}

static const char *push_type(lua_State *L, int index) {
  if (lua_isthread(L, index)) return "coroutine";
  if (lua_iscfunction(L, index)) return "C function";
  if (luaL_getmetafield(L, index, "__name") != LUA_TSTRING) return luaL_typename(L, index);
  return lua_pushfstring(L, "%s: %s", luaL_typename(L, index), lua_tostring(L, -1));
}

void encoder_refuse(struct encoder *encoder, int index, const char *advice) {
  lua_State *L = encoder->state;
  encoder_give_up_freezing(encoder);
  index = lua_absindex(L, index);
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  push_path(encoder);
  const char *path = lua_tostring(L, -1);
  error_raise(L, encoder->codec, FAILURE_TRANSFER, "cannot transfer %s (%s): %s", path,
              push_type(L, index), advice);
}

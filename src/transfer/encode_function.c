/* Lua functions, with their upvalues and the globals that they name. */
#include <lualib.h>

#include "transfer/environment.h"
#include "transfer/exports.h"
#include "transfer/standard.h"
#include "transfer/witness.h"

constexpr int LONGEST_INTERNED_STRING = 40;

static size_t write_head(struct encoder *encoder, struct code *code) {
  if (encoder->position == 0 && encoder->frames.size == 0) encoder->encoding->label = &code->label;
  encoder->encoding->sets_metatables |= code->sets_metatables;
  struct function_head head = {0, encoder_take_object(encoder, object_hold(code)), code->id,
                               (uint8_t)code->upvalue_count};
  return encoder_write(encoder, TAG_FUNCTION, &head, sizeof head);
}

bool encoder_begin_function(struct encoder *encoder) {
  lua_State *L = encoder->state;
  int index = lua_gettop(L);
  uint64_t *seen = encoder_seen(encoder, lua_topointer(L, index), 0);
  if (*seen) {
    encoder_write_again(encoder, TAG_AGAIN, *seen);
    lua_pop(L, 1);
    return false;
  }
  struct code *code = code_find(L, encoder->codec, index);
  if (!code && encoder_write_named(encoder, SCRUTINY_NEW_MODULES)) return false;
  if (!code) code = code_recognize(L, encoder->codec, index);
  if (!code && encoder_write_named(encoder, SCRUTINY_MODULES)) return false;
  if (encoder->encoding->avoids_code) encoder_give_up(encoder);
  if (!code) code = code_analyse(L, encoder->codec, index);
  if (encoder->encoding->witnesses) witness_code(encoder, code);
  *seen = write_head(encoder, code);
  if (code->upvalue_count == 0) {
    lua_pop(L, 1);
    return false;
  }
  struct frame *frame = encoder_push_frame(encoder, FRAME_FUNCTION, *seen);
  frame->part = PART_UPVALUE;
  frame->code = code;
  frame->upvalue = 0;
  frame->next_global = 0;
  return true;
}

static int index_table(lua_State *L) {
  lua_gettable(L, 1);
  return 1;
}

/* Pushes the global whose name is on top. Strict mode raises for a missing one, which is nil.
 * Returns whether the value came from `__index`, which may have made it up. */
static bool push_global(const struct encoder *encoder, int environment) {
  lua_State *L = encoder->state;
  lua_pushvalue(L, -1);
  if (lua_rawget(L, environment) != LUA_TNIL || !lua_getmetatable(L, environment)) return false;
  lua_pop(L, 2);
  lua_pushcfunction(L, index_table);
  lua_pushvalue(L, environment);
  lua_pushvalue(L, -3);
  if (!codec_try(L, encoder->codec, 2, 1)) {
    lua_pop(L, 1);
    lua_pushnil(L);
  }
  return true;
}

/* That tells a proxy for the globals from a sandbox, and in stripped code from any other object. */
static bool leads_to_globals(const struct encoder *encoder) {
  lua_State *L = encoder->state;
  lua_pushliteral(L, LUA_GNAME);
  push_global(encoder, lua_gettop(L) - 1);
  bool leads = lua_topointer(L, -1) == encoder->codec->globals;
  lua_pop(L, 2);
  return leads;
}

/* Whether the upvalue on top holds globals, of which only the named ones travel. A sandbox or a
 * module that serves as _ENV is an upvalue like any other. */
static bool is_environment(const struct encoder *encoder, unsigned traits) {
  lua_State *L = encoder->state;
  if (!(traits & (UPVALUE_IS_ENV | UPVALUE_UNNAMED)) || !lua_istable(L, -1)) return false;
  if (lua_topointer(L, -1) == encoder->codec->globals) return true;
  if (environment_is_private(L, encoder->codec, -1)) return true;
  if (!lua_getmetatable(L, -1)) return false;
  lua_pop(L, 1);
  if (!leads_to_globals(encoder)) return false;
  bool is_module = exports_push_name(L, encoder->codec, lua_gettop(L));
  lua_pop(L, is_module);
  return !is_module;
}

static bool write_join(struct encoder *encoder, const struct frame *frame, bool has_globals) {
  const void *upvalue = lua_upvalueid(encoder->state, frame->slot, frame->upvalue);
  uint64_t *seen = encoder_seen(encoder, upvalue, has_globals);
  uint64_t earlier = *seen;
  if (!earlier) {
    *seen = (uint64_t)frame->head << 8 | (uint64_t)frame->upvalue;
    return false;
  }
  encoder_write_again(encoder, TAG_JOIN, earlier >> 8);
  buffer_add(&encoder->bytes, &(uint8_t){(uint8_t)earlier}, 1);
  return true;
}

static void make_private(struct encoder *encoder, const struct frame *frame) {
  encoder_note(encoder, frame->environment)->flags |= NOTE_PRIVATE;
}

/* The environment stays on the stack, next to the function, until its globals are written. */
static void begin_environment(struct encoder *encoder, struct frame *frame, bool is_joined) {
  uint64_t *seen = encoder_seen(encoder, lua_topointer(encoder->state, -1), 1);
  if (!*seen) {
    *seen = encoder_write(encoder, TAG_ENVIRONMENT, &(uint32_t){}, sizeof(uint32_t));
  } else if (!is_joined) {
    encoder_write_again(encoder, TAG_AGAIN, *seen);
  }
  frame->environment = *seen;
  frame->part = PART_GLOBAL;
  encoder->encoding->names_anything = true;
  if (frame->code->traits[frame->upvalue] & UPVALUE_WRITTEN) make_private(encoder, frame);
  encoder_write(encoder, TAG_GLOBALS, nullptr, 0);
}

static bool begin_upvalue(struct encoder *encoder, struct frame *frame) {
  lua_State *L = encoder->state;
  lua_getupvalue(L, frame->slot, ++frame->upvalue);
  bool has_globals = is_environment(encoder, frame->code->traits[frame->upvalue]);
  if (encoder->encoding->witnesses) witness_upvalue(encoder, frame, has_globals);
  bool is_joined = write_join(encoder, frame, has_globals);
  if (has_globals) {
    begin_environment(encoder, frame, is_joined);
  } else if (is_joined) {
    lua_pop(L, 1);
  } else {
    return encoder_begin(encoder);
  }
  return false;
}

/* With a name and a value on top: whether the table has that value under that name. */
static bool is_in(const struct encoder *encoder, enum codec_table table) {
  lua_State *L = encoder->state;
  codec_push_table(L, encoder->codec, table);
  lua_pushvalue(L, -3);
  lua_rawget(L, -2);
  bool matches = lua_rawequal(L, -1, -3);
  lua_pop(L, 2);
  return matches;
}

static bool is_unchanged_standard(const struct encoder *encoder, const char *name) {
  lua_State *L = encoder->state;
  if (is_in(encoder, TABLE_STANDARD)) return true;
  const struct standard_function *standard = standard_find(lua_tocfunction(L, -1));
  bool is_unchanged =
      standard ? strcmp(standard->name, name) == 0 && strcmp(standard->library, LUA_GNAME) == 0
               : standard_is_library(name) && is_in(encoder, TABLE_LOADED);
  if (!is_unchanged) return false;
  lua_pushvalue(L, -2);
  lua_pushvalue(L, -2);
  codec_remember(L, encoder->codec, TABLE_STANDARD);
  return true;
}

static bool is_receivers_own(struct encoder *encoder, const struct code_global *global) {
  if (lua_isnil(encoder->state, -1)) return true;
  if (global->is_standard && is_unchanged_standard(encoder, global->name)) {
    encoder_check_guard(encoder, lua_gettop(encoder->state));
    return true;
  }
  return encoder->encoding->to_own_pool && is_in(encoder, TABLE_WORKER_GLOBALS);
}

/* With a name and a value on top. A longer name has no lasting address, and is just sent again. */
static bool is_already_sent(struct encoder *encoder, const struct frame *frame) {
  if (lua_rawlen(encoder->state, -2) > LONGEST_INTERNED_STRING) return false;
  uint64_t *seen = encoder_seen(encoder, lua_topointer(encoder->state, -2), 1);
  bool was_sent = *seen == frame->environment;
  *seen = frame->environment;
  return was_sent;
}

static bool begin_global(struct encoder *encoder, struct frame *frame) {
  lua_State *L = encoder->state;
  const struct code_global *global = &frame->code->globals[frame->next_global++];
  if (global->upvalue != frame->upvalue || global->is_assigned) return false;
  lua_pushstring(L, global->name);
  if (encoder->encoding->witnesses) witness_global(encoder, frame->slot + 1, global);
  bool is_computed = push_global(encoder, frame->slot + 1);
  if (is_receivers_own(encoder, global) || is_already_sent(encoder, frame)) {
    lua_pop(L, 2);
    return false;
  }
  if (is_computed) encoder_anchor(encoder, -1);
  if (is_computed) encoder->scrutiny = SCRUTINY_NONE; /* it may have loaded a module */
  make_private(encoder, frame);
  lua_insert(L, -2);
  if (lua_rawlen(L, -1) > LONGEST_INTERNED_STRING) encoder_anchor(encoder, -1);
  encoder_begin(encoder); /* the name */
  return encoder_begin(encoder);
}

/* Returns whether a global got a frame of its own. The list is in order of upvalue. */
static bool write_globals(struct encoder *encoder, struct frame *frame) {
  const struct code *code = frame->code;
  while (frame->next_global < code->global_count &&
         code->globals[frame->next_global].upvalue <= frame->upvalue) {
    if (begin_global(encoder, frame)) return true;
  }
  encoder_write(encoder, TAG_NIL, nullptr, 0);
  lua_pop(encoder->state, 1);
  frame->part = PART_UPVALUE;
  return false;
}

void encoder_continue_function(struct encoder *encoder) {
  struct frame *frame = encoder_frame(encoder);
  for (;;) {
    if (frame->part == PART_GLOBAL && write_globals(encoder, frame)) return;
    if (frame->upvalue == frame->code->upvalue_count) break;
    if (begin_upvalue(encoder, frame)) return;
  }
  encoder_pop_frame(encoder);
}

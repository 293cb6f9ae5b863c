/* A value that has parts gets a frame, and stays on the Lua stack while they are read. The bytes
 * come from this library's encoder and are trusted. The decoder owns no C memory, so it may raise.
 */
#include "transfer/code.h"
#include "transfer/environment.h"
#include "transfer/error.h"
#include "transfer/exports.h"
#include "transfer/format.h"
#include "transfer/handle.h"
#include "transfer/home.h"
#include "transfer/loan.h"
#include "transfer/stash.h"
#include "transfer/transfer.h"

/* The first values with notes are kept in stack slots, and the rest in a table. */
constexpr int NOTES_ON_STACK = 8;
constexpr int FIRST_FRAMES = 8;

struct frame {
  size_t parts;
  size_t done;
  const struct code *code;
  uint32_t note;
  uint32_t array_count;
  int slot;
  enum tag tag;
  bool reads_globals; /* a function, with an environment next to it on the stack */
};

struct decoder {
  lua_State *state;
  struct codec *codec;
  const struct message *message;
  enum decoding decoding;
  const char *at;
  int base; /* a slot for more frames, one for the table of notes, then the notes on the stack */
  struct frame *frames;
  size_t depth;
  size_t frame_room;
  int words;      /* the first of the slots for words */
  int stack_room; /* the highest stack index that is known to be usable */
  bool has_changed_metatable;
};

static inline void *take(struct decoder *decoder, void *value, size_t size) {
  decoder->at += size;
  return memcpy(value, decoder->at - size, size);
}

#define TAKE(decoder, type) (*(type *)take(decoder, &(type){}, sizeof(type)))

static inline const char *skip(struct decoder *decoder, size_t size) {
  decoder->at += size;
  return decoder->at - size;
}

static const char *first_note(const struct message *message) {
  size_t trailer =
      message->object_count * sizeof(void *) + message->note_count * sizeof(struct note);
  return message_bytes(message) + message->size - trailer;
}

static struct note read_note(const struct decoder *decoder, uint32_t number) {
  struct note note = {};
  if (number > 0)
    memcpy(&note, first_note(decoder->message) + (number - 1) * sizeof note, sizeof note);
  return note;
}

static void remember(const struct decoder *decoder, uint32_t number) {
  lua_State *L = decoder->state;
  if (number > NOTES_ON_STACK) {
    lua_pushvalue(L, -1);
    lua_rawseti(L, decoder->base + 1, number - NOTES_ON_STACK);
  } else if (number > 0) {
    lua_copy(L, -1, decoder->base + 1 + (int)number);
  }
}

static void push_remembered(const struct decoder *decoder, uint32_t number) {
  if (number > NOTES_ON_STACK) {
    lua_rawgeti(decoder->state, decoder->base + 1, number - NOTES_ON_STACK);
  } else {
    lua_pushvalue(decoder->state, decoder->base + 1 + (int)number);
  }
}

static struct frame *push_frame(struct decoder *decoder, enum tag tag, size_t parts) {
  lua_State *L = decoder->state;
  int top = lua_gettop(L);
  if (top + LUA_MINSTACK > decoder->stack_room) {
    luaL_checkstack(L, 2 * LUA_MINSTACK, "value nested too deeply to transfer");
    decoder->stack_room = top + 2 * LUA_MINSTACK;
  }
  if (decoder->depth == decoder->frame_room) {
    size_t size = decoder->frame_room * sizeof *decoder->frames;
    decoder->frames = memcpy(lua_newuserdatauv(L, 4 * size, 0), decoder->frames, size);
    decoder->frame_room *= 4;
    lua_replace(L, decoder->base);
  }
  struct frame *frame = &decoder->frames[decoder->depth++];
  *frame = (struct frame){.tag = tag, .parts = parts, .slot = top};
  return frame;
}

static bool push_original(const struct decoder *decoder, struct note note) {
  return note.flags & NOTE_METATABLE && decoder->decoding != DECODE_OWN_TASK &&
         home_push_original(decoder->state, decoder->codec, note.identity);
}

/* Parts that lead back to a metatable which has come home get the original. */
static void note_table(const struct decoder *decoder, uint32_t number) {
  struct note note = read_note(decoder, number);
  bool is_home = push_original(decoder, note);
  remember(decoder, number);
  lua_pop(decoder->state, is_home);
  if (note.identity != 0) home_note_copy(decoder->state, decoder->codec, note.identity, !is_home);
}

/* With the finished copy on top. It gives way to its original, unless that would lose changes: it
 * then stays as a value, and the original only serves as the metatable. */
static void end_noted_table(struct decoder *decoder, uint32_t number) {
  lua_State *L = decoder->state;
  push_remembered(decoder, number);
  if (lua_rawequal(L, -1, -2) || home_is_unchanged(L, lua_gettop(L) - 1, lua_gettop(L))) {
    lua_remove(L, -2);
    return;
  }
  lua_pop(L, 1);
  remember(decoder, number);
  decoder->has_changed_metatable = true;
}

static void set_metatable(const struct decoder *decoder) {
  lua_State *L = decoder->state;
  if (!lua_istable(L, -1)) {
    lua_pop(L, 1);
    return;
  }
  if (decoder->has_changed_metatable) home_replace_copy(L, decoder->codec);
  lua_setmetatable(L, -2);
}

static void begin_table(struct decoder *decoder) {
  struct table_head head = TAKE(decoder, struct table_head);
  lua_createtable(decoder->state, (int)head.array_count, (int)head.pair_count);
  if (head.note > 0) note_table(decoder, head.note);
  struct frame *frame =
      push_frame(decoder, TAG_TABLE, head.array_count + 2 * (size_t)head.pair_count + 1);
  frame->note = head.note;
  frame->array_count = head.array_count;
}

static bool begin_function(struct decoder *decoder) {
  lua_State *L = decoder->state;
  bool is_task = decoder->at == message_bytes(decoder->message) + 1 &&
                 (decoder->decoding == DECODE_TASK || decoder->decoding == DECODE_OWN_TASK);
  struct function_head head = TAKE(decoder, struct function_head);
  struct code *code = (struct code *)message_object(decoder->message, head.object);
  code_push_closure(L, decoder->codec, head.code_id, code);
  remember(decoder, head.note);
  if (decoder->decoding == DECODE_FROZEN) code_remember(L, decoder->codec, code);
  if (is_task) {
    decoder->codec->running_function = lua_topointer(L, -1);
    decoder->codec->running_code = code;
  }
  if (head.upvalue_count == 0) return false;
  struct frame *frame = push_frame(decoder, TAG_FUNCTION, head.upvalue_count);
  frame->code = code;
  return true;
}

static void push_environment(struct decoder *decoder) {
  lua_State *L = decoder->state;
  uint32_t number = TAKE(decoder, uint32_t);
  if (read_note(decoder, number).flags & NOTE_PRIVATE && decoder->decoding != DECODE_HOOKS) {
    environment_push_private(L, decoder->codec);
  } else {
    lua_pushglobaltable(L);
  }
  remember(decoder, number);
}

/* Pushes a value that needs nothing but its own bytes, and returns its end; or else null. */
[[gnu::always_inline]] static inline const char *push_simple(lua_State *L, const char *at) {
  union {
    lua_Integer integer;
    lua_Number number;
  } body;
  enum tag tag = (uint8_t)*at++;
  if (tag == TAG_INTEGER || tag == TAG_FLOAT) {
    memcpy(&body, at, sizeof body);
    if (tag == TAG_INTEGER)
      lua_pushinteger(L, body.integer);
    else
      lua_pushnumber(L, body.number);
    return at + sizeof body;
  }
  if (tag == TAG_SHORT_STRING) {
    lua_pushlstring(L, at + 1, (uint8_t)*at);
    return at + 1 + (uint8_t)*at;
  }
  if (tag > TAG_TRUE) return nullptr;
  if (tag == TAG_NIL)
    lua_pushnil(L);
  else
    lua_pushboolean(L, tag == TAG_TRUE);
  return at;
}

static int decode_first_result(lua_State *L) {
  return transfer_decode(L, codec_find(L), lua_touserdata(L, 1), DECODE_FIRST_RESULT);
}

/* Through a call, so that Lua's own limit catches lists of lists of lists. */
static void push_first_result(const struct decoder *decoder, const struct future *future) {
  const struct message *result = future_result(future);
  if (result->value_count > 0 && push_simple(decoder->state, message_bytes(result))) return;
  lua_pushcfunction(decoder->state, decode_first_result);
  lua_pushlightuserdata(decoder->state, (void *)result);
  lua_call(decoder->state, 1, 1);
}

static void push_long_string(struct decoder *decoder) {
  uint32_t note = TAKE(decoder, uint32_t);
  size_t size = TAKE(decoder, size_t);
  lua_pushlstring(decoder->state, skip(decoder, size), size);
  remember(decoder, note);
}

static void *take_object(struct decoder *decoder) {
  void *object = message_object(decoder->message, TAKE(decoder, uint32_t));
  return object ? object : decoder->codec->subject;
}

static void push_lent_string(struct decoder *decoder) {
  uint32_t note = TAKE(decoder, uint32_t);
  uint32_t place = TAKE(decoder, uint32_t);
  loan_push(decoder->state, decoder->codec, decoder->message, place);
  remember(decoder, note);
}

static bool begin_rare(struct decoder *decoder, enum tag tag) {
  lua_State *L = decoder->state;
  switch (tag) {
    case TAG_FUNCTION: return begin_function(decoder);
    case TAG_POINTER: lua_pushlightuserdata(L, TAKE(decoder, void *)); break;
    case TAG_LONG_STRING: push_long_string(decoder); break;
    case TAG_LENT_STRING: push_lent_string(decoder); break;
    case TAG_AGAIN: push_remembered(decoder, TAKE(decoder, uint32_t)); break;
    case TAG_ENVIRONMENT: push_environment(decoder); break;
    case TAG_HANDLE: handle_push(L, decoder->codec, take_object(decoder)); break;
    case TAG_ERROR_METATABLE: codec_push_table(L, decoder->codec, TABLE_ERROR_METATABLE); break;
    case TAG_FIRST_RESULT: push_first_result(decoder, take_object(decoder)); break;
    case TAG_STASH: decoder->at = stash_read(L, decoder->codec, decoder->at); break;
    case TAG_NAMED: {
      size_t size = TAKE(decoder, size_t);
      exports_push_value(L, decoder->codec, skip(decoder, size), size);
      break;
    }
    default: {
      uint32_t note = TAKE(decoder, uint32_t);
      push_frame(decoder, TAG_REBUILD, TAKE(decoder, uint32_t))->note = note;
      return true;
    }
  }
  return false;
}

/* As push_simple, and for a word too. */
[[gnu::always_inline]] static inline const char *push_plain(const struct decoder *decoder,
                                                            lua_State *L, const char *at) {
  if (*at == TAG_WORD) {
    lua_pushvalue(L, decoder->words + (uint8_t)at[1]);
    return at + 2;
  }
  if (*at != TAG_NEW_WORD) return push_simple(L, at);
  lua_pushlstring(L, at + 3, (uint8_t)at[2]);
  lua_copy(L, -1, decoder->words + (uint8_t)at[1]);
  return at + 3 + (uint8_t)at[2];
}

/* Pushes the next value, or gives it a frame and returns true. */
static inline bool begin(struct decoder *decoder) {
  if (*decoder->at == TAG_TABLE) {
    decoder->at++;
    begin_table(decoder);
    return true;
  }
  const char *end = push_plain(decoder, decoder->state, decoder->at);
  if (!end) return begin_rare(decoder, TAKE(decoder, uint8_t));
  decoder->at = end;
  return false;
}

static bool take_tag(struct decoder *decoder, enum tag tag) {
  bool matches = *decoder->at == (char)tag;
  decoder->at += matches;
  return matches;
}

/* Each `continue` function first stores the part on top if `has_part`, and returns whether its
 * value is whole. */

static inline void store_in_table(const struct decoder *decoder, struct frame *frame) {
  lua_State *L = decoder->state;
  size_t part = frame->done++;
  if (part < frame->array_count) {
    lua_rawseti(L, -2, (lua_Integer)part + 1);
  } else if (frame->done == frame->parts) {
    set_metatable(decoder);
  } else if ((part - frame->array_count) % 2 == 1) {
    lua_rawset(L, -3);
  }
}

static void read_simple_items(struct decoder *decoder, struct frame *frame) {
  lua_State *L = decoder->state;
  const char *at = decoder->at;
  size_t done = frame->done;
  for (const char *end; done < frame->array_count && (end = push_plain(decoder, L, at)); at = end) {
    lua_rawseti(L, frame->slot, (lua_Integer)++done);
  }
  decoder->at = at;
  frame->done = done;
}

/* Stops before anything else, which may be the value of a key that it has pushed. */
static void read_simple_pairs(struct decoder *decoder, struct frame *frame) {
  lua_State *L = decoder->state;
  const char *at = decoder->at;
  size_t done = frame->done;
  for (const char *end; done + 2 < frame->parts && (end = push_plain(decoder, L, at)); done++) {
    at = end;
    done++;
    end = push_plain(decoder, L, at);
    if (!end) break;
    at = end;
    lua_rawset(L, frame->slot);
  }
  decoder->at = at;
  frame->done = done;
}

static bool continue_table(struct decoder *decoder, struct frame *frame, bool has_part) {
  if (has_part) store_in_table(decoder, frame);
  while (frame->done < frame->parts) {
    read_simple_items(decoder, frame);
    bool is_at_key =
        frame->done >= frame->array_count && (frame->done - frame->array_count) % 2 == 0;
    if (is_at_key) read_simple_pairs(decoder, frame);
    if (frame->done + 1 == frame->parts && take_tag(decoder, TAG_NIL)) break;
    if (begin(decoder)) return false;
    store_in_table(decoder, frame);
  }
  if (frame->note > 0) end_noted_table(decoder, frame->note);
  return true;
}

static void end_upvalue(struct decoder *decoder, struct frame *frame) {
  frame->done++;
  frame->reads_globals =
      decoder->at < first_note(decoder->message) && take_tag(decoder, TAG_GLOBALS);
  if (frame->reads_globals) lua_getupvalue(decoder->state, frame->slot, (int)frame->done);
}

static void store_in_function(struct decoder *decoder, struct frame *frame) {
  if (frame->reads_globals) {
    lua_rawset(decoder->state, frame->slot + 1);
  } else {
    lua_setupvalue(decoder->state, frame->slot, (int)frame->done + 1);
    end_upvalue(decoder, frame);
  }
}

static void join_upvalue(struct decoder *decoder, struct frame *frame) {
  push_remembered(decoder, TAKE(decoder, uint32_t));
  lua_upvaluejoin(decoder->state, frame->slot, (int)frame->done + 1, -1, TAKE(decoder, uint8_t));
  lua_pop(decoder->state, 1);
  end_upvalue(decoder, frame);
}

static bool continue_function(struct decoder *decoder, struct frame *frame, bool has_part) {
  if (has_part) store_in_function(decoder, frame);
  while (frame->reads_globals || frame->done < frame->parts) {
    if (frame->reads_globals && take_tag(decoder, TAG_NIL)) {
      environment_complete(decoder->state, decoder->codec, frame->code, (int)frame->done);
      lua_pop(decoder->state, 1);
      frame->reads_globals = false;
    } else if (take_tag(decoder, TAG_JOIN)) {
      join_upvalue(decoder, frame);
    } else {
      if (frame->reads_globals) begin(decoder); /* the name */
      if (begin(decoder)) return false;
      store_in_function(decoder, frame);
    }
  }
  return true;
}

static bool continue_rebuild(struct decoder *decoder, struct frame *frame, bool has_part) {
  lua_State *L = decoder->state;
  for (frame->done += has_part; frame->done < frame->parts; frame->done++) {
    luaL_checkstack(L, LUA_MINSTACK, "too many values from __transfer");
    if (begin(decoder)) return false;
  }
  if (!codec_try(L, decoder->codec, (int)frame->parts - 1, 1)) {
    error_raise(L, decoder->codec, FAILURE_TRANSFER, "the function from a __transfer raised: %s",
                push_description(L, decoder->codec, -1));
  }
  const struct frame *parent = decoder->depth > 1 ? frame - 1 : nullptr;
  bool is_key = parent && parent->tag == TAG_TABLE && parent->done >= parent->array_count &&
                (parent->done - parent->array_count) % 2 == 0;
  if (is_key && lua_isnil(L, -1))
    error_raise(L, decoder->codec, FAILURE_TRANSFER,
                "a table's key was rebuilt as nil by its __transfer");
  remember(decoder, frame->note);
  return true;
}

static void push_value(struct decoder *decoder) {
  bool is_whole = !begin(decoder);
  while (decoder->depth > 0) {
    struct frame *frame = &decoder->frames[decoder->depth - 1];
    switch (frame->tag) {
      case TAG_TABLE: is_whole = continue_table(decoder, frame, is_whole); break;
      case TAG_FUNCTION: is_whole = continue_function(decoder, frame, is_whole); break;
      default: is_whole = continue_rebuild(decoder, frame, is_whole);
    }
    decoder->depth -= is_whole;
  }
}

/* Returns how many slots it has taken. */
static int reserve_slots(struct decoder *decoder, int count) {
  lua_State *L = decoder->state;
  const struct message *message = decoder->message;
  int notes = message->note_count < NOTES_ON_STACK ? (int)message->note_count : NOTES_ON_STACK;
  int slots = 2 + notes + WORD_SLOTS * message->has_words;
  luaL_checkstack(L, slots + count + LUA_MINSTACK, "too many values to transfer");
  decoder->base = lua_gettop(L) + 1;
  decoder->words = decoder->base + 2 + notes;
  lua_settop(L, decoder->base - 1 + slots);
  if (message->note_count > NOTES_ON_STACK) {
    lua_createtable(L, (int)message->note_count - NOTES_ON_STACK, 0);
    lua_replace(L, decoder->base + 1);
  }
  return slots;
}

/* Pushes up to `count` values for as long as they are simple, and returns how many are left. */
static inline int push_simple_run(lua_State *L, const char **start, int count) {
  const char *at = *start;
  for (const char *end; count > 0 && (end = push_simple(L, at)); count--) at = end;
  *start = at;
  return count;
}

[[gnu::noinline]] static void push_rest(struct decoder *decoder, int count) {
  int slots = reserve_slots(decoder, count);
  for (int left = count; left > 0; left = push_simple_run(decoder->state, &decoder->at, left - 1))
    push_value(decoder);
  if (count == 1)
    lua_copy(decoder->state, -1, decoder->base);
  else
    lua_rotate(decoder->state, decoder->base, -slots);
  lua_pop(decoder->state, slots);
}

[[gnu::noinline]] int transfer_decode(lua_State *L, struct codec *codec,
                                      const struct message *message, enum decoding decoding) {
  static const char nil[] = {TAG_NIL};
  int count = decoding == DECODE_FIRST_RESULT ? 1 : (int)message->value_count;
  const char *at = message->value_count > 0 ? message_bytes(message) : nil;
  if (!lua_checkstack(L, count + LUA_MINSTACK))
    luaL_error(L, "stack overflow (too many values to transfer)");
  int left = push_simple_run(L, &at, count);
  if (left == 0) return count;
  struct frame frames[FIRST_FRAMES];
  struct decoder decoder = {
      L, codec, message, decoding, at, .frames = frames, .frame_room = FIRST_FRAMES};
  push_rest(&decoder, left);
  return count;
}

bool transfer_push_scalars(lua_State *L, const struct message *message) {
  const char *at = message_bytes(message);
  uint32_t left = message->value_count;
  if (left > FEW_SCALARS) return false;
  for (; left > 0 && *at <= TAG_FLOAT; left--) at = push_simple(L, at);
  return left == 0;
}

static int decode_owned(lua_State *L) {
  return transfer_decode(L, codec_find(L), lua_touserdata(L, 1), DECODE_RESULT);
}

int transfer_decode_and_clear(lua_State *L, struct codec *codec, struct message *message) {
  if (message_owns_nothing(message)) return transfer_decode(L, codec, message, DECODE_RESULT);
  int count = (int)message->value_count;
  lua_pushcfunction(L, decode_owned);
  lua_pushlightuserdata(L, message);
  int status = lua_pcall(L, 1, LUA_MULTRET, 0);
  message_clear(message);
  if (status != LUA_OK) raise_top(L);
  return count;
}

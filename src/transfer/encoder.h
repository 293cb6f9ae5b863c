/* What the encoder's files share. A value that has parts gets a frame, and stays on the Lua stack
 * while they are written. */
#pragma once

#include "transfer/code.h"
#include "transfer/exports.h"
#include "transfer/format.h"
#include "transfer/seen.h"
#include "transfer/transfer.h"

enum frame_kind : uint8_t { FRAME_TABLE, FRAME_FUNCTION, FRAME_REBUILD };

/* Which part a frame is writing. */
enum frame_part : uint8_t { PART_VALUE, PART_KEY, PART_METATABLE, PART_UPVALUE, PART_GLOBAL };

struct frame {
  enum frame_kind kind;
  enum frame_part part;
  bool is_class;    /* a table that may come back as a metatable */
  bool is_variable; /* a table that is itself an argument, an upvalue or a global */
  bool has_metatable;
  int slot;    /* where the value is on the stack; a table's current key is next to it */
  size_t head; /* the offset of its note number */
  union {
    struct {
      uint32_t array_count;
      uint32_t pair_count;
    };
    struct {
      const struct code *code;
      int upvalue;
      size_t next_global;
      size_t environment; /* the offset of its note number */
    };
    struct {
      int count;
      int written;
    };
  };
};

struct encoder {
  lua_State *state;
  struct codec *codec;
  struct encoding *encoding;
  struct message *message;
  int value_count;
  int position; /* among the values of the message, from 0 */
  int anchor;   /* a stack slot for a table that keeps temporaries, whose addresses are in `seen` */
  int stack_room; /* the highest stack index that is known to be usable */
  size_t table_count;
  enum scrutiny scrutiny; /* with which the index of names has been brought up to date */
  bool has_rebuilt;
  bool starts_over;
  bool has_given_up;
  const void *plain_metatable;   /* the last one found to have no __gc, __transfer or __mode */
  const void *rebuilt_metatable; /* of the last value with a __transfer, which will be given it */
  struct buffer bytes;
  struct buffer notes;
  struct buffer objects; /* held */
  struct buffer frames;
  struct seen seen;
  const char *words[WORD_SLOTS]; /* set up once `table_count` reaches TABLES_BEFORE_WORDS */
};

/* Writes the value on top and pops it, or, if it has parts, gives it a frame and returns true. */
bool encoder_begin(struct encoder *encoder);

/* Writes the value on top with all its parts, and pops it. */
void encoder_write_value(struct encoder *encoder);

struct frame *encoder_push_frame(struct encoder *encoder, enum frame_kind kind, size_t head);
void encoder_pop_frame(struct encoder *encoder);

/* The slot of the value at `address`, where 0 means unseen. Variant 1 is a second use of it. */
uint64_t *encoder_seen(struct encoder *encoder, const void *address, unsigned variant);

/* The note of the value whose note number is at `head`; it gets one now if it has none. */
struct note *encoder_note(struct encoder *encoder, size_t head);
void encoder_write_again(struct encoder *encoder, enum tag tag, size_t head);

/* Takes a hold on an object, and returns its number in the message. */
uint32_t encoder_take_object(struct encoder *encoder, void *object);

/* Returns the value's place in the anchor, or 0 if it needs none. */
int encoder_anchor(struct encoder *encoder, int index);

[[noreturn]] void encoder_give_up(struct encoder *encoder);

/* For a value that a run could change, or that needs the program's code in order to cross. */
static inline void encoder_give_up_freezing(struct encoder *encoder) {
  if (encoder->encoding->witnesses) encoder_give_up(encoder);
}

/* Raises if a guard says that the module at a positive index cannot cross by name now. */
void encoder_check_guard(struct encoder *encoder, int index);

/* If the value on top has a name, writes that, pops it, and returns true. */
bool encoder_write_named(struct encoder *encoder, enum scrutiny scrutiny);

bool encoder_begin_table(struct encoder *encoder);
void encoder_continue_table(struct encoder *encoder);
bool encoder_begin_function(struct encoder *encoder);

void encoder_continue_function(struct encoder *encoder);

/* Begins the value on top, whose `__transfer` is above it. */
bool encoder_begin_rebuild(struct encoder *encoder);

/* Raises the `transfer` error for the value at `index`, with its path. */
[[noreturn]] void encoder_refuse(struct encoder *encoder, int index, const char *advice);

static inline size_t encoder_depth(const struct encoder *encoder) {
  return encoder->frames.size / sizeof(struct frame);
}

static inline struct frame *encoder_frame(const struct encoder *encoder) {
  return (struct frame *)(encoder->frames.bytes + encoder->frames.size) - 1;
}

/* Returns the offset of what follows the tag. A failed write shows in `bytes.failed`. */
[[gnu::always_inline]] static inline size_t encoder_write(struct encoder *encoder, enum tag tag,
                                                          const void *body, size_t size) {
  char *room = buffer_extend(&encoder->bytes, 1 + size);
  if (!room) return 0;
  *room = (char)tag;
  if (size > 0) memcpy(room + 1, body, size);
  return encoder->bytes.size - size;
}

/* For a loop that writes through a pointer of its own: room for `size` bytes, and where it ended.
 */
static inline char *encoder_reserve(struct encoder *encoder, size_t size) {
  char *room = allocated(encoder->state, buffer_extend(&encoder->bytes, size));
  encoder->bytes.size -= size;
  return room;
}

static inline void encoder_commit(struct encoder *encoder, const char *end) {
  encoder->bytes.size = (size_t)(end - encoder->bytes.bytes);
}

constexpr size_t LARGEST_SCALAR = 1 + sizeof(uint64_t);
constexpr int LARGEST_SIMPLE_VALUE = 2 + LONG_STRING;

static inline char *put_tagged(char *at, enum tag tag, const void *body, size_t size) {
  *at = (char)tag;
  if (size > 0) memcpy(at + 1, body, size);
  return at + 1 + size;
}

static inline char *put_integer(char *at, lua_State *L, int index) {
  return put_tagged(at, TAG_INTEGER, &(lua_Integer){lua_tointeger(L, index)}, sizeof(lua_Integer));
}

[[gnu::always_inline]] static inline char *put_other_scalar(char *at, lua_State *L, int index,
                                                            int type) {
  if (type == LUA_TNUMBER) {
    return put_tagged(at, TAG_FLOAT, &(lua_Number){lua_tonumber(L, index)}, sizeof(lua_Number));
  }
  if (type == LUA_TBOOLEAN)
    return put_tagged(at, lua_toboolean(L, index) ? TAG_TRUE : TAG_FALSE, nullptr, 0);
  if (type == LUA_TNIL) return put_tagged(at, TAG_NIL, nullptr, 0);
  return put_tagged(at, TAG_POINTER, &(void *){lua_touserdata(L, index)}, sizeof(void *));
}

/* Takes a value's type, which is below LUA_TSTRING, and room for LARGEST_SCALAR. Returns its end.
 */
[[gnu::always_inline]] static inline char *put_scalar(char *at, lua_State *L, int index, int type) {
  bool is_integer = type == LUA_TNUMBER && lua_isinteger(L, index);
  return is_integer ? put_integer(at, L, index) : put_other_scalar(at, L, index, type);
}

static inline char *put_text(char *at, const char *text, size_t size) {
  *at = (char)size;
  return (char *)memcpy(at + 1, text, size) + size;
}

/* An address stands for its string, since the value that is being sent keeps that alive. */
static inline char *put_short_string(char *at, struct encoder *encoder, const char *text,
                                     size_t size) {
  if (encoder->table_count < TABLES_BEFORE_WORDS)
    return put_text(put_tagged(at, TAG_SHORT_STRING, nullptr, 0), text, size);
  uint8_t slot = (uint8_t)(((uintptr_t)text * 0x9E3779B97F4A7C15U >> 40) % WORD_SLOTS);
  if (encoder->words[slot] == text) return put_tagged(at, TAG_WORD, &slot, 1);
  encoder->words[slot] = text;
  return put_text(put_tagged(at, TAG_NEW_WORD, &slot, 1), text, size);
}

/* Takes room for LARGEST_SIMPLE_VALUE. Returns the end of a value that has no parts and no
 * identity, and null for any other. `text` is set for a string. */
[[gnu::always_inline]] static inline char *put_simple(char *at, struct encoder *encoder, int index,
                                                      const char **text) {
  lua_State *L = encoder->state;
  int type = lua_type(L, index);
  if (type < LUA_TSTRING) return put_scalar(at, L, index, type);
  if (type != LUA_TSTRING) return nullptr;
  size_t size;
  *text = lua_tolstring(L, index, &size);
  return size < LONG_STRING ? put_short_string(at, encoder, *text, size) : nullptr;
}

/* Writes such a value, without popping it. Never raises. */
bool encoder_write_simple(struct encoder *encoder, int index);

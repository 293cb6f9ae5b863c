#include <math.h>

#include "transfer/encoder.h"
#include "transfer/exports.h"
#include "transfer/home.h"

/* From so many items on, an array's scalars are written in runs, with room made for each ahead. */
constexpr int ITEMS_BEFORE_RUNS = 16;
constexpr size_t LONGEST_RUN = 1 << 17;

static bool is_metatable_wanted(const struct encoder *encoder) {
  return encoder->frames.size > 0 && encoder_frame(encoder)->part == PART_METATABLE;
}

static void write_identity(struct encoder *encoder, int index, size_t head) {
  if (encoder_note(encoder, head)->identity != 0) return;
  uint64_t identity = home_identity(encoder->state, encoder->codec, index);
  encoder_note(encoder, head)->identity = identity;
}

static void mark_as_metatable(struct encoder *encoder, size_t head) {
  write_identity(encoder, lua_gettop(encoder->state), head);
  encoder_note(encoder, head)->flags |= NOTE_METATABLE;
}

/* What has been written must not die meanwhile, or a later value could have its address. */
static void anchor_entries(struct encoder *encoder) {
  lua_State *L = encoder->state;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    encoder_anchor(encoder, -2);
    encoder_anchor(encoder, -1);
  }
}

/* Pops the table's metatable. Returns whether it has pushed a `__transfer`. */
static bool inspect_metatable(struct encoder *encoder) {
  lua_State *L = encoder->state;
  const void *metatable = lua_topointer(L, -1);
  lua_pop(L, 1);
  if (metatable == encoder->plain_metatable) return false;
  if (luaL_getmetafield(L, -1, "__transfer") != LUA_TNIL) return true;
  if (luaL_getmetafield(L, -1, "__gc") != LUA_TNIL) {
    encoder_refuse(encoder, -2,
                   "its __gc would run for the copy too; pass its data, or give it a __transfer "
                   "metamethod");
  }
  bool is_weak = luaL_getmetafield(L, -1, "__mode") != LUA_TNIL;
  lua_pop(L, is_weak);
  if (is_weak)
    anchor_entries(encoder);
  else
    encoder->plain_metatable = metatable;
  return false;
}

static bool write_error_metatable(struct encoder *encoder) {
  lua_State *L = encoder->state;
  codec_push_table(L, encoder->codec, TABLE_ERROR_METATABLE);
  bool matches = lua_rawequal(L, -1, -2);
  if (matches) encoder_write(encoder, TAG_ERROR_METATABLE, nullptr, 0);
  lua_pop(L, matches ? 2 : 1);
  return matches;
}

bool encoder_begin_table(struct encoder *encoder) {
  lua_State *L = encoder->state;
  const void *address = lua_topointer(L, -1);
  bool is_metatable = is_metatable_wanted(encoder) || address == encoder->rebuilt_metatable;
  uint64_t *seen = encoder_seen(encoder, address, 0);
  if (*seen) {
    encoder_write_again(encoder, TAG_AGAIN, *seen);
    if (is_metatable) mark_as_metatable(encoder, *seen);
    lua_pop(L, 1);
    return false;
  }
  if (is_metatable && write_error_metatable(encoder)) return false;
  bool may_have_name =
      encoder->scrutiny == SCRUTINY_NONE || exports_may_name(encoder->codec, address);
  if (may_have_name && encoder_write_named(encoder, SCRUTINY_NEW_MODULES)) return false;
  encoder_give_up_freezing(encoder);
  if (++encoder->table_count == TABLES_BEFORE_WORDS)
    memset(encoder->words, 0, sizeof encoder->words);
  bool has_metatable = lua_getmetatable(L, -1);
  if (has_metatable && inspect_metatable(encoder)) return encoder_begin_rebuild(encoder);
  size_t head = *seen =
      encoder_write(encoder, TAG_TABLE, &(struct table_head){}, sizeof(struct table_head));
  if (is_metatable) mark_as_metatable(encoder, head);
  bool is_variable = encoder->frames.size == 0 || encoder_frame(encoder)->kind == FRAME_FUNCTION;
  struct frame *frame = encoder_push_frame(encoder, FRAME_TABLE, head);
  frame->is_variable = is_variable;
  frame->has_metatable = has_metatable;
  lua_pushnil(L);
  return true;
}

static inline bool is_index(lua_State *L, int key, uint32_t index) {
  return lua_isinteger(L, key) && lua_tointeger(L, key) == index;
}

static bool continues_array(lua_State *L, const struct frame *frame) {
  return frame->pair_count == 0 && is_index(L, -2, frame->array_count + 1);
}

/* Among floats, a fraction shows that this is one too, and saves asking. */
static inline char *put_number(char *at, lua_State *L, int index) {
  lua_Number number = lua_tonumber(L, index);
  bool has_fraction = fabs(number) < 0x1p52 && (lua_Number)(int64_t)number != number;
  return has_fraction ? put_tagged(at, TAG_FLOAT, &number, sizeof number)
                      : put_scalar(at, L, index, LUA_TNUMBER);
}

/* With a key and a value on top: writes them, and the entries after them, for as long as those are
 * the array's next scalars. Returns false at the table's end, and otherwise leaves the next entry.
 */
static bool write_scalar_run(struct encoder *encoder, struct frame *frame) {
  lua_State *L = encoder->state;
  int table = frame->slot;
  uint32_t count = frame->array_count;
  size_t length = lua_rawlen(L, table) - count; /* a guess, as the table may have holes */
  length = length < LONGEST_RUN ? length + 1 : LONGEST_RUN;
  char *at = encoder_reserve(encoder, length * LARGEST_SCALAR);
  bool has_entry = true;
  bool is_float = !lua_isinteger(L, table + 2);
  for (int type; length-- > 0 && (type = lua_type(L, table + 2)) < LUA_TSTRING;) {
    at = type == LUA_TNUMBER && is_float ? put_number(at, L, table + 2)
                                         : put_scalar(at, L, table + 2, type);
    count++;
    lua_settop(L, table + 1);
    has_entry = lua_next(L, table);
    if (!has_entry || !is_index(L, table + 1, count + 1)) break;
  }
  encoder_commit(encoder, at);
  frame->array_count = count;
  return has_entry;
}

/* With a key and a value on top. Each returns whether one of the two got a frame of its own. */

static bool begin_value(struct encoder *encoder, struct frame *frame) {
  frame->part = PART_VALUE;
  return encoder_begin(encoder);
}

static bool begin_pair(struct encoder *encoder, struct frame *frame) {
  frame->part = PART_KEY;
  lua_pushvalue(encoder->state, -2);
  return encoder_begin(encoder) || begin_value(encoder, frame);
}

static inline bool begin_entry(struct encoder *encoder, struct frame *frame, bool is_item) {
  const char *text = "";
  char *at = encoder_reserve(encoder, (size_t)2 * LARGEST_SIMPLE_VALUE);
  ++*(is_item ? &frame->array_count : &frame->pair_count);
  if (!is_item) {
    at = put_simple(at, encoder, frame->slot + 1, &text);
    if (!at) return begin_pair(encoder, frame);
    frame->is_class |= text[0] == '_' && text[1] == '_';
  }
  const char *end = put_simple(at, encoder, frame->slot + 2, &text);
  encoder_commit(encoder, end ? end : at);
  if (!end) return begin_value(encoder, frame);
  lua_settop(encoder->state, frame->slot + 1);
  return false;
}

/* The task may make objects of a class that it was only handed, or use a plain table as a tag. */
static void end_fields(struct encoder *encoder, const struct frame *frame) {
  if (encoder->bytes.failed) raise_out_of_memory(encoder->state);
  uint32_t counts[] = {frame->array_count, frame->pair_count};
  memcpy(encoder->bytes.bytes + frame->head + offsetof(struct table_head, array_count), counts,
         sizeof counts);
  bool is_marker = frame->is_variable && frame->array_count == 0 &&
                   (frame->pair_count == 0 || encoder->encoding->sets_metatables);
  if (frame->is_class || is_marker) write_identity(encoder, frame->slot, frame->head);
}

void encoder_continue_table(struct encoder *encoder) {
  lua_State *L = encoder->state;
  struct frame *frame = encoder_frame(encoder);
  if (frame->part == PART_METATABLE) {
    encoder_pop_frame(encoder);
    return;
  }
  if (frame->part == PART_KEY && begin_value(encoder, frame)) return;
  while (lua_next(L, frame->slot)) {
    bool is_item = continues_array(L, frame);
    if (is_item && frame->array_count >= ITEMS_BEFORE_RUNS && lua_type(L, -1) < LUA_TSTRING) {
      if (!write_scalar_run(encoder, frame)) break;
      is_item = continues_array(L, frame);
    }
    if (begin_entry(encoder, frame, is_item)) return;
  }
  end_fields(encoder, frame);
  frame->part = PART_METATABLE;
  if (!frame->has_metatable || !lua_getmetatable(L, frame->slot)) {
    encoder_write(encoder, TAG_NIL, nullptr, 0);
  } else if (encoder_begin_table(encoder)) {
    return;
  }
  encoder_pop_frame(encoder);
}

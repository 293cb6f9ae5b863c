/* The encoder's loop, and long strings, userdata and C functions. */
#include "transfer/encoder.h"
#include "transfer/error.h"
#include "transfer/handle.h"
#include "transfer/loan.h"
#include "transfer/shared.h"
#include "transfer/slice.h"

/* Set in `seen` while a value's `__transfer` results are being written. */
constexpr uint64_t IN_PROGRESS = (uint64_t)1 << 63;

/* A frozen function lives as long as any of its futures, and so must be small. */
constexpr int LONGEST_FROZEN_STRING = 1024;

uint64_t *encoder_seen(struct encoder *encoder, const void *address, unsigned variant) {
  return allocated(encoder->state, seen_slot(&encoder->seen, (uintptr_t)address | variant));
}

struct note *encoder_note(struct encoder *encoder, size_t head) {
  uint32_t number;
  if (encoder->bytes.failed) raise_out_of_memory(encoder->state);
  memcpy(&number, encoder->bytes.bytes + head, sizeof number);
  if (number == 0) {
    struct note *note = allocated(encoder->state, buffer_extend(&encoder->notes, sizeof *note));
    *note = (struct note){};
    number = (uint32_t)(encoder->notes.size / sizeof *note);
    memcpy(encoder->bytes.bytes + head, &number, sizeof number);
  }
  return (struct note *)encoder->notes.bytes + number - 1;
}

void encoder_write_again(struct encoder *encoder, enum tag tag, size_t head) {
  if (head & IN_PROGRESS)
    encoder_refuse(encoder, -1, "what its __transfer returns leads back to it");
  const struct note *note = encoder_note(encoder, head);
  uint32_t number = (uint32_t)(note - (struct note *)encoder->notes.bytes) + 1;
  encoder_write(encoder, tag, &number, sizeof number);
}

uint32_t encoder_take_object(struct encoder *encoder, void *object) {
  buffer_add(&encoder->objects, &object, sizeof object);
  if (!encoder->objects.failed) return (uint32_t)(encoder->objects.size / sizeof object) - 1;
  object_drop(object);
  raise_out_of_memory(encoder->state);
}

int encoder_anchor(struct encoder *encoder, int index) {
  lua_State *L = encoder->state;
  if (!lua_topointer(L, index)) return 0;
  lua_pushvalue(L, index);
  if (lua_isnil(L, encoder->anchor)) {
    lua_newtable(L);
    lua_replace(L, encoder->anchor);
  }
  int place = (int)lua_rawlen(L, encoder->anchor) + 1;
  lua_rawseti(L, encoder->anchor, place);
  return place;
}

void encoder_give_up(struct encoder *encoder) {
  encoder->has_given_up = true;
  lua_pushnil(encoder->state);
  raise_top(encoder->state);
}

struct frame *encoder_push_frame(struct encoder *encoder, enum frame_kind kind, size_t head) {
  lua_State *L = encoder->state;
  if (encoder_depth(encoder) >= TRANSFER_MAX_DEPTH) {
    lua_pushfstring(L, "it is nested more than %d levels deep", TRANSFER_MAX_DEPTH);
    encoder_refuse(encoder, -2, lua_tostring(L, -1));
  }
  int top = lua_gettop(L);
  if (top + LUA_MINSTACK > encoder->stack_room) {
    luaL_checkstack(L, 2 * LUA_MINSTACK, "value nested too deeply to transfer");
    encoder->stack_room = top + 2 * LUA_MINSTACK;
  }
  struct frame *frame = allocated(L, buffer_extend(&encoder->frames, sizeof *frame));
  *frame = (struct frame){.kind = kind, .slot = top, .head = head};
  return frame;
}

void encoder_pop_frame(struct encoder *encoder) {
  lua_settop(encoder->state, encoder_frame(encoder)->slot - 1);
  encoder->frames.size -= sizeof(struct frame);
}

bool encoder_write_simple(struct encoder *encoder, int index) {
  const char *text;
  size_t start = encoder->bytes.size;
  char *room = buffer_extend(&encoder->bytes, LARGEST_SIMPLE_VALUE);
  if (!room) return true; /* which shows in `bytes.failed` */
  const char *end = put_simple(room, encoder, index, &text);
  encoder->bytes.size = start + (end ? (size_t)(end - room) : 0);
  return end != nullptr;
}

static size_t write_loan(struct encoder *encoder) {
  struct loan *loan = loan_make(encoder->state, encoder->codec);
  uint32_t body[] = {0, encoder_take_object(encoder, loan)};
  return encoder_write(encoder, TAG_LENT_STRING, body, sizeof body);
}

static void write_long_string(struct encoder *encoder) {
  size_t size;
  const char *text = lua_tolstring(encoder->state, -1, &size);
  if (size > LONGEST_FROZEN_STRING) encoder_give_up_freezing(encoder);
  uint64_t *head = encoder_seen(encoder, text, 0);
  if (*head) {
    encoder_write_again(encoder, TAG_AGAIN, *head);
  } else if (size >= SMALLEST_LOAN && !encoder->codec->keeps_no_loans) {
    *head = write_loan(encoder);
  } else {
    *head = encoder_write(encoder, TAG_LONG_STRING, &(uint32_t){}, sizeof(uint32_t));
    buffer_add(&encoder->bytes, &size, sizeof size);
    buffer_add(&encoder->bytes, text, size);
  }
}

static void call_transfer(struct encoder *encoder, int value) {
  lua_State *L = encoder->state;
  lua_pushvalue(L, value);
  if (!codec_try(L, encoder->codec, 1, LUA_MULTRET)) {
    const char *reason = push_description(L, encoder->codec, -1);
    encoder_refuse(encoder, value, lua_pushfstring(L, "its __transfer raised: %s", reason));
  }
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  if (!is_callable(L, value + 1))
    encoder_refuse(encoder, value, "its __transfer must return a function first");
}

bool encoder_begin_rebuild(struct encoder *encoder) {
  lua_State *L = encoder->state;
  int value = lua_gettop(L) - 1;
  if (encoder->encoding->avoids_code || encoder->encoding->witnesses) encoder_give_up(encoder);
  lua_getmetatable(L, value);
  encoder->rebuilt_metatable = lua_topointer(L, -1);
  lua_pop(L, 1);
  call_transfer(encoder, value);
  encoder->scrutiny = SCRUTINY_NONE;
  encoder->has_rebuilt = true;
  int count = lua_gettop(L) - value;
  for (int i = 1; i <= count; i++) encoder_anchor(encoder, value + i);
  uint32_t head[] = {0, (uint32_t)count};
  size_t offset = encoder_write(encoder, TAG_REBUILD, head, sizeof head);
  *encoder_seen(encoder, lua_topointer(L, value), 0) = offset | IN_PROGRESS;
  struct frame *frame = encoder_push_frame(encoder, FRAME_REBUILD, offset);
  frame->slot = value;
  frame->count = count;
  return true;
}

static void continue_rebuild(struct encoder *encoder) {
  struct frame *frame = encoder_frame(encoder);
  while (frame->written < frame->count) {
    lua_pushvalue(encoder->state, frame->slot + ++frame->written);
    if (encoder_begin(encoder)) return;
  }
  *encoder_seen(encoder, lua_topointer(encoder->state, frame->slot), 0) = frame->head;
  encoder_pop_frame(encoder);
}

static const char *const make_it_there =
    "make it in the task, or once per worker in the pool's init, or give it a __transfer "
    "metamethod";

static bool begin_userdata(struct encoder *encoder) {
  lua_State *L = encoder->state;
  const struct handle *handle = handle_test(L, -1);
  if (handle && handle->kind != OBJECT_INTERNAL) {
    encoder_give_up_freezing(encoder);
    uint32_t number = encoder_take_object(encoder, object_hold(handle_object(L, handle)));
    encoder_write(encoder, TAG_HANDLE, &number, sizeof number);
    if (handle->kind == OBJECT_FUTURE) handle_remember(L, -1);
    if (handle->lingers) shared_keep_handle(L, encoder->codec);
    lua_pop(L, 1);
    return false;
  }
  uint64_t head = *encoder_seen(encoder, lua_topointer(L, -1), 0);
  if (head) {
    encoder_write_again(encoder, TAG_AGAIN, head);
    lua_pop(L, 1);
    return false;
  }
  if (encoder_write_named(encoder, SCRUTINY_MODULES)) return false;
  if (luaL_getmetafield(L, -1, "__transfer") != LUA_TNIL) return encoder_begin_rebuild(encoder);
  encoder_refuse(encoder, -1, make_it_there);
}

static void write_c_function(struct encoder *encoder) {
  if (encoder_write_named(encoder, SCRUTINY_MODULES) ||
      encoder_write_named(encoder, SCRUTINY_FIELDS))
    return;
  encoder_refuse(encoder, -1,
                 "no loaded module exports it; make it in the task, or in the pool's init");
}

bool encoder_begin(struct encoder *encoder) {
  lua_State *L = encoder->state;
  switch (lua_type(L, -1)) {
    case LUA_TTABLE: return encoder_begin_table(encoder);
    case LUA_TUSERDATA: return begin_userdata(encoder);
    case LUA_TFUNCTION:
      if (!lua_iscfunction(L, -1)) return encoder_begin_function(encoder);
      write_c_function(encoder);
      return false;
    case LUA_TTHREAD:
      encoder_refuse(encoder, -1, "pass a function, and make the coroutine in the task");
    default:
      if (!encoder_write_simple(encoder, -1)) write_long_string(encoder);
      lua_pop(L, 1);
      return false;
  }
}

void encoder_write_value(struct encoder *encoder) {
  encoder_begin(encoder);
  while (encoder->frames.size > 0) {
    switch (encoder_frame(encoder)->kind) {
      case FRAME_TABLE: encoder_continue_table(encoder); break;
      case FRAME_FUNCTION: encoder_continue_function(encoder); break;
      default: continue_rebuild(encoder);
    }
  }
}

static bool seal(struct encoder *encoder) {
  struct message *message = encoder->message;
  if (encoder->objects.size > 0) message_align(&encoder->bytes);
  buffer_add(&encoder->bytes, encoder->notes.bytes, encoder->notes.size);
  buffer_add(&encoder->bytes, encoder->objects.bytes, encoder->objects.size);
  if (!message_seal_held(message, &encoder->bytes, encoder->objects.size / sizeof(void *)))
    return false;
  encoder->objects.size = 0;
  message->has_words = encoder->table_count >= TABLES_BEFORE_WORDS;
  message->value_count = (uint32_t)encoder->value_count;
  message->note_count = (uint32_t)(encoder->notes.size / sizeof(struct note));
  return true;
}

/* Takes the encoder, then the values that are left. Returns the anchor. */
static int write_rest(lua_State *L) {
  struct encoder *encoder = lua_touserdata(L, 1);
  int last = lua_gettop(L);
  lua_pushnil(L);
  encoder->anchor = last + 1;
  if (encoder->encoding->witnesses) encoder_anchor(encoder, 2);
  for (int index = 2; index <= last; index++, encoder->position++) {
    if (encoder_write_simple(encoder, index) || slice_write(encoder, index)) continue;
    lua_pushvalue(L, index);
    encoder_write_value(encoder);
  }
  if (!seal(encoder)) raise_out_of_memory(L);
  return 1;
}

static int write_rest_protected(struct encoder *encoder) {
  lua_State *L = encoder->state;
  const struct encoding *encoding = encoder->encoding;
  lua_pushcfunction(L, write_rest);
  lua_pushlightuserdata(L, encoder);
  for (int i = encoder->position; i < encoding->count; i++) lua_pushvalue(L, encoding->first + i);
  return lua_pcall(L, 1 + encoding->count - encoder->position, encoding->witnesses != nullptr, 0);
}

static void clean_up(struct encoder *encoder) {
  void *const *objects = (void *const *)encoder->objects.bytes;
  for (size_t i = 0; i < encoder->objects.size / sizeof *objects; i++) object_drop(objects[i]);
  buffer_free(&encoder->bytes);
  buffer_free(&encoder->notes);
  buffer_free(&encoder->objects);
  buffer_free(&encoder->frames);
  seen_free(&encoder->seen);
}

/* Writes simple values into the room that the buffer has, and returns the next index. */
static int fill_with_simple(struct encoder *encoder, int index, int end) {
  const char *limit = encoder->bytes.bytes + encoder->bytes.capacity;
  char *at = encoder->bytes.bytes + encoder->bytes.size;
  for (const char *text; index < end && (size_t)(limit - at) >= LARGEST_SIMPLE_VALUE; index++) {
    char *next = put_simple(at, encoder, index, &text);
    if (!next) break;
    at = next;
  }
  encoder_commit(encoder, at);
  return index;
}

/* Writes values for as long as they are simple, and returns how many. */
static int write_simple_run(struct encoder *encoder, int first, int count) {
  int index = first;
  while (index < first + count && encoder_write_simple(encoder, index))
    index = fill_with_simple(encoder, index + 1, first + count);
  return index - first;
}

[[gnu::noinline]] static bool encode(lua_State *L, struct codec *codec, struct encoding *encoding,
                                     struct message *message) {
  char bytes[512];
  struct note notes[4];
  void *objects[8];
  struct frame frames[4];
  struct encoder encoder; /* too large to zero for every task */
  encoder.state = L;
  encoder.codec = codec;
  encoder.encoding = encoding;
  encoder.message = message;
  encoder.value_count = encoding->count;
  encoder.stack_room = 0;
  encoder.scrutiny = SCRUTINY_NONE;
  encoder.has_rebuilt = false;
  encoder.starts_over = false;
  encoder.has_given_up = false;
  encoder.table_count = 0;
  encoder.plain_metatable = nullptr;
  encoder.rebuilt_metatable = nullptr;
  encoder.bytes = BUFFER_OVER(bytes);
  encoder.notes = BUFFER_OVER(notes);
  encoder.objects = BUFFER_OVER(objects);
  encoder.frames = BUFFER_OVER(frames);
  encoder.seen.count = 0;
  encoder.seen.table = nullptr;
  luaL_checkstack(L, encoding->count + 2, "too many values to transfer");
  encoder.position = write_simple_run(&encoder, encoding->first, encoding->count);
  bool is_simple = encoder.position == encoding->count;
  bool is_sealed = is_simple ? seal(&encoder) : write_rest_protected(&encoder) == LUA_OK;
  clean_up(&encoder);
  if (is_sealed) return true;
  if (is_simple) raise_out_of_memory(L);
  if (!encoder.has_given_up && encoding->leaves_error) return false;
  if (!encoder.has_given_up) raise_top(L);
  lua_pop(L, 1);
  return encoder.starts_over && encode(L, codec, encoding, message);
}

bool transfer_encode(lua_State *L, struct codec *codec, struct encoding *encoding,
                     struct message *message) {
  return transfer_encode_inline(L, encoding->first, encoding->count, message) ||
         encode(L, codec, encoding, message);
}

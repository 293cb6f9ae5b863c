#include "transfer/stash.h"

#include "transfer/encoder.h"
#include "transfer/handle.h"
#include "transfer/origin.h"

#define STASH_TYPE "luapool.stash"

/* The message's bytes follow. If it mentions objects, the user value is a keeper that holds them.
 */
struct [[gnu::packed]] stash {
  size_t size;
  uint32_t object_count;
  uint32_t note_count;
  bool has_words;
};

/* The result borrows the bytes, and holds nothing. */
static struct message message_in(const struct stash *stash) {
  struct message message = {.size = stash->size,
                            .value_count = 1,
                            .object_count = stash->object_count,
                            .note_count = stash->note_count,
                            .has_words = stash->has_words,
                            .heap_bytes = (char *)(stash + 1)};
  if (stash->size <= MESSAGE_INLINE_SIZE) memcpy(message.inline_bytes, stash + 1, stash->size);
  return message;
}

static int push_from_message(lua_State *L) {
  struct message *message = lua_touserdata(L, 1);
  if (message->value_count != 1) raise_usage(L, "a slice cannot be stashed");
  bool has_objects = message->object_count > 0;
  struct stash *stash = lua_newuserdatauv(L, sizeof *stash + message->size, has_objects);
  *stash =
      (struct stash){message->size, message->object_count, message->note_count, message->has_words};
  memcpy(stash + 1, message_bytes(message), message->size);
  if (has_objects) {
    void **keeper = keeper_new(L);
    *keeper = allocated(L, parcel_new(message));
    lua_setiuservalue(L, -2, 1);
  }
  luaL_newmetatable(L, STASH_TYPE);
  lua_setmetatable(L, -2);
  return 1;
}

void stash_push(lua_State *L, struct codec *codec, struct encoding *encoding) {
  struct message message = {};
  codec_mind_memory(L, codec);
  transfer_encode(L, codec, encoding, &message);
  lua_pushcfunction(L, push_from_message);
  lua_pushlightuserdata(L, &message);
  int status = lua_pcall(L, 1, 1, 0);
  message_release(&message);
  if (status != LUA_OK) raise_top(L);
}

/* Only a finalizer that has brought a stash back can find its objects gone. */
static void hold_objects(struct encoder *encoder) {
  lua_State *L = encoder->state;
  lua_getiuservalue(L, -1, 1);
  const struct parcel *parcel = keeper_object(L, -1);
  if (!parcel) raise_usage(L, "this loop's items have been finalized");
  lua_pop(L, 1);
  for (size_t i = 0; i < parcel->message.object_count; i++)
    encoder_take_object(encoder, object_hold(message_object(&parcel->message, i)));
}

bool stash_write(struct encoder *encoder) {
  const struct stash *stash = luaL_testudata(encoder->state, -1, STASH_TYPE);
  if (!stash) return false;
  if (stash->object_count > 0) hold_objects(encoder);
  encoder_write(encoder, TAG_STASH, stash, sizeof *stash + stash->size);
  lua_pop(encoder->state, 1);
  return true;
}

const char *stash_read(lua_State *L, struct codec *codec, const char *at) {
  struct message message = message_in((const struct stash *)at);
  transfer_decode(L, codec, &message, DECODE_RESULT);
  return at + sizeof(struct stash) + message.size;
}

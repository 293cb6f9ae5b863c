/* A few simple values, which need no encoder. */
#include "transfer/encoder.h"

static inline char *put_inline(char *at, const char *end, lua_State *L, int index) {
  bool fits_scalar = at + LARGEST_SCALAR <= end;
  if (fits_scalar && lua_isinteger(L, index)) return put_integer(at, L, index);
  int type = lua_type(L, index);
  if (type < LUA_TSTRING) return fits_scalar ? put_other_scalar(at, L, index, type) : nullptr;
  size_t size = MESSAGE_INLINE_SIZE;
  const char *text = type == LUA_TSTRING ? lua_tolstring(L, index, &size) : nullptr;
  if (!text || 2 + size > (size_t)(end - at)) return nullptr;
  return put_text(put_tagged(at, TAG_SHORT_STRING, nullptr, 0), text, size);
}

bool transfer_encode_inline(lua_State *L, int first, int count, struct message *message) {
  char *start = message->inline_bytes;
  char *at = start;
  for (int i = 0; at && i < count; i++)
    at = put_inline(at, start + MESSAGE_INLINE_SIZE, L, first + i);
  if (!at) return false;
  message->size = (size_t)(at - start);
  message->value_count = (uint32_t)count;
  return true;
}

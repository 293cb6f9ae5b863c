/* Lua values to a message and back. Neither direction recurses on the C stack. */
#pragma once

#include "core/gather.h"
#include "transfer/codec.h"

struct encoding {
  int first; /* a positive stack index */
  int count;
  const char *noun;         /* for errors: "argument" gives "argument #2" */
  const char *const *names; /* optional names of the first values, ending with null */
  bool is_numbered;
  bool to_own_pool;          /* the receiver has run the same `init` */
  const char *loaded_module; /* one that the value is to load, and so cannot mention by name */
  bool leaves_error;         /* on top, and returns false, instead of raising it */

  /* With either, the encoder may give up. It does so before it has called any `__transfer`. */
  bool avoids_code;            /* gives up at a function that it would have to copy */
  struct witnesses *witnesses; /* freezes a function: see transfer/witness.h */

  /* Set to a borrowed label if the first value is a function that was copied. It lasts as long as
   * that function and the message do. */
  struct label *label;
  bool names_anything;  /* set once a function has globals, or a value has crossed by name */
  bool sets_metatables; /* set once a function names setmetatable */
};

/* Fills `message`; or leaves it empty, and raises or gives up and returns false. Having frozen a
 * function, it pushes the table that its witnesses refer to. */
bool transfer_encode(lua_State *L, struct codec *codec, struct encoding *encoding,
                     struct message *message);

/* Returns false unless the values fit into the message itself, which then owns nothing. Never
 * raises. */
bool transfer_encode_inline(lua_State *L, int first, int count, struct message *message);

enum decoding {
  DECODE_RESULT,
  DECODE_FIRST_RESULT, /* exactly one value */
  DECODE_TASK,         /* its first value is the function about to run */
  DECODE_OWN_TASK,     /* one that this state sent: it gets copies of its metatables too */
  DECODE_FROZEN,       /* its functions will be encoded again, and keep their code for that */
  DECODE_HOOKS         /* the globals that its functions name become this state's */
};

/* Pushes the values and returns their number. The caller keeps the message alive. */
int transfer_decode(lua_State *L, struct codec *codec, const struct message *message,
                    enum decoding decoding);

/* The same for up to FEW_SCALARS scalars, for which the caller has room. Never raises. For any
 * other message it returns false, and may have pushed some of them. */
constexpr int FEW_SCALARS = 6;
bool transfer_push_scalars(lua_State *L, const struct message *message);

/* As transfer_decode, for a message that the caller owns, which is cleared even if decoding raises.
 */
int transfer_decode_and_clear(lua_State *L, struct codec *codec, struct message *message);

/* A message of one string, made without a Lua state. Returns false without memory. */
bool transfer_string(struct message *message, const char *text, size_t size);

/* The same for a handle to an object, which takes no memory. */
void transfer_handle(struct message *message, void *object);

/* Returns false if the first value is no string. */
bool transfer_add_first_string(struct buffer *text, const struct message *message);

extern const struct gather_codec transfer_gather_codec;

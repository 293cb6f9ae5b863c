#include "transfer/witness.h"

#include <lualib.h>

#include "transfer/environment.h"

constexpr int MOST_WITNESSES = 512;
constexpr int TYPE_INTEGER = LUA_NUMTYPES;
constexpr int KEY_OF_SHAPE = -1;

/* The encoder's anchor keeps every value that an address stands for. */
struct likeness {
  uint64_t bits;
  int type;
};

struct witness {
  struct likeness value; /* a missing field has the address of its table's metatable */
  int container;         /* this and `key` are places in the anchor */
  int key;               /* 0 for an upvalue, or KEY_OF_SHAPE */
  uint8_t upvalue;
  bool is_for_receiver;
};

static inline struct likeness likeness_of_top(lua_State *L) {
  int type = lua_type(L, -1);
  if (type == LUA_TBOOLEAN) return (struct likeness){(uint64_t)lua_toboolean(L, -1), type};
  if (type != LUA_TNUMBER) return (struct likeness){(uintptr_t)lua_topointer(L, -1), type};
  if (lua_isinteger(L, -1)) return (struct likeness){(uint64_t)lua_tointeger(L, -1), TYPE_INTEGER};
  struct likeness likeness = {0, type};
  memcpy(&likeness.bits, &(lua_Number){lua_tonumber(L, -1)}, sizeof(lua_Number));
  return likeness;
}

/* Replaces the key on top with its value, or for a missing one with the metatable, if any. */
static struct likeness read_field(lua_State *L, int table) {
  if (lua_rawget(L, table) != LUA_TNIL) return likeness_of_top(L);
  if (lua_getmetatable(L, table)) lua_remove(L, -2);
  return (struct likeness){(uintptr_t)lua_topointer(L, -1), LUA_TNIL};
}

/* Pushes the table's metatable or nil, and returns that with the number of its keys. */
[[gnu::noinline]] static struct likeness read_shape(lua_State *L, int table) {
  int count = 0;
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) count++;
  if (!lua_getmetatable(L, table)) lua_pushnil(L);
  return (struct likeness){(uintptr_t)lua_topointer(L, -1), count};
}

/* With the value on top. */
static void add(struct encoder *encoder, int container, struct witness witness) {
  struct buffer *witnesses = &encoder->encoding->witnesses->list;
  encoder->encoding->witnesses->for_sender += !witness.is_for_receiver;
  const struct witness *last =
      witnesses->size > 0 ? (struct witness *)(witnesses->bytes + witnesses->size) - 1 : nullptr;
  lua_rawgeti(encoder->state, encoder->anchor, last ? last->container : 1);
  bool is_same = lua_rawequal(encoder->state, -1, container);
  lua_pop(encoder->state, 1);
  witness.container = !is_same ? encoder_anchor(encoder, container) : last ? last->container : 1;
  encoder_anchor(encoder, -1);
  buffer_add(witnesses, &witness, sizeof witness);
  if (witnesses->failed) raise_out_of_memory(encoder->state);
  if (witnesses->size > MOST_WITNESSES * sizeof witness) encoder_give_up(encoder);
}

/* Replaces the key on top as read_field does. */
static struct likeness add_field(struct encoder *encoder, int table, bool is_for_receiver) {
  int key = encoder_anchor(encoder, -1);
  struct likeness value = read_field(encoder->state, table);
  add(encoder, table, (struct witness){value, .key = key, .is_for_receiver = is_for_receiver});
  return value;
}

static void add_to_outline(const struct encoder *encoder, const void *bytes, size_t size) {
  uint64_t *outline = &encoder->encoding->witnesses->outline;
  for (size_t i = 0; i < size; i++)
    *outline = (*outline + 1 + ((const uint8_t *)bytes)[i]) * 0x100000001B3U;
}

void witness_code(struct encoder *encoder, const struct code *code) {
  add_to_outline(encoder, &code->id, sizeof code->id);
}

/* With that library, a fork could change its parent's upvalues while the two are one closure. */
static void refuse_debug(struct encoder *encoder, const char *name) {
  if (strcmp(name, LUA_DBLIBNAME) == 0) encoder_give_up(encoder);
}

/* With an environment on top. Only the debug library can add to a private one, which in a host goes
 * unnoticed. */
static void witness_environment(struct encoder *encoder) {
  lua_State *L = encoder->state;
  int environment = lua_gettop(L);
  if (encoder->codec->watches_debug || !environment_is_private(L, encoder->codec, environment))
    return;
  add(encoder, environment, (struct witness){read_shape(L, environment), .key = KEY_OF_SHAPE});
  lua_pop(L, 1);
}

void witness_upvalue(struct encoder *encoder, const struct frame *frame, bool holds_globals) {
  unsigned changes = holds_globals ? UPVALUE_WRITTEN : UPVALUE_ASSIGNED;
  if (frame->code->traits[frame->upvalue] & changes) encoder_give_up(encoder);
  if (encoder->encoding->witnesses->is_private) return;
  add(encoder, frame->slot,
      (struct witness){likeness_of_top(encoder->state), .upvalue = (uint8_t)frame->upvalue});
  if (holds_globals) witness_environment(encoder);
}

static bool is_computed(struct likeness value) { return value.type == LUA_TNIL && value.bits != 0; }

/* A private environment falls through to the state's globals, and has copies of standard ones. */
void witness_global(struct encoder *encoder, int environment, const struct code_global *global) {
  lua_State *L = encoder->state;
  int name = lua_gettop(L);
  refuse_debug(encoder, global->name);
  lua_pushvalue(L, name);
  struct likeness value = add_field(encoder, environment, false);
  bool is_private = environment_is_private(L, encoder->codec, environment);
  if (is_computed(value) && !is_private) encoder_give_up(encoder);
  if (is_private && (is_computed(value) || global->is_standard)) {
    lua_pushglobaltable(L);
    lua_pushvalue(L, name);
    if (is_computed(add_field(encoder, lua_gettop(L) - 1, false))) encoder_give_up(encoder);
  }
  lua_settop(L, name);
}

/* A step that is no plain field, such as a list of aliases, finds nothing. */
void witness_name(struct encoder *encoder) {
  lua_State *L = encoder->state;
  int top = lua_gettop(L);
  size_t size;
  const char *name = lua_tolstring(L, top, &size);
  refuse_debug(encoder, name);
  add_to_outline(encoder, name, size + 1);
  codec_push_table(L, encoder->codec, TABLE_LOADED);
  for (const char *step = name; step < name + size; step += strlen(step) + 1) {
    if (!lua_istable(L, top + 1)) encoder_give_up(encoder);
    lua_pushstring(L, step);
    if (add_field(encoder, top + 1, true).type == LUA_TNIL) encoder_give_up(encoder);
    lua_replace(L, top + 1);
  }
  lua_settop(L, top);
}

/* Pushes one value. */
static inline struct likeness read_again(lua_State *L, const struct witness *witness, int anchor,
                                         int container) {
  if (witness->key > 0) {
    lua_rawgeti(L, anchor, witness->key);
    return read_field(L, container);
  }
  if (witness->key == KEY_OF_SHAPE) return read_shape(L, container);
  lua_getupvalue(L, container, witness->upvalue);
  return likeness_of_top(L);
}

bool witnesses_agree(lua_State *L, const struct witnesses *witnesses, bool is_receiver) {
  const struct witness *witness = (const struct witness *)witnesses->list.bytes;
  int count = (int)(witnesses->list.size / sizeof *witness);
  int anchor = lua_gettop(L);
  int top = anchor;
  int container = 0;
  int slot = 0;
  bool agree = lua_checkstack(L, 2 * count + 2);
  for (; agree && count > 0; count--, witness++) {
    if (witness->is_for_receiver && !is_receiver) continue;
    if (witness->container != container) {
      lua_rawgeti(L, anchor, container = witness->container);
      slot = ++top;
    }
    top++;
    struct likeness value = read_again(L, witness, anchor, slot);
    agree = value.bits == witness->value.bits && value.type == witness->value.type;
  }
  lua_settop(L, anchor);
  return agree;
}

/* A record is a keeper of a frozen function. Its user value is the witnesses' table, whose first
 * item is the function. */
#include "transfer/frozen.h"

#include "transfer/exports.h"
#include "transfer/handle.h"

/* Freezing costs as much as a few sends. Attempts begin after so many, and then thin out. */
constexpr int SENDS_BEFORE_FREEZING = 8;
constexpr int MOST_SENDS_BETWEEN_ATTEMPTS = 256;

static void destroy(void *object) {
  struct frozen *frozen = object;
  object_release(frozen->label);
  message_clear(&frozen->message);
  buffer_free(&frozen->witnesses.list);
}

/* Only a hint, so it does no harm that keys collide and addresses are used again. */
static struct sighting *find_sighting(struct codec *codec, uint64_t key) {
  struct sighting *sighting = &codec->sightings[(key * 0x9E3779B97F4A7C15U >> 40) % SIGHTING_SLOTS];
  if (sighting->key != key) *sighting = (struct sighting){key, 0};
  return sighting;
}

static bool is_time_to_try(struct sighting *sighting, unsigned first) {
  unsigned count = ++sighting->count;
  return count >= first && ((count & (count - 1)) == 0 || count % MOST_SENDS_BETWEEN_ATTEMPTS == 0);
}

/* Pushes a new record, or returns null. With an `original`, the function is its copy. That may have
 * got other things for its names than they stand for here, which no witness would watch. */
static struct frozen *freeze(lua_State *L, struct codec *codec, int index, bool to_own_pool,
                             const struct frozen *original) {
  static const struct object_type type = {.destroy = destroy};
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  void **keeper = keeper_new(L);
  struct frozen *frozen = *keeper = allocated(L, object_new(&type, sizeof *frozen));
  struct encoding encoding = {
      .first = index, .count = 1, .to_own_pool = to_own_pool, .witnesses = &frozen->witnesses};
  int record = lua_gettop(L);
  frozen->witnesses.is_private = original != nullptr && codec->watches_debug;
  if (!transfer_encode(L, codec, &encoding, &frozen->message) ||
      (original && original->witnesses.outline != frozen->witnesses.outline)) {
    lua_settop(L, record - 1);
    return nullptr;
  }
  lua_setiuservalue(L, record, 1);
  frozen->epoch = codec->epoch;
  frozen->id = unique_number();
  frozen->label = encoding.label ? object_retain(encoding.label)
                                 : allocated(L, label_new(exports_push_task_name(L, codec, index)));
  frozen->to_own_pool = to_own_pool;
  frozen->names_anything = encoding.names_anything;
  frozen->sets_metatables = encoding.sets_metatables;
  lua_settop(L, record);
  lua_pushlightuserdata(L, frozen);
  lua_pushvalue(L, record);
  codec_remember(L, codec, TABLE_THAWED);
  lua_pushvalue(L, index);
  lua_pushvalue(L, record);
  codec_remember(L, codec, TABLE_FROZEN);
  return frozen;
}

/* With a record or nil on top. Pushes a record's table. */
static inline struct frozen *open_record(lua_State *L, const struct codec *codec,
                                         bool is_receiver) {
  const struct handle *keeper = lua_touserdata(L, -1);
  struct frozen *frozen = keeper ? keeper->object : nullptr;
  if (!frozen || frozen->epoch != codec->epoch) return nullptr;
  const struct witnesses *witnesses = &frozen->witnesses;
  bool has_any = (is_receiver ? witnesses->list.size : witnesses->for_sender) > 0;
  lua_getiuservalue(L, -1, 1);
  return !has_any || witnesses_agree(L, witnesses, is_receiver) ? frozen : nullptr;
}

bool frozen_is_current(lua_State *L, const struct codec *codec, const struct frozen *frozen,
                       enum codec_table table) {
  if (frozen->epoch != codec->epoch) return false;
  if (frozen->witnesses.for_sender == 0) return true;
  codec_push_table(L, codec, table);
  bool agree = witnesses_agree(L, &frozen->witnesses, false);
  lua_pop(L, 1);
  return agree;
}

/* A task that sends its own function is recursive, and each run has another closure of it. */
static bool is_recursing(lua_State *L, const struct codec *codec, int index) {
  return lua_topointer(L, index) == codec->running_function;
}

static struct sighting *sighting_of(lua_State *L, struct codec *codec, int index) {
  const void *key = is_recursing(L, codec, index) ? codec->running_code : lua_topointer(L, index);
  return find_sighting(codec, (uintptr_t)key);
}

void frozen_forget(lua_State *L, struct codec *codec, int index) {
  lua_pushvalue(L, index);
  lua_pushnil(L);
  codec_remember(L, codec, TABLE_FROZEN);
  sighting_of(L, codec, index)->count = MOST_SENDS_BETWEEN_ATTEMPTS;
}

static struct frozen *freeze_if_due(lua_State *L, struct codec *codec, int index,
                                    bool to_own_pool) {
  struct sighting *sighting = sighting_of(L, codec, index);
  bool recurses = is_recursing(L, codec, index);
  if (!is_time_to_try(sighting, recurses ? 1 : SENDS_BEFORE_FREEZING)) return nullptr;
  struct frozen *frozen = freeze(L, codec, index, to_own_pool, nullptr);
  if (frozen && recurses) sighting->count = 0;
  if (frozen) lua_getiuservalue(L, -1, 1);
  return frozen;
}

/* A finalizer can bring back a function whose record's own finalizer is already due. Such a record
 * is still its value under weak keys, but is gone from weak values. */
static bool is_doomed(lua_State *L, const struct codec *codec, const struct frozen *frozen) {
  codec_push_table(L, codec, TABLE_THAWED);
  bool is_gone = lua_rawgetp(L, -1, frozen) == LUA_TNIL;
  lua_pop(L, 2);
  return is_gone;
}

struct frozen *frozen_find(lua_State *L, struct codec *codec, int index, bool to_own_pool) {
  if (!lua_isfunction(L, index)) return nullptr;
  codec_push_table(L, codec, TABLE_FROZEN);
  lua_pushvalue(L, index);
  lua_rawget(L, -2);
  struct frozen *frozen = open_record(L, codec, false);
  if (!frozen || is_doomed(L, codec, frozen) ||
      (frozen->witnesses.for_sender > 0 && frozen->to_own_pool != to_own_pool)) {
    return freeze_if_due(L, codec, index, to_own_pool);
  }
  return frozen;
}

static bool is_same_message(const struct message *left, const struct message *right) {
  return left->size == right->size &&
         memcmp(message_bytes(left), message_bytes(right), left->size) == 0;
}

/* The copy keeps the id where it can, so that passing it on makes no further copies. */
static void thaw(lua_State *L, struct codec *codec, const struct frozen *frozen) {
  struct sighting *sighting = find_sighting(codec, frozen->id);
  transfer_decode(L, codec, &frozen->message, DECODE_FROZEN);
  if (!is_time_to_try(sighting, 1)) return;
  struct frozen *own = freeze(L, codec, lua_gettop(L), true, frozen);
  if (!own) return;
  sighting->count = 0;
  if (is_same_message(&own->message, &frozen->message)) own->id = frozen->id;
  lua_pushinteger(L, (lua_Integer)frozen->id);
  lua_insert(L, -2);
  codec_remember(L, codec, TABLE_THAWED);
}

/* With the record, its table and the function on top. */
static void remember_thawed(lua_State *L, struct codec *codec, uint64_t id,
                            const struct frozen *own) {
  lua_pushvalue(L, -3);
  codec_replace_table(L, codec, TABLE_LAST_RECORD);
  lua_pushvalue(L, -1);
  codec_replace_table(L, codec, TABLE_LAST_THAWED);
  codec->last_thawed = id;
  codec->last_asks_sender = own->witnesses.for_sender > 0;
  codec->last_asks_receiver = own->witnesses.list.size > 0;
}

[[gnu::noinline]] static bool is_last_current(lua_State *L, const struct codec *codec,
                                              bool is_receiver) {
  int top = lua_gettop(L);
  codec_push_table(L, codec, TABLE_LAST_RECORD);
  bool is_current = open_record(L, codec, is_receiver) != nullptr;
  lua_settop(L, top);
  return is_current;
}

bool frozen_push_last(lua_State *L, const struct codec *codec, const struct frozen *frozen,
                      bool keeps_modules) {
  if (frozen->id != codec->last_thawed) return false;
  bool has_witnesses = keeps_modules ? codec->last_asks_sender : codec->last_asks_receiver;
  if (has_witnesses && !is_last_current(L, codec, !keeps_modules)) return false;
  codec_push_table(L, codec, TABLE_LAST_THAWED);
  return true;
}

void frozen_push(lua_State *L, struct codec *codec, const struct frozen *frozen,
                 bool keeps_modules) {
  if (frozen_push_last(L, codec, frozen, keeps_modules)) return;
  int place = lua_gettop(L) + 1;
  codec_push_table(L, codec, TABLE_THAWED);
  lua_rawgeti(L, place, (lua_Integer)frozen->id);
  const struct frozen *own = open_record(L, codec, !keeps_modules);
  if (own) {
    lua_rawgeti(L, -1, 1);
    remember_thawed(L, codec, frozen->id, own);
    lua_copy(L, -1, place);
    lua_settop(L, place);
  } else {
    lua_settop(L, place - 1);
    codec->last_thawed = 0;
    thaw(L, codec, frozen);
  }
}

/* Values that cross by name. */
#include "transfer/witness.h"

void encoder_check_guard(struct encoder *encoder, int index) {
  lua_State *L = encoder->state;
  if (!encoder->codec->has_guards) return;
  lua_pushvalue(L, index);
  if (codec_lookup(L, encoder->codec, TABLE_GUARDED) != LUA_TNIL) {
    encoder_give_up_freezing(encoder);
    lua_call(L, 0, 1);
  }
  if (lua_isstring(L, -1)) encoder_refuse(encoder, index, lua_tostring(L, -1));
  lua_pop(L, 1);
}

/* A table that has been copied on a quick look may turn out to be a module. */
static bool refresh_exports(struct encoder *encoder, enum scrutiny scrutiny) {
  enum scrutiny before = encoder->scrutiny;
  if (before >= scrutiny && scrutiny != SCRUTINY_FIELDS) return false;
  encoder->scrutiny = scrutiny;
  bool has_changed = exports_refresh(encoder->state, encoder->codec, scrutiny);
  encoder->starts_over = has_changed && before == SCRUTINY_NEW_MODULES &&
                         scrutiny == SCRUTINY_MODULES && encoder->table_count > 0 &&
                         !encoder->has_rebuilt;
  if (encoder->starts_over) encoder_give_up(encoder);
  return has_changed;
}

/* A name stays good while the index is stale, except that a table may since have become a module.
 */
static bool push_name(struct encoder *encoder, int index, enum scrutiny scrutiny) {
  lua_State *L = encoder->state;
  bool has_name = exports_push_name(L, encoder->codec, index);
  bool is_field =
      has_name && lua_istable(L, index) && strlen(lua_tostring(L, -1)) < lua_rawlen(L, -1);
  if ((has_name && !is_field) || !refresh_exports(encoder, scrutiny)) return has_name;
  lua_pop(L, has_name);
  return exports_push_name(L, encoder->codec, index);
}

bool encoder_write_named(struct encoder *encoder, enum scrutiny scrutiny) {
  lua_State *L = encoder->state;
  int index = lua_gettop(L);
  if (!push_name(encoder, index, scrutiny)) return false;
  const char *loaded_module = encoder->encoding->loaded_module;
  if (loaded_module && exports_is_of(lua_tostring(L, -1), loaded_module)) {
    lua_pop(L, 1);
    return false;
  }
  encoder_check_guard(encoder, index);
  if (encoder->encoding->witnesses) witness_name(encoder);
  encoder->encoding->names_anything = true;
  size_t size;
  const char *name = lua_tolstring(L, -1, &size);
  encoder_write(encoder, TAG_NAMED, &size, sizeof size);
  buffer_add(&encoder->bytes, name, size);
  lua_pop(L, 2);
  return true;
}

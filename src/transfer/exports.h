/* Values that cross by name: loaded modules, and what they export.
 *
 * A name is the module's, then a few steps, each after a zero byte. A step is a field, or
 * UPVALUE_STEP and the number of an upvalue. A module that is loaded under several names has them
 * all, the shortest first, with ALIAS_MARK between: any of their files may have added to it. */
#pragma once

#include "transfer/codec.h"

constexpr char UPVALUE_STEP = '\1';
#define ALIAS_MARK "\2"

/* How closely a state looks for what the index lacks. Each costs much more than the one before. */
enum scrutiny {
  SCRUTINY_NONE,
  SCRUTINY_NEW_MODULES, /* entries that package.loaded did not have */
  SCRUTINY_MODULES,     /* also those that were replaced */
  SCRUTINY_FIELDS       /* every module's fields */
};

/* Brings the index up to date, and returns whether it has changed. */
bool exports_refresh(lua_State *L, struct codec *codec, enum scrutiny scrutiny);

static inline unsigned exports_bit(const void *address) {
  return (unsigned)((uintptr_t)address * 0x9E3779B97F4A7C15U >> 52);
}

/* False for nearly every table that has no name, at less cost than looking. */
static inline bool exports_may_name(const struct codec *codec, const void *table) {
  return codec->named_tables[exports_bit(table) / 64] >> exports_bit(table) % 64 & 1;
}

/* Pushes the name of the value at a positive index and returns true, or pushes nothing. */
bool exports_push_name(lua_State *L, const struct codec *codec, int index);

/* Whether `module` is one of the modules that the name starts with. */
bool exports_is_of(const char *name, const char *module);

/* Pushes this state's value of that name, loading its module if need be. */
void exports_push_value(lua_State *L, const struct codec *codec, const char *name, size_t size);

/* Replaces a task's name on top, "module.function", with that function. */
void exports_resolve_task(lua_State *L, const struct codec *codec);

/* The name of a task that is no copied function. It stays on the stack. */
const char *exports_push_task_name(lua_State *L, const struct codec *codec, int index);

/* Pushes the name on top as a person would write it. */
const char *exports_push_readable(lua_State *L);

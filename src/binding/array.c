/* Numbers in memory that every state shares. Each element is read and written whole, with no
 * ordering between elements; futures and channels provide that. */
#include "binding/binding.h"

constexpr lua_Integer LARGEST_ARRAY = (lua_Integer)1 << 40;

enum element { ELEMENT_F64, ELEMENT_I64, ELEMENT_U8 };

static const char *const element_names[] = {"f64", "i64", "u8", nullptr};

struct array {
  struct object object;
  enum element element;
  lua_Integer count;
  alignas(int64_t) char bytes[];
};

union value {
  double f64;
  int64_t i64;
};

#define ELEMENT(array, type, index) ((_Atomic(type) *)(void *)(array)->bytes + ((index) - 1))

static size_t byte_size(enum element element, lua_Integer count) {
  return (size_t)count * (element == ELEMENT_U8 ? 1 : sizeof(int64_t));
}

static void destroy(void *object) {
  const struct array *array = object;
  atomic_fetch_sub(&unseen_bytes, byte_size(array->element, array->count));
}

static void push_element(lua_State *L, struct array *array, lua_Integer index) {
  if (array->element == ELEMENT_F64) {
    lua_pushnumber(L, atomic_load_explicit(ELEMENT(array, double, index), memory_order_relaxed));
  } else if (array->element == ELEMENT_I64) {
    lua_pushinteger(L, atomic_load_explicit(ELEMENT(array, int64_t, index), memory_order_relaxed));
  } else {
    lua_pushinteger(L, atomic_load_explicit(ELEMENT(array, uint8_t, index), memory_order_relaxed));
  }
}

/* The value on top, which is meant for `index`. */
static union value check_element(lua_State *L, const struct array *array, lua_Integer index) {
  static const char *const wanted[] = {"a number", "an integer", "an integer from 0 to 255"};
  union value value = {};
  int fits = lua_type(L, -1) == LUA_TNUMBER;
  if (fits && array->element == ELEMENT_F64) {
    value.f64 = lua_tonumber(L, -1);
  } else if (fits) {
    value.i64 = lua_tointegerx(L, -1, &fits);
    fits = fits && (array->element == ELEMENT_I64 || (value.i64 >= 0 && value.i64 <= UINT8_MAX));
  }
  if (fits) return value;
  const char *what =
      lua_pushfstring(L, "element %I of this %s array", index, element_names[array->element]);
  raise_bad_value(L, -2, what, wanted[array->element]);
}

static void set_element(lua_State *L, struct array *array, lua_Integer index) {
  union value value = check_element(L, array, index);
  if (array->element == ELEMENT_F64) {
    atomic_store_explicit(ELEMENT(array, double, index), value.f64, memory_order_relaxed);
  } else if (array->element == ELEMENT_I64) {
    atomic_store_explicit(ELEMENT(array, int64_t, index), value.i64, memory_order_relaxed);
  } else {
    atomic_store_explicit(ELEMENT(array, uint8_t, index), (uint8_t)value.i64, memory_order_relaxed);
  }
}

static void check_bounds(lua_State *L, const struct array *array, lua_Integer index) {
  if (index >= 1 && index <= array->count) return;
  raise_usage(L, "index %I is out of range: the array has %I element%s%s", index, array->count,
              array->count == 1 ? "" : "s",
              index == array->count + 1 ? " (walk it with pairs, not ipairs)" : "");
}

/* Checks the whole list first, so that a bad element changes nothing. */
static void write_list(lua_State *L, struct array *array, lua_Integer first, int list) {
  lua_Integer count = (lua_Integer)lua_rawlen(L, list);
  if (count == 0) return;
  check_bounds(L, array, first);
  check_bounds(L, array, first + count - 1);
  for (int is_checked = 0; is_checked <= 1; is_checked++) {
    for (lua_Integer i = 0; i < count; i++, lua_pop(L, 1)) {
      lua_rawgeti(L, list, i + 1);
      if (is_checked)
        set_element(L, array, first + i);
      else
        check_element(L, array, first + i);
    }
  }
}

static enum element check_element_type(lua_State *L) {
  const char *name = lua_type(L, 1) == LUA_TSTRING ? lua_tostring(L, 1) : "";
  for (int i = 0; element_names[i]; i++) {
    if (strcmp(name, element_names[i]) == 0) return i;
  }
  raise_bad_value(L, 1, "the type", "\"f64\", \"i64\" or \"u8\"");
}

static int new_array(lua_State *L) {
  static const struct object_type type = {.kind = OBJECT_ARRAY, .destroy = destroy};
  enum element element = check_element_type(L);
  bool has_list = lua_istable(L, 2);
  lua_Integer count = has_list ? (lua_Integer)lua_rawlen(L, 2) : check_integer(L, 2, "the size");
  if (count < 0 || count > LARGEST_ARRAY) raise_bad_value(L, 2, "the size", "from 0 to 2^40");
  struct handle *handle = handle_new(L, codec_of(L), OBJECT_ARRAY);
  struct array *array =
      handle_adopt(L, handle, object_new(&type, sizeof *array + byte_size(element, count)));
  array->element = element;
  array->count = count;
  atomic_fetch_add(&unseen_bytes, byte_size(element, count));
  if (has_list) write_list(L, array, 1, 2);
  handle_remember(L, -1);
  return 1;
}

static int get_element(lua_State *L) {
  if (lua_type(L, 2) == LUA_TSTRING) return push_method(L);
  struct array *array = check_self(L, OBJECT_ARRAY);
  lua_Integer index = check_integer(L, 2, "an array's index");
  check_bounds(L, array, index);
  push_element(L, array, index);
  return 1;
}

static int put_element(lua_State *L) {
  struct array *array = check_self(L, OBJECT_ARRAY);
  lua_Integer index = check_integer(L, 2, "an array's index");
  check_bounds(L, array, index);
  set_element(L, array, index);
  return 0;
}

static int read_range(lua_State *L) {
  struct array *array = check_self(L, OBJECT_ARRAY);
  lua_Integer first = lua_isnoneornil(L, 2) ? 1 : check_integer(L, 2, "the first index");
  lua_Integer last = lua_isnoneornil(L, 3) ? array->count : check_integer(L, 3, "the last index");
  if (first > last) {
    lua_newtable(L);
    return 1;
  }
  check_bounds(L, array, first);
  check_bounds(L, array, last);
  if (last - first >= INT_MAX) raise_usage(L, "read: too many elements for one table");
  lua_createtable(L, (int)(last - first + 1), 0);
  for (lua_Integer i = first; i <= last; i++) {
    push_element(L, array, i);
    lua_rawseti(L, -2, i - first + 1);
  }
  return 1;
}

static int write_range(lua_State *L) {
  struct array *array = check_self(L, OBJECT_ARRAY);
  lua_Integer first = check_integer(L, 2, "the first index");
  if (!lua_istable(L, 3)) raise_bad_value(L, 3, "the values", "a list");
  write_list(L, array, first, 3);
  return 0;
}

static int next_element(lua_State *L) {
  struct array *array = check_self(L, OBJECT_ARRAY);
  lua_Integer previous = luaL_optinteger(L, 2, 0);
  if (previous < 0 || previous >= array->count) return 0;
  lua_pushinteger(L, previous + 1);
  push_element(L, array, previous + 1);
  return 2;
}

static int pairs(lua_State *L) {
  lua_pushcfunction(L, next_element);
  lua_pushvalue(L, 1);
  return 2;
}

static int length(lua_State *L) {
  lua_pushinteger(L, ((const struct array *)check_self(L, OBJECT_ARRAY))->count);
  return 1;
}

static int array_tostring(lua_State *L) {
  const struct array *array = check_self(L, OBJECT_ARRAY);
  lua_pushfstring(L, "luapool.array (%I of %s)", array->count, element_names[array->element]);
  return 1;
}

const luaL_Reg array_functions[] = {{"array", new_array}, {nullptr, nullptr}};

const luaL_Reg array_methods[] = {
    {"read", read_range},           {"write", write_range}, {"__index", get_element},
    {"__newindex", put_element},    {"__len", length},      {"__pairs", pairs},
    {"__tostring", array_tostring}, {nullptr, nullptr}};

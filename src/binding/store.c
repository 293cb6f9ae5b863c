#include "binding/store.h"

#include <math.h>

#include "binding/binding.h"
#include "transfer/transfer.h"

/* A key is its Lua type, then its bytes. */
enum key_type { KEY_STRING = 's', KEY_INTEGER = 'i', KEY_FLOAT = 'f', KEY_BOOLEAN = 'b' };

struct store_key integer_key(char bytes[INTEGER_KEY_SIZE], lua_Integer integer) {
  *bytes = KEY_INTEGER;
  memcpy(bytes + 1, &integer, sizeof integer);
  return (struct store_key){bytes, INTEGER_KEY_SIZE};
}

static void add_key(luaL_Buffer *key, enum key_type type, const void *bytes, size_t size) {
  luaL_addchar(key, (char)type);
  luaL_addlstring(key, bytes, size);
}

/* The bytes live in `buffer`, which takes a stack slot. As in a table, 1.0 is the key 1. */
static struct store_key check_key(lua_State *L, luaL_Buffer *buffer) {
  int type = lua_type(L, 2);
  int is_integer = false;
  lua_Integer integer = type == LUA_TNUMBER ? lua_tointegerx(L, 2, &is_integer) : 0;
  luaL_buffinit(L, buffer);
  if (type == LUA_TSTRING) {
    add_key(buffer, KEY_STRING, lua_tostring(L, 2), lua_rawlen(L, 2));
  } else if (is_integer) {
    return integer_key(luaL_prepbuffsize(buffer, INTEGER_KEY_SIZE), integer);
  } else if (type == LUA_TNUMBER && !isnan(lua_tonumber(L, 2))) {
    add_key(buffer, KEY_FLOAT, &(lua_Number){lua_tonumber(L, 2)}, sizeof(lua_Number));
  } else if (type == LUA_TBOOLEAN) {
    add_key(buffer, KEY_BOOLEAN, &(char){(char)lua_toboolean(L, 2)}, 1);
  } else {
    raise_bad_value(L, 2, "the key", "a string, a number or a boolean");
  }
  return (struct store_key){luaL_buffaddr(buffer), luaL_bufflen(buffer)};
}

static void push_key(lua_State *L, const struct store_entry *entry) {
  const char *bytes = entry->key + 1;
  union {
    lua_Integer integer;
    lua_Number number;
  } value;
  switch (entry->key[0]) {
    case KEY_STRING: lua_pushlstring(L, bytes, entry->key_size - 1); break;
    case KEY_BOOLEAN: lua_pushboolean(L, *bytes); break;
    case KEY_INTEGER:
      lua_pushinteger(L, *(lua_Integer *)memcpy(&value, bytes, sizeof value));
      break;
    default: lua_pushnumber(L, *(lua_Number *)memcpy(&value, bytes, sizeof value));
  }
}

static int new_store(lua_State *L) {
  struct handle *handle = handle_new(L, codec_of(L), OBJECT_STORE);
  handle_adopt(L, handle, store_new());
  handle_remember(L, -1);
  return 1;
}

static int decode_value(lua_State *L) {
  const struct store_entry *entry = lua_touserdata(L, 1);
  return transfer_decode(L, codec_find(L), &entry->value, DECODE_RESULT);
}

/* Pushes the entry's value, or nil for null; or returns false and pushes the error. */
static bool push_value(lua_State *L, struct store_entry *entry) {
  if (!entry) {
    lua_pushnil(L);
    return true;
  }
  lua_pushcfunction(L, decode_value);
  lua_pushlightuserdata(L, entry);
  return lua_pcall(L, 1, 1, 0) == LUA_OK;
}

static struct store_entry *make_entry(lua_State *L, struct store_key key, int index) {
  if (lua_isnil(L, index)) return nullptr;
  struct message value = {};
  transfer_encode(L, codec_find(L), &(struct encoding){.first = index, .count = 1, .noun = "value"},
                  &value);
  return allocated(L, store_entry_new(key, &value));
}

static int get(lua_State *L) {
  struct store *store = check_self(L, OBJECT_STORE);
  luaL_Buffer key;
  lua_settop(L, 2);
  struct store_entry *entry = store_get(store, check_key(L, &key));
  bool is_decoded = push_value(L, entry);
  object_release(entry);
  if (!is_decoded) raise_top(L);
  return 1;
}

static int set(lua_State *L) {
  struct store *store = check_self(L, OBJECT_STORE);
  luaL_Buffer buffer;
  lua_settop(L, 3);
  struct store_key key = check_key(L, &buffer);
  store_set(store, key, make_entry(L, key, 3), nullptr);
  return 0;
}

struct attempt {
  struct store *store;
  struct store_key key;
  struct store_entry *old;
  bool has_succeeded;
};

/* Takes the attempt and the function, and returns the new value. */
static int try_update(lua_State *L) {
  struct attempt *attempt = lua_touserdata(L, 1);
  if (!push_value(L, attempt->old)) raise_top(L);
  lua_call(L, 1, 1);
  struct store_entry *entry = make_entry(L, attempt->key, 2);
  attempt->has_succeeded = store_set(attempt->store, attempt->key, entry, &attempt->old);
  return 1;
}

static int update(lua_State *L) {
  struct attempt attempt = {.store = check_self(L, OBJECT_STORE)};
  luaL_Buffer buffer;
  check_callable(L, 3, "the update", "a function");
  attempt.key = check_key(L, &buffer);
  for (;; lua_pop(L, 1)) {
    attempt.old = store_get(attempt.store, attempt.key);
    lua_pushcfunction(L, try_update);
    lua_pushlightuserdata(L, &attempt);
    lua_pushvalue(L, 3);
    int status = lua_pcall(L, 2, 1, 0);
    object_release(attempt.old);
    if (status != LUA_OK) raise_top(L);
    if (attempt.has_succeeded) return 1;
  }
}

static int fill_snapshot(lua_State *L) {
  const struct buffer *list = lua_touserdata(L, 1);
  size_t count = list->size / sizeof(void *);
  if (list->failed) raise_out_of_memory(L);
  lua_createtable(L, 0, (int)count);
  for (size_t i = 0; i < count; i++) {
    const struct store_entry *entry = ((struct store_entry **)list->bytes)[i];
    push_key(L, entry);
    transfer_decode(L, codec_find(L), &entry->value, DECODE_RESULT);
    lua_rawset(L, -3);
  }
  return 1;
}

static int snapshot(lua_State *L) {
  struct buffer list = {};
  store_snapshot(check_self(L, OBJECT_STORE), &list);
  lua_pushcfunction(L, fill_snapshot);
  lua_pushlightuserdata(L, &list);
  int status = lua_pcall(L, 1, 1, 0);
  for (size_t i = 0; i < list.size / sizeof(void *); i++) object_release(((void **)list.bytes)[i]);
  buffer_free(&list);
  if (status != LUA_OK) raise_top(L);
  return 1;
}

static int store_tostring(lua_State *L) {
  lua_pushfstring(L, "luapool.store (%I keys)",
                  (lua_Integer)store_count(check_self(L, OBJECT_STORE)));
  return 1;
}

const luaL_Reg store_functions[] = {{"store", new_store}, {nullptr, nullptr}};

const luaL_Reg store_methods[] = {{"get", get},
                                  {"set", set},
                                  {"update", update},
                                  {"snapshot", snapshot},
                                  {"__tostring", store_tostring},
                                  {nullptr, nullptr}};

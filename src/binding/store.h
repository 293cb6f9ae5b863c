#pragma once

#include <lua.h>

#include "core/store.h"

constexpr size_t INTEGER_KEY_SIZE = 1 + sizeof(lua_Integer);

/* The key that a store has for a Lua integer. It lives in `bytes`. */
struct store_key integer_key(char bytes[INTEGER_KEY_SIZE], lua_Integer integer);

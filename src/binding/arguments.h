/* Checking what callers pass. Every error names the call, and points at the caller's line. */
#pragma once

#include "runtime/interrupt.h"
#include "transfer/error.h"
#include "transfer/handle.h"

/* The receiver of a method, in slot 1. The first leaves handle_object to the caller. */
struct handle *check_self_kind(lua_State *L, enum object_kind kind);
struct handle *check_self_handle(lua_State *L, enum object_kind kind);
[[noreturn]] void raise_bad_self(lua_State *L, const char *kind);

static inline void *check_self(lua_State *L, enum object_kind kind) {
  return check_self_handle(L, kind)->object;
}

static inline struct interpreter *interpreter_at(const struct handle *handle) {
  return (struct interpreter *)handle->codec;
}

/* "name: `what` must be `wanted`, got ...". */
[[noreturn]] void raise_bad_value(lua_State *L, int index, const char *what, const char *wanted);

/* Raises if the value is one of the library's modules, which is what a colon for a dot passes. */
void check_dot(lua_State *L, int index, const char *call);

/* The name of the running function. */
const char *call_name(lua_State *L);

[[gnu::returns_nonnull]] void *check_object(lua_State *L, int index, enum object_kind kind,
                                            const char *what);
lua_Integer check_integer(lua_State *L, int index, const char *what);
const char *check_string(lua_State *L, int index, const char *what);
void check_callable(lua_State *L, int index, const char *what, const char *wanted);

/* Seconds as nanoseconds; NEVER for math.huge. */
int64_t check_seconds(lua_State *L, int index, const char *what);

/* The deadline that an optional timeout gives. */
int64_t check_deadline(lua_State *L, int index);

/* A count, or POOL_UNBOUNDED for math.huge. */
size_t check_capacity(lua_State *L, int index, const char *what);

/* Raises for WAIT_INTERRUPTED; otherwise returns whether the wait succeeded. */
bool check_wait(lua_State *L, struct interpreter *interpreter, enum wait_result result);

void prepare_timers(lua_State *L);
void push_printable(lua_State *L, int index);
void push_seconds(lua_State *L, int64_t nanoseconds);
void push_capacity(lua_State *L, size_t capacity);
void set_boolean(lua_State *L, const char *key, bool value);
void set_integer(lua_State *L, const char *key, lua_Integer value);
void set_seconds(lua_State *L, const char *key, int64_t nanoseconds);
void set_string(lua_State *L, const char *key, const char *value);

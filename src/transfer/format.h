/* The bytes of a message. They never leave the process, so numbers are in the machine's order.
 *
 *   message  = value... padding note... object-pointer...
 *   table    = TABLE note-number array-count pair-count value... (key value)... metatable-or-NIL
 *   function = FUNCTION note-number function-head upvalue...
 *   upvalue  = (JOIN note-number index | value | environment) [GLOBALS (name value)... NIL]
 *
 * Whatever can be met twice starts with a note number, which stays 0 until there is something to
 * say about it. The decoder remembers only the values that have one. */
#pragma once

#include <stdint.h>

/* Tables, functions and `__transfer` calls inside one another. */
constexpr int TRANSFER_MAX_DEPTH = 200000;

/* A string at least this long is sent once, however often it occurs. */
constexpr int LONG_STRING = 64;

/* A message of many tables repeats its keys. Past its first few tables, the latest short strings
 * are kept in so many slots, and cost the receiver no hashing when they come again. */
constexpr int WORD_SLOTS = 64;
constexpr int TABLES_BEFORE_WORDS = 8;

enum tag : uint8_t {
  TAG_NIL,
  TAG_FALSE,
  TAG_TRUE,
  TAG_INTEGER,
  TAG_FLOAT,
  TAG_POINTER,
  TAG_SHORT_STRING, /* a length byte, and the text */
  TAG_LONG_STRING,  /* a note number, a size_t, and the text */
  TAG_LENT_STRING,  /* a note number, and the object number of a loan */
  TAG_NEW_WORD,     /* the number of a slot to keep it in, then as a short string */
  TAG_WORD,         /* the number of a slot */
  TAG_TABLE,
  TAG_FUNCTION,
  TAG_REBUILD,     /* a note number, a count, and that many values: a function and its arguments */
  TAG_AGAIN,       /* the note number of an earlier value */
  TAG_JOIN,        /* shares an upvalue of an earlier function */
  TAG_ENVIRONMENT, /* a note number; the globals of one or more functions */
  TAG_GLOBALS,
  TAG_NAMED,  /* a size_t, and a name as transfer/exports.h has them */
  TAG_HANDLE, /* an object number */
  TAG_ERROR_METATABLE,
  TAG_STASH,       /* a whole message, whose objects this one holds too; see transfer/stash.h */
  TAG_FIRST_RESULT /* the object number of a future that is done */
};

struct table_head {
  uint32_t note;
  uint32_t array_count;
  uint32_t pair_count;
};

/* The id and the count repeat the code object, which a cache hit thus never has to read. */
struct [[gnu::packed]] function_head {
  uint32_t note;
  uint32_t object;
  uint64_t code_id;
  uint8_t upvalue_count;
};

enum note_flag {
  NOTE_METATABLE = 1, /* the table is a metatable in this message */
  NOTE_PRIVATE = 2    /* the environment needs a table of its own */
};

struct note {
  uint64_t identity; /* of a table that may come back as a metatable, or 0 */
  uint64_t flags;
};

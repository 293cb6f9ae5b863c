/* Why a future did not succeed. Immutable once it is shared. */
#pragma once

#include "core/buffer.h"
#include "core/message.h"

enum failure_kind {
  FAILURE_ERROR,
  FAILURE_REJECTED,
  FAILURE_CANCELLED,
  FAILURE_TIMEOUT,
  FAILURE_EXPIRED,
  FAILURE_TIME_LIMIT,
  FAILURE_MEMORY_LIMIT,
  FAILURE_TRANSFER,
  FAILURE_CLOSED,
  FAILURE_KIND_COUNT
};

enum failure_field {
  FIELD_MESSAGE,
  FIELD_TRACEBACK,
  FIELD_THREAD,
  FIELD_POOL,
  FIELD_TASK,
  FIELD_ORIGIN,
  FIELD_COUNT
};

/* Borrowed text. Any field but the message may be null. */
struct failure_facts {
  enum failure_kind kind;
  int64_t index; /* the item of a map that failed, or 0 */
  const char *fields[FIELD_COUNT];
  int origin_line; /* or 0; whoever reads the origin appends it, since few failures are read */
};

struct failure {
  struct object object;
  struct failure_facts facts;
  struct message encoded; /* the error object if Lua made one, or a result of `nil, value` */
  struct pool *pool;      /* whose `on_error` hears of it, or null */
  struct parcel *handler; /* the `on_error` of the thread where it happened, or null */
  char text[];
};

/* Both end with null. */
extern const char *const failure_kind_names[];
extern const char *const failure_field_names[];

/* Copies the facts. Without memory it returns the shared failure that says so. */
struct failure *failure_new(const struct failure_facts *facts);
struct failure *failure_out_of_memory();
bool failure_is_shared(const struct failure *failure);

/* The message, then the kind and the place, without the traceback. */
void failure_describe(const struct failure_facts *facts, struct buffer *text);
void failure_log(const struct failure *failure, const char *heading);

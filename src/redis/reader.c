/* Has hiredis build its replies in a zone. By itself it allocates and frees each string and list,
 * which for a batch of small entries costs more than all else that is done with them. */
#include "redis/reader.h"

#include <limits.h>
#include <string.h>

#if HIREDIS_MAJOR >= 1
typedef size_t element_count;
#else
typedef int element_count;
#endif

/* `extra` bytes follow the reply. */
static redisReply *add_reply(const redisReadTask *task, size_t extra) {
  redisReply *reply = msgpack_zone_malloc(task->privdata, sizeof *reply + extra);
  if (!reply) return nullptr;
  *reply = (redisReply){.type = task->type};
  if (task->parent) ((redisReply *)task->parent->obj)->element[task->idx] = reply;
  return reply;
}

static void *add_string(const redisReadTask *task, char *text, size_t size) {
  redisReply *reply = add_reply(task, size);
  if (!reply) return nullptr;
  reply->str = memcpy(reply + 1, text, size);
  reply->len = size;
  return reply;
}

static void *add_array(const redisReadTask *task, element_count count) {
  redisReply *reply =
      (size_t)count <= INT_MAX ? add_reply(task, (size_t)count * sizeof(void *)) : nullptr;
  if (!reply) return nullptr;
  reply->element = (redisReply **)(reply + 1);
  reply->elements = (size_t)count;
  return reply;
}

static void *add_integer(const redisReadTask *task, long long integer) {
  redisReply *reply = add_reply(task, 0);
  if (reply) reply->integer = integer;
  return reply;
}

static void *add_nil(const redisReadTask *task) {
  redisReply *reply = add_reply(task, 0);
  if (reply) reply->type = REDIS_REPLY_NIL;
  return reply;
}

static void keep(void *) {}

/* No connection asks for version 3 of the protocol, so its types are taken as a broken reply. */
#if HIREDIS_MAJOR >= 1
static void *refuse_double(const redisReadTask *, double, char *, size_t) { return nullptr; }

static void *refuse_boolean(const redisReadTask *, int) { return nullptr; }
#endif

void reader_use_zone(redisContext *context, msgpack_zone *zone) {
  static redisReplyObjectFunctions functions = {
#if HIREDIS_MAJOR >= 1
      .createDouble = refuse_double,
      .createBool = refuse_boolean,
#endif
      .createString = add_string,
      .createArray = add_array,
      .createInteger = add_integer,
      .createNil = add_nil,
      .freeObject = keep};
  context->reader->fn = &functions;
  context->reader->privdata = zone;
#if HIREDIS_MAJOR >= 1
  redisSetPushCallback(context, nullptr);
#endif
}

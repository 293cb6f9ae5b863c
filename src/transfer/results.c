/* The little reading and writing of messages that happens without a Lua state. */
#include "transfer/format.h"
#include "transfer/loan.h"
#include "transfer/transfer.h"

/* Returns false if the value is no string. */
static bool add_string(struct buffer *text, const struct message *message, const char *value) {
  size_t size;
  uint32_t object;
  const char *body = value + 1 + sizeof(uint32_t);
  if (*value == TAG_SHORT_STRING) {
    buffer_add(text, value + 2, (uint8_t)value[1]);
  } else if (*value == TAG_LONG_STRING) {
    memcpy(&size, body, sizeof size);
    buffer_add(text, body + sizeof size, size);
  } else if (*value == TAG_LENT_STRING) {
    memcpy(&object, body, sizeof object);
    loan_add_text((struct loan *)message_object(message, object), text);
  } else {
    return false;
  }
  return true;
}

bool transfer_add_first_string(struct buffer *text, const struct message *message) {
  return message->value_count > 0 && add_string(text, message, message_bytes(message));
}

static struct failure *soft_failure(struct future *source, int64_t index) {
  const struct message *result = future_result(source);
  const char *bytes = message_bytes(result);
  if (result->value_count < 2 || bytes[0] != TAG_NIL || bytes[1] == TAG_NIL) return nullptr;
  struct buffer text = {};
  if (!add_string(&text, result, bytes + 1))
    buffer_add_text(&text, "the task returned nil and an error value");
  struct failure_facts facts = {.index = index, .fields = {buffer_text(&text)}};
  const struct task *task = task_of(source);
  struct failure *failure =
      task ? task_failure(task, facts, nullptr) : future_failure(source, facts);
  if (!failure_is_shared(failure)) message_copy(&failure->encoded, result);
  buffer_free(&text);
  return failure;
}

static void add_tagged(struct buffer *bytes, enum tag tag, const void *body, size_t size) {
  buffer_add(bytes, &(char){(char)tag}, 1);
  buffer_add(bytes, body, size);
}

static bool seal_one_value(struct message *message, struct buffer *bytes, size_t object_count) {
  bool is_sealed = message_seal(message, bytes, object_count);
  message->value_count = is_sealed;
  buffer_free(bytes);
  return is_sealed;
}

/* The size of a first result that is nil, a boolean or a number; otherwise 0. */
static size_t scalar_size(const struct message *result) {
  if (result->value_count == 0 || *message_bytes(result) > TAG_FLOAT) return 0;
  return *message_bytes(result) < TAG_INTEGER ? 1 : 1 + sizeof(lua_Integer);
}

/* A scalar is copied, so that its future can go. Any other result is read where it is. */
static bool list_first_results(struct message *list, const struct edge *edges, size_t count) {
  char storage[512];
  struct buffer bytes = BUFFER_OVER(storage);
  uint32_t kept = 0;
  add_tagged(&bytes, TAG_TABLE, &(struct table_head){0, (uint32_t)count, 1},
             sizeof(struct table_head));
  for (size_t i = 0; i < count; i++) {
    const struct message *result = future_result(edges[i].source);
    size_t size = scalar_size(result);
    if (size > 0)
      buffer_add(&bytes, message_bytes(result), size);
    else
      add_tagged(&bytes, TAG_FIRST_RESULT, &(uint32_t){kept++}, sizeof kept);
  }
  add_tagged(&bytes, TAG_SHORT_STRING, "\1n", 2);
  add_tagged(&bytes, TAG_INTEGER, &(lua_Integer){(lua_Integer)count}, sizeof(lua_Integer));
  add_tagged(&bytes, TAG_NIL, nullptr, 0);
  message_align(&bytes);
  for (size_t i = 0; i < count && kept > 0; i++) {
    if (scalar_size(future_result(edges[i].source)) == 0)
      buffer_add(&bytes, &edges[i].source, sizeof(void *));
  }
  return seal_one_value(list, &bytes, kept);
}

bool transfer_string(struct message *message, const char *text, size_t size) {
  char storage[512];
  struct buffer bytes = BUFFER_OVER(storage);
  add_tagged(&bytes, TAG_LONG_STRING, &(uint32_t){}, sizeof(uint32_t));
  buffer_add(&bytes, &size, sizeof size);
  buffer_add(&bytes, text, size);
  return seal_one_value(message, &bytes, 0);
}

void transfer_handle(struct message *message, void *object) {
  char storage[MESSAGE_INLINE_SIZE];
  struct buffer bytes = BUFFER_OVER(storage);
  add_tagged(&bytes, TAG_HANDLE, &(uint32_t){}, sizeof(uint32_t));
  message_align(&bytes);
  buffer_add(&bytes, &object, sizeof object);
  seal_one_value(message, &bytes, 1);
}

const struct gather_codec transfer_gather_codec = {soft_failure, list_first_results};

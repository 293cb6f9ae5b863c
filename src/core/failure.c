#include "core/failure.h"

#include "core/log.h"

const char *const failure_kind_names[] = {"error",   "rejected",   "cancelled",    "timeout",
                                          "expired", "time_limit", "memory_limit", "transfer",
                                          "closed",  nullptr};
const char *const failure_field_names[] = {"message", "traceback", "thread", "pool",
                                           "task",    "origin",    nullptr};

static void destroy(void *object) {
  struct failure *failure = object;
  message_clear(&failure->encoded);
  object_release(failure->handler);
  object_release(failure->pool);
}

static const struct object_type failure_type = {.destroy = destroy};

/* Its first reference is never released. */
static struct failure out_of_memory = {.object = {.counts = 1, .type = &failure_type},
                                       .facts.fields = {"not enough memory"}};

struct failure *failure_out_of_memory() { return object_retain(&out_of_memory); }

bool failure_is_shared(const struct failure *failure) { return failure == &out_of_memory; }

struct failure *failure_new(const struct failure_facts *facts) {
  size_t size = sizeof(struct failure);
  for (int i = 0; i < FIELD_COUNT; i++) size += facts->fields[i] ? strlen(facts->fields[i]) + 1 : 0;
  struct failure *failure = object_new(&failure_type, size);
  if (!failure) return failure_out_of_memory();
  failure->facts = *facts;
  char *text = failure->text;
  for (int i = 0; i < FIELD_COUNT; i++) {
    if (!facts->fields[i]) continue;
    failure->facts.fields[i] = text;
    text = stpcpy(text, facts->fields[i]) + 1;
  }
  return failure;
}

void failure_describe(const struct failure_facts *facts, struct buffer *text) {
  static const struct {
    enum failure_field field;
    const char *label;
  } places[] = {
      {FIELD_TASK, "task"}, {FIELD_POOL, "pool"}, {FIELD_THREAD, "thread"}, {FIELD_ORIGIN, "from"}};
  buffer_format(text, "%s [%s", facts->fields[FIELD_MESSAGE], failure_kind_names[facts->kind]);
  if (facts->index > 0) buffer_format(text, ", item %lld", (long long)facts->index);
  for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
    const char *value = facts->fields[places[i].field];
    if (!value) continue;
    buffer_format(text, ", %s ", places[i].label);
    buffer_add_printable(text, value, strlen(value));
    if (places[i].field == FIELD_ORIGIN && facts->origin_line > 0)
      buffer_format(text, ":%d", facts->origin_line);
  }
  buffer_add_text(text, "]");
}

void failure_log(const struct failure *failure, const char *heading) {
  char storage[512];
  struct buffer text = BUFFER_OVER(storage);
  buffer_format(&text, "%s: ", heading);
  failure_describe(&failure->facts, &text);
  log_write(LOG_ERROR, text.bytes, text.size, failure->facts.fields[FIELD_TRACEBACK]);
  buffer_free(&text);
}

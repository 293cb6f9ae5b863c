/* A context's copy for its tasks, and its text for their log lines: `key=value`, sorted by key. */
#include "binding/context.h"

#include <ctype.h>
#include <stdlib.h>

#include "binding/binding.h"
#include "transfer/transfer.h"

struct word {
  const char *text;
  size_t size;
};

struct field {
  struct word key;
  struct word value;
};

static bool needs_quotes(struct word word) {
  for (size_t i = 0; i < word.size; i++) {
    if (iscntrl((unsigned char)word.text[i]) || strchr(" =\"{}\\", word.text[i])) return true;
  }
  return word.size == 0;
}

static void add_word(struct buffer *text, struct word word) {
  if (!needs_quotes(word)) {
    buffer_add(text, word.text, word.size);
    return;
  }
  buffer_add_text(text, "\"");
  for (const char *at = word.text; at < word.text + word.size; at++) {
    if (*at == '"' || *at == '\\' || *at == '\0') buffer_add_text(text, "\\");
    buffer_add(text, *at ? at : "0", 1);
  }
  buffer_add_text(text, "\"");
}

static int compare_keys(const void *left, const void *right) {
  return strcmp(((const struct field *)left)->key.text, ((const struct field *)right)->key.text);
}

/* The stack keeps the list, and the text of each value. */
static struct field *push_fields(lua_State *L, int table, int *count) {
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) ++*count;
  luaL_checkstack(L, *count + LUA_MINSTACK, "the context has too many fields");
  struct field *fields = lua_newuserdatauv(L, (size_t)*count * sizeof *fields, 0);
  lua_pushnil(L);
  for (struct field *field = fields; field < fields + *count && lua_next(L, table); field++) {
    luaL_checktype(L, -2, LUA_TSTRING);
    field->key.text = lua_tolstring(L, -2, &field->key.size);
    field->value.text = luaL_tolstring(L, -1, &field->value.size);
    lua_insert(L, -3);
    lua_pop(L, 1);
  }
  qsort(fields, (size_t)*count, sizeof *fields, compare_keys);
  return fields;
}

static void destroy(void *context) { message_clear(&((struct context *)context)->fields); }

/* Null without memory. */
static struct context *context_new(const struct field *fields, int count) {
  static const struct object_type type = {.destroy = destroy};
  char storage[256];
  struct buffer text = BUFFER_OVER(storage);
  for (int i = 0; i < count; i++) {
    if (i > 0) buffer_add_text(&text, " ");
    add_word(&text, fields[i].key);
    buffer_add_text(&text, "=");
    add_word(&text, fields[i].value);
  }
  struct context *context =
      text.failed ? nullptr : object_new(&type, sizeof *context + text.size + 1);
  if (context) memcpy(context->text, text.bytes, text.size);
  buffer_free(&text);
  return context;
}

void push_context(lua_State *L, int table) {
  void **keeper = keeper_new(L);
  int top = lua_gettop(L);
  int count = 0;
  const struct field *fields = push_fields(L, table, &count);
  struct context *context = *keeper = allocated(L, context_new(fields, count));
  lua_settop(L, top);
  struct encoding encoding = {.first = table, .count = 1, .noun = "context"};
  transfer_encode(L, codec_of(L), &encoding, &context->fields);
}

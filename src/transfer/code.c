#include "transfer/code.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/memory.h"
#include "transfer/handle.h"
#include "transfer/standard.h"

/* Most closures of known code are made for one task, and an entry in a weak table costs more than a
 * small dump. One that is sent again and again soon has its turn to be remembered. */
constexpr int SMALL_DUMP = 2048;
constexpr int SENDS_PER_REMEMBERED_CLOSURE = 13;

static void destroy(void *object) {
  struct code *code = object;
  memory_free((void *)code->globals);
  buffer_free(&code->dump);
  buffer_free(&code->factory);
}

struct code *code_find(lua_State *L, struct codec *codec, int index) {
  if (lua_topointer(L, index) == codec->running_function) return codec->running_code;
  codec_push_table(L, codec, TABLE_CODE_OF_CLOSURE);
  lua_pushvalue(L, index);
  lua_rawget(L, -2);
  const struct handle *keeper = lua_touserdata(L, -1);
  lua_pop(L, 2);
  return keeper ? keeper->object : nullptr;
}

/* Most pieces are one byte. */
static int write_dump(lua_State *, const void *bytes, size_t size, void *dump) {
  if (size == 1)
    buffer_add(dump, bytes, 1);
  else
    buffer_add(dump, bytes, size);
  return 0;
}

static void add_dump(lua_State *L, int index, bool strips, struct buffer *dump) {
  lua_pushvalue(L, index);
  lua_dump(L, write_dump, dump, strips);
  lua_pop(L, 1);
}

bool code_contains(lua_State *L, int outer, int inner) {
  struct buffer whole = {};
  struct buffer part = {};
  add_dump(L, outer, true, &whole);
  add_dump(L, inner, true, &part);
  bool found = !whole.failed && !part.failed && bytecode_contains(&whole, &part);
  buffer_free(&whole);
  buffer_free(&part);
  return found;
}

struct read {
  uint8_t upvalue;
  bool is_assigned;
  const char *name;
  size_t size;
};

struct reads {
  struct code *code;
  struct buffer list; /* struct read, which point into the dump */
};

static void note_use(struct reads *reads, struct read use) {
  bool may_be_global = reads->code->traits[use.upvalue] & (UPVALUE_IS_ENV | UPVALUE_UNNAMED);
  if (may_be_global && use.name && !memchr(use.name, '\0', use.size))
    buffer_add(&reads->list, &use, sizeof use);
}

static void note_read(void *reads, int upvalue, const char *name, size_t size) {
  note_use(reads, (struct read){(uint8_t)(upvalue + 1), false, name, size});
}

static void note_write(void *reads, int upvalue, const char *name, size_t size) {
  ((struct reads *)reads)->code->traits[upvalue + 1] |= UPVALUE_WRITTEN;
  note_use(reads, (struct read){(uint8_t)(upvalue + 1), true, name, size});
}

static void note_assignment(void *reads, int upvalue) {
  ((struct reads *)reads)->code->traits[upvalue + 1] |= UPVALUE_ASSIGNED;
}

static int compare_reads(const void *first, const void *second) {
  const struct read *left = first;
  const struct read *right = second;
  if (left->upvalue != right->upvalue) return left->upvalue - right->upvalue;
  if (left->is_assigned != right->is_assigned) return left->is_assigned - right->is_assigned;
  if (left->size != right->size) return left->size < right->size ? -1 : 1;
  return memcmp(left->name, right->name, left->size);
}

static size_t remove_repeats(struct read *reads, size_t count) {
  size_t kept = 0;
  qsort(reads, count, sizeof *reads, compare_reads);
  for (size_t i = 0; i < count; i++) {
    if (kept == 0 || compare_reads(&reads[kept - 1], &reads[i]) != 0) reads[kept++] = reads[i];
  }
  return kept;
}

/* One block: the records, then their names. */
static bool store_globals(struct code *code, struct read *reads, size_t count) {
  if (count == 0) return true;
  count = remove_repeats(reads, count);
  size_t size = count * sizeof *code->globals;
  for (size_t i = 0; i < count; i++) size += reads[i].size + 1;
  struct code_global *globals = memory_zeroed(size);
  if (!globals) return false;
  char *text = (char *)(globals + count);
  for (size_t i = 0; i < count; text += reads[i++].size + 1) {
    memcpy(text, reads[i].name, reads[i].size);
    globals[i] = (struct code_global){text, reads[i].upvalue, standard_is_global(text),
                                      reads[i].is_assigned};
    code->sets_metatables |= strcmp(text, "setmetatable") == 0;
  }
  code->globals = globals;
  code->global_count = count;
  return true;
}

static bool read_dump(struct code *code, const char *dump, size_t size) {
  struct reads reads = {.code = code};
  struct bytecode_visitor visitor = {note_read, note_write, &reads, note_assignment};
  bool is_read =
      bytecode_visit(dump, size, &visitor) && !reads.list.failed &&
      store_globals(code, (struct read *)reads.list.bytes, reads.list.size / sizeof(struct read));
  buffer_free(&reads.list);
  return is_read && bytecode_make_factory(dump, size, &code->factory);
}

static void describe_function(lua_State *L, int index, struct code *code) {
  lua_Debug function;
  lua_pushvalue(L, index);
  lua_getinfo(L, ">Su", &function);
  snprintf(code->title, sizeof code->title, "%s:%d", function.short_src, function.linedefined);
  code->label.text = code->title;
  code->upvalue_count = function.nups;
  for (int i = 1; i <= code->upvalue_count; i++) {
    const char *name = lua_getupvalue(L, index, i);
    if (strcmp(name, "_ENV") == 0) code->traits[i] = UPVALUE_IS_ENV;
    if (*name == '(') code->traits[i] = UPVALUE_UNNAMED;
    lua_pop(L, 1);
  }
}

static lua_Integer hash(const struct buffer *dump) {
  uint64_t sum = dump->size;
  for (size_t at = 0; at + sizeof sum <= dump->size; at += sizeof sum) {
    uint64_t word;
    memcpy(&word, dump->bytes + at, sizeof word);
    sum = (sum ^ sum >> 29 ^ word) * 0x9E3779B97F4A7C15U;
  }
  return (lua_Integer)(sum >> 1);
}

/* With the code's keeper on top. */
static void remember_closure(lua_State *L, const struct codec *codec, int index) {
  lua_pushvalue(L, index);
  lua_pushvalue(L, -2);
  codec_remember(L, codec, TABLE_CODE_OF_CLOSURE);
}

static bool has_dump(const struct code *code, const struct buffer *dump) {
  return !dump->failed && code->dump.size == dump->size &&
         memcmp(code->dump.bytes, dump->bytes, dump->size) == 0;
}

struct code *code_recognize(lua_State *L, struct codec *codec, int index) {
  char storage[SMALL_DUMP];
  struct buffer dump = BUFFER_OVER(storage);
  add_dump(L, index, false, &dump);
  codec_push_table(L, codec, TABLE_CODE_OF_DUMP);
  lua_rawgeti(L, -1, hash(&dump));
  const struct handle *keeper = lua_touserdata(L, -1);
  struct code *code =
      keeper && keeper->object && has_dump(keeper->object, &dump) ? keeper->object : nullptr;
  bool is_large = dump.on_heap;
  buffer_free(&dump);
  if (code && (is_large || ++codec->recognitions % SENDS_PER_REMEMBERED_CLOSURE == 0))
    remember_closure(L, codec, index);
  lua_pop(L, 2);
  return code;
}

struct code *code_analyse(lua_State *L, struct codec *codec, int index) {
  static const struct object_type type = {.destroy = destroy};
  void **keeper = keeper_new(L);
  struct code *code = *keeper = allocated(L, object_new(&type, sizeof *code));
  code->id = unique_number();
  describe_function(L, index, code);
  add_dump(L, index, false, &code->dump);
  if (code->dump.failed || !read_dump(code, code->dump.bytes, code->dump.size))
    raise_out_of_memory(L);
  codec_make_room(L, codec, TABLE_CODE_OF_DUMP, &codec->dumps, code->dump.size);
  remember_closure(L, codec, index);
  lua_pushinteger(L, hash(&code->dump));
  lua_insert(L, -2);
  codec_remember(L, codec, TABLE_CODE_OF_DUMP);
  return code;
}

/* The cache of dumps keeps the keeper, here under the code's address. */
void code_remember(lua_State *L, struct codec *codec, struct code *code) {
  lua_pushvalue(L, -1);
  lua_pushlightuserdata(L, code);
  if (codec_lookup(L, codec, TABLE_CODE_OF_DUMP) == LUA_TNIL) {
    lua_pop(L, 1);
    void **keeper = keeper_new(L);
    *keeper = object_retain(code);
    codec_make_room(L, codec, TABLE_CODE_OF_DUMP, &codec->dumps, code->factory.size);
    lua_pushlightuserdata(L, code);
    lua_pushvalue(L, -2);
    codec_remember(L, codec, TABLE_CODE_OF_DUMP);
  }
  codec_remember(L, codec, TABLE_CODE_OF_CLOSURE);
}

static void load_factory(lua_State *L, struct codec *codec, const struct code *code) {
  const struct buffer *factory = &code->factory;
  if (luaL_loadbufferx(L, factory->bytes, factory->size, "=luapool", "b") != LUA_OK) raise_top(L);
  codec_make_room(L, codec, TABLE_FACTORIES, &codec->factories, factory->size);
  lua_pushinteger(L, (lua_Integer)code->id);
  lua_pushvalue(L, -2);
  codec_remember(L, codec, TABLE_FACTORIES);
}

void code_push_closure(lua_State *L, struct codec *codec, uint64_t id, const struct code *code) {
  codec_push_table(L, codec, TABLE_FACTORIES);
  if (lua_rawgeti(L, -1, (lua_Integer)id) == LUA_TNIL) {
    lua_pop(L, 1);
    load_factory(L, codec, code);
  }
  lua_replace(L, -2);
  lua_call(L, 0, 1);
}

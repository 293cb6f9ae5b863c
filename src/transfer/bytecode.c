#include "transfer/bytecode.h"

#include <lua.h>
#include <stdint.h>

/* Signature, version, format, six check bytes, three sizes, and a sample of each number type. */
constexpr size_t HEADER_SIZE = 4 + 1 + 1 + 6 + 3 + sizeof(lua_Integer) + sizeof(lua_Number);
constexpr int UPVALUE_SIZE = 3;
constexpr int NESTING_LIMIT = 250; /* the compiler stops before 200 */
constexpr int NOT_OURS = -1;

enum opcode {
  OP_LOADK = 3,
  OP_LOADKX = 4,
  OP_LOADNIL = 8,
  OP_GETUPVAL = 9,
  OP_SETUPVAL = 10,
  OP_GETTABUP = 11,
  OP_GETTABLE = 12,
  OP_GETFIELD = 14,
  OP_SETTABUP = 15,
  OP_RETURN = 70,
  OP_CLOSURE = 79
};

enum constant_tag {
  CONSTANT_INTEGER = 3,
  CONSTANT_SHORT = 4,
  CONSTANT_FLOAT = 19,
  CONSTANT_LONG = 20
};

struct reader {
  const char *at;
  const char *end;
  bool failed; /* once set, every read gives zero */
};

struct text {
  const char *bytes; /* null for a constant that is no string */
  size_t size;
};

struct prototype {
  const char *code;
  size_t code_count;
  struct buffer constants; /* struct text */
  const char *upvalues;
  size_t upvalue_count;
  int16_t roots[BYTECODE_MAX_UPVALUES + 1]; /* which of the outermost function's each upvalue is */
};

static const char *take(struct reader *reader, size_t count, size_t size) {
  if (count > (size_t)(reader->end - reader->at) / size) reader->failed = true;
  if (reader->failed) return nullptr;
  reader->at += count * size;
  return reader->at - count * size;
}

static unsigned read_byte(struct reader *reader) {
  const char *byte = take(reader, 1, 1);
  return byte ? (uint8_t)*byte : 0;
}

/* Seven bits a byte, the most significant first; the last byte has its top bit set. */
static size_t read_size(struct reader *reader) {
  size_t size = 0;
  unsigned byte = 0;
  while (!(byte & 0x80) && !reader->failed) {
    byte = read_byte(reader);
    if (size > SIZE_MAX >> 7) reader->failed = true;
    size = size << 7 | (byte & 0x7F);
  }
  return reader->failed ? 0 : size;
}

static struct text read_string(struct reader *reader) {
  size_t size = read_size(reader);
  return size == 0 ? (struct text){} : (struct text){take(reader, size - 1, 1), size - 1};
}

static void read_constants(struct reader *reader, struct buffer *constants) {
  for (size_t count = read_size(reader); count > 0 && !reader->failed; count--) {
    struct text text = {};
    unsigned tag = read_byte(reader);
    if (tag == CONSTANT_INTEGER) take(reader, 1, sizeof(lua_Integer));
    if (tag == CONSTANT_FLOAT) take(reader, 1, sizeof(lua_Number));
    if (tag == CONSTANT_SHORT || tag == CONSTANT_LONG) text = read_string(reader);
    buffer_add(constants, &text, sizeof text);
  }
  reader->failed |= constants->failed;
}

/* Everything up to the nested functions. */
static void read_prototype(struct reader *reader, struct prototype *prototype) {
  read_string(reader); /* source */
  read_size(reader);   /* first and last line */
  read_size(reader);
  take(reader, 3, 1); /* parameters, vararg flag, stack size */
  prototype->code_count = read_size(reader);
  prototype->code = take(reader, prototype->code_count, sizeof(uint32_t));
  read_constants(reader, &prototype->constants);
  prototype->upvalue_count = read_size(reader);
  reader->failed |= prototype->upvalue_count > BYTECODE_MAX_UPVALUES;
  prototype->upvalues = take(reader, prototype->upvalue_count, UPVALUE_SIZE);
}

static void skip_records(struct reader *reader, bool has_name, int numbers) {
  for (size_t count = read_size(reader); count > 0 && !reader->failed; count--) {
    if (has_name) read_string(reader);
    for (int i = 0; i < numbers; i++) read_size(reader);
  }
}

static void skip_debug_information(struct reader *reader) {
  take(reader, read_size(reader), 1); /* line steps */
  skip_records(reader, false, 2);     /* absolute lines */
  skip_records(reader, true, 2);      /* locals */
  skip_records(reader, true, 0);      /* upvalue names */
}

static void trace_upvalues(struct prototype *prototype, const struct prototype *parent) {
  for (size_t i = 0; i <= BYTECODE_MAX_UPVALUES; i++) {
    prototype->roots[i] = NOT_OURS;
    if (i >= prototype->upvalue_count) continue;
    const uint8_t *upvalue = (const uint8_t *)prototype->upvalues + i * UPVALUE_SIZE;
    bool is_parents_local = upvalue[0];
    if (!parent) prototype->roots[i] = (int16_t)i;
    if (parent && !is_parents_local) prototype->roots[i] = parent->roots[upvalue[1]];
  }
}

struct instruction {
  unsigned opcode, a, b, c, bx, ax;
};

static struct instruction fetch(const struct prototype *prototype, size_t index) {
  uint32_t word = 0;
  if (index < prototype->code_count)
    memcpy(&word, prototype->code + index * sizeof word, sizeof word);
  return (struct instruction){.opcode = word & 0x7F,
                              .a = word >> 7 & 0xFF,
                              .b = word >> 16 & 0xFF,
                              .c = word >> 24,
                              .bx = word >> 15,
                              .ax = word >> 7};
}

struct indexing {
  size_t constant; /* SIZE_MAX for none */
  unsigned target;
};

/* With a long name or a late constant, the upvalue goes to a register first. Returns how the next
 * instructions index that register. */
static struct indexing read_from(const struct prototype *prototype, size_t index, unsigned table) {
  const struct indexing none = {SIZE_MAX, table};
  struct instruction load = fetch(prototype, index);
  if (load.opcode == OP_GETFIELD && load.b == table) return (struct indexing){load.c, load.a};
  if (load.opcode != OP_LOADK && load.opcode != OP_LOADKX) return none;
  size_t constant = load.opcode == OP_LOADK ? load.bx : fetch(prototype, ++index).ax;
  struct instruction get = fetch(prototype, index + 1);
  bool indexes = get.opcode == OP_GETTABLE && get.b == table && get.c == load.a;
  return indexes ? (struct indexing){constant, get.a} : none;
}

static void visit_instruction(const struct prototype *prototype, size_t index,
                              const struct bytecode_visitor *visitor) {
  struct instruction instruction = fetch(prototype, index);
  size_t constant = SIZE_MAX;
  bool stays_in_register = false;
  int root = prototype->roots[instruction.b];
  switch (instruction.opcode) {
    case OP_GETTABUP: constant = instruction.c; break;
    case OP_GETUPVAL: {
      struct indexing indexing = read_from(prototype, index + 1, instruction.a);
      constant = indexing.constant;
      stays_in_register = indexing.target != instruction.a;
      break;
    }
    case OP_SETTABUP:
      root = prototype->roots[instruction.a];
      constant = instruction.b;
      break;
    case OP_SETUPVAL: break;
    default: return;
  }
  if (root == NOT_OURS) return;
  if (instruction.opcode == OP_SETUPVAL && visitor->assigns)
    visitor->assigns(visitor->context, root);
  if (stays_in_register) visitor->may_write(visitor->context, root, nullptr, 0);
  const struct text *constants = (const struct text *)prototype->constants.bytes;
  struct text name = {};
  if (constant < prototype->constants.size / sizeof *constants) name = constants[constant];
  bool reads = name.bytes && instruction.opcode != OP_SETTABUP;
  (reads ? visitor->reads : visitor->may_write)(visitor->context, root, name.bytes, name.size);
}

static void visit_function(struct reader *reader, const struct prototype *parent, int depth,
                           const struct bytecode_visitor *visitor) {
  struct prototype prototype = {};
  read_prototype(reader, &prototype);
  reader->failed |= depth > NESTING_LIMIT;
  if (!reader->failed) {
    trace_upvalues(&prototype, parent);
    for (size_t i = 0; i < prototype.code_count; i++) visit_instruction(&prototype, i, visitor);
  }
  buffer_free(&prototype.constants);
  for (size_t count = read_size(reader); count > 0 && !reader->failed; count--) {
    visit_function(reader, &prototype, depth + 1, visitor);
  }
  skip_debug_information(reader);
}

static struct reader open_dump(const char *dump, size_t size) {
  struct reader reader = {dump, dump + size, false};
  const char *header = take(&reader, HEADER_SIZE + 1, 1); /* and the upvalue count */
  reader.failed = !header || memcmp(header, LUA_SIGNATURE "\x54", 5) != 0;
  return reader;
}

bool bytecode_visit(const char *dump, size_t size, const struct bytecode_visitor *visitor) {
  struct reader reader = open_dump(dump, size);
  visit_function(&reader, nullptr, 0, visitor);
  return !reader.failed && reader.at == reader.end;
}

/* The factory has one local for each upvalue, closes over them all, and returns the closure. */
static void add_factory_head(struct buffer *chunk, size_t upvalue_count) {
  uint8_t locals = upvalue_count > 2 ? (uint8_t)upvalue_count : 2;
  const uint32_t closes_upvalues = 1U << 15;
  const uint32_t code[] = {OP_LOADNIL | (uint32_t)(locals - 1) << 16, OP_CLOSURE,
                           OP_RETURN | closes_upvalues | 2U << 16};
  /* No upvalues, source, lines, parameters or varargs; the stack size; three instructions. */
  const uint8_t before[] = {0, 0x80, 0x80, 0x80, 0, 0, locals, 0x83};
  const uint8_t after[] = {0x80, 0x80, 0x81}; /* no constants or upvalues, one nested function */
  buffer_add(chunk, before, sizeof before);
  buffer_add(chunk, code, sizeof code);
  buffer_add(chunk, after, sizeof after);
}

bool bytecode_make_factory(const char *dump, size_t size, struct buffer *chunk) {
  static const uint8_t no_debug_information[] = {0x80, 0x80, 0x80, 0x80};
  struct reader reader = open_dump(dump, size);
  const char *function = reader.at;
  struct prototype prototype = {};
  read_prototype(&reader, &prototype);
  buffer_free(&prototype.constants);
  if (reader.failed) return false;
  buffer_add(chunk, dump, HEADER_SIZE);
  add_factory_head(chunk, prototype.upvalue_count);
  buffer_add(chunk, function, (size_t)(prototype.upvalues - function));
  for (size_t i = 0; i < prototype.upvalue_count; i++) {
    const uint8_t in_local[UPVALUE_SIZE] = {1, (uint8_t)i, 0};
    buffer_add(chunk, in_local, sizeof in_local);
  }
  buffer_add(chunk, reader.at, (size_t)(reader.end - reader.at));
  buffer_add(chunk, no_debug_information, sizeof no_debug_information);
  return !chunk->failed;
}

bool bytecode_contains(const struct buffer *outer, const struct buffer *inner) {
  const size_t start = HEADER_SIZE + 1;
  for (size_t shift = 1; shift + inner->size <= outer->size; shift++) {
    if (memcmp(outer->bytes + start + shift, inner->bytes + start, inner->size - start) == 0)
      return true;
  }
  return false;
}

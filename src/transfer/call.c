#include "transfer/call.h"

#include "core/host.h"
#include "transfer/exports.h"
#include "transfer/frozen.h"
#include "transfer/search_path.h"
#include "transfer/shared.h"

constexpr int HOLDS_AT_ONCE = 256;

static enum codec_table table_of(const struct codec *codec, const struct precedent *precedent) {
  return TABLE_PRECEDENTS + (int)(precedent - codec->precedents);
}

static void forget_function(lua_State *L, struct codec *codec, struct precedent *precedent) {
  precedent->function = nullptr;
  lua_pushboolean(L, false); /* nil would make its reference look free */
  codec_replace_table(L, codec, table_of(codec, precedent));
}

/* What a forked child has inherited is left alone. */
static void replace_envelope(lua_State *L, struct codec *codec, struct precedent *precedent,
                             struct envelope *envelope) {
  struct envelope *previous = precedent->envelope;
  unsigned holds = precedent->spare_holds;
  precedent->envelope = envelope;
  precedent->spare_holds = 0;
  if (precedent->function) forget_function(L, codec, precedent);
  if (!previous || codec->precedent_generation != process_generation()) return;
  object_remove_holds(previous, holds);
  object_release(previous);
}

static struct task *task_after(struct codec *codec, struct precedent *precedent) {
  if (precedent->spare_holds == 0) {
    object_add_holds(precedent->envelope, HOLDS_AT_ONCE);
    precedent->spare_holds = HOLDS_AT_ONCE;
  }
  struct task *task = task_new_from(&codec->spare_blocks, precedent->envelope);
  precedent->spare_holds -= task != nullptr;
  return task;
}

void call_forget_precedents(lua_State *L, struct codec *codec) {
  for (int i = 0; i < PRECEDENTS; i++) replace_envelope(L, codec, &codec->precedents[i], nullptr);
  codec->oldest_precedent = 0;
  codec->precedent_generation = process_generation();
}

static bool has_same_target(const struct heading *left, const struct heading *right) {
  return left->pool == right->pool && left->options == right->options &&
         left->context == right->context;
}

/* `name` stands in for a missing label. */
static struct precedent *find_precedent(struct codec *codec, const struct heading *heading,
                                        const char *name) {
  for (int i = 0; i < PRECEDENTS && codec->precedents[i].envelope; i++) {
    const struct heading *kept = &codec->precedents[i].envelope->heading;
    if (kept->function != heading->function || kept->search_path != heading->search_path) continue;
    bool has_label = name ? strcmp(kept->label->text, name) == 0 : kept->label == heading->label;
    if (has_label && has_same_target(kept, heading)) return &codec->precedents[i];
  }
  return nullptr;
}

/* The next collection lets go of it, so that it keeps no pool's memory for long. */
static struct precedent *add_precedent(lua_State *L, struct codec *codec, struct heading heading,
                                       const char *name) {
  shared_start_sweeping(L, codec);
  if (codec->precedent_generation != process_generation()) call_forget_precedents(L, codec);
  if (name) heading.label = allocated(L, label_new(name));
  if (heading.search_path) heading.search_path = codec->search_path; /* a finalizer may have run */
  struct envelope *envelope = envelope_new(&heading);
  if (name) object_release(heading.label);
  allocated(L, envelope);
  struct precedent *precedent = &codec->precedents[codec->oldest_precedent++ % PRECEDENTS];
  replace_envelope(L, codec, precedent, envelope);
  return precedent;
}

struct addressing {
  struct codec *codec;
  const struct heading *heading;
  struct task *task;
};

/* Takes the addressing and the function. */
static int address_task(lua_State *L) {
  struct addressing *addressing = lua_touserdata(L, 1);
  struct codec *codec = addressing->codec;
  const struct heading *heading = addressing->heading;
  const char *name = heading->label ? nullptr : exports_push_task_name(L, codec, 2);
  struct precedent *precedent = find_precedent(codec, heading, name);
  if (!precedent) precedent = add_precedent(L, codec, *heading, name);
  addressing->task = allocated(L, task_new(precedent->envelope));
  return 0;
}

/* Null unless the task is given by name. */
static const char *given_name(lua_State *L, int function) {
  return lua_type(L, function) == LUA_TSTRING ? lua_tostring(L, function) : nullptr;
}

/* Takes the payload, also when it raises. */
static struct task *enclose(lua_State *L, struct codec *codec, const struct heading *heading,
                            int function, struct message *payload) {
  struct precedent *precedent = find_precedent(codec, heading, given_name(L, function));
  struct addressing addressing = {codec, heading,
                                  precedent ? task_after(codec, precedent) : nullptr};
  if (!addressing.task) {
    lua_pushcfunction(L, address_task);
    lua_pushlightuserdata(L, &addressing);
    lua_pushvalue(L, function);
    lua_pcall(L, 2, 0, 0);
  }
  if (!addressing.task) {
    message_clear(payload);
    raise_top(L);
  }
  addressing.task->payload = *payload;
  return addressing.task;
}

/* Returns false if the arguments have to travel with the function. */
static bool encode_arguments(lua_State *L, struct codec *codec, const struct frozen *frozen,
                             struct encoding *encoding, struct message *payload) {
  struct encoding arguments = *encoding;
  arguments.first++;
  arguments.count--;
  arguments.names = nullptr;
  arguments.avoids_code = true;
  arguments.sets_metatables = frozen->sets_metatables;
  if (transfer_encode(L, codec, &arguments, payload)) return true;
  frozen_forget(L, codec, encoding->first);
  return false;
}

static void encode_call(lua_State *L, struct codec *codec, struct heading *heading, int first,
                        int last, struct message *payload) {
  static const char *const names[] = {"the task", nullptr};
  struct encoding encoding = {.first = first,
                              .count = last - first + 1,
                              .noun = "argument",
                              .names = names,
                              .is_numbered = true,
                              .to_own_pool = heading->pool == codec->own_pool};
  if (heading->function && encode_arguments(L, codec, heading->function, &encoding, payload))
    return;
  transfer_encode(L, codec, &encoding, payload);
  heading->function = nullptr;
  heading->label = encoding.label;
}

/* With what keeps the task alive on top: the table of a function's witnesses, or the name. */
static void allow_repeats(lua_State *L, struct codec *codec, const struct heading *heading,
                          int function) {
  struct precedent *precedent = find_precedent(codec, heading, given_name(L, function));
  if (!precedent) return;
  precedent->function = lua_topointer(L, function);
  codec_replace_table(L, codec, table_of(codec, precedent));
}

[[gnu::noinline]] struct task *call_to_task(lua_State *L, struct codec *codec,
                                            struct heading *heading, int first, int last,
                                            bool runs_other_code) {
  int top = lua_gettop(L);
  struct message payload = {};
  struct frozen *frozen = frozen_find(L, codec, first, heading->pool == codec->own_pool);
  int witnesses = lua_gettop(L);
  heading->function = frozen;
  heading->label = frozen ? frozen->label : nullptr;
  heading->sender = codec->id;
  bool is_encoded = frozen && transfer_encode_inline(L, first + 1, last - first, &payload);
  bool may_load = !is_encoded || frozen->names_anything || runs_other_code;
  if (may_load) search_path_current(L, codec);
  if (!is_encoded) encode_call(L, codec, heading, first, last, &payload);
  heading->search_path = may_load ? codec->search_path : nullptr;
  struct task *task = enclose(L, codec, heading, first, &payload);
  lua_settop(L, witnesses);
  bool is_brief_name = given_name(L, first) && message_owns_nothing(&payload);
  if (is_brief_name) lua_pushvalue(L, first);
  if (is_encoded || is_brief_name) allow_repeats(L, codec, heading, first);
  lua_settop(L, top);
  return task;
}

static struct precedent *find_repeated(struct codec *codec, const struct heading *heading,
                                       const void *function, bool needs_path) {
  for (int i = 0; function && i < PRECEDENTS && codec->precedents[i].envelope; i++) {
    struct precedent *precedent = &codec->precedents[i];
    if (precedent->function != function) continue;
    const struct heading *kept = &precedent->envelope->heading;
    if (has_same_target(kept, heading) && (kept->search_path || !needs_path)) return precedent;
  }
  return nullptr;
}

/* Nothing here can run a finalizer, which might change the precedent. */
struct task *call_repeat(lua_State *L, struct codec *codec, const struct heading *heading,
                         int first, int last, bool runs_other_code) {
  struct precedent *precedent =
      find_repeated(codec, heading, lua_topointer(L, first), runs_other_code);
  if (!precedent) return nullptr;
  const struct heading *kept = &precedent->envelope->heading;
  struct message payload = {};
  int first_sent = kept->function ? first + 1 : first;
  if (!transfer_encode_inline(L, first_sent, last - first_sent + 1, &payload)) return nullptr;
  bool is_same = (!kept->function ||
                  frozen_is_current(L, codec, kept->function, table_of(codec, precedent))) &&
                 (!kept->search_path || search_path_is(codec, kept->search_path));
  if (!is_same) forget_function(L, codec, precedent);
  struct task *task = is_same ? task_after(codec, precedent) : nullptr;
  if (task) task->payload = payload;
  return task;
}

int call_push(lua_State *L, struct codec *codec, const struct task *task, enum call_use use) {
  const struct heading *heading = task_heading(task);
  const struct frozen *frozen = heading->function;
  enum decoding decoding = heading->sender == codec->id ? DECODE_OWN_TASK : DECODE_TASK;
  if (use == CALL_COPY) decoding = DECODE_RESULT;
  if (frozen && use == CALL_COPY) transfer_decode(L, codec, &frozen->message, decoding);
  if (frozen && use != CALL_COPY) frozen_push(L, codec, frozen, use == CALL_INLINE);
  return (frozen != nullptr) + transfer_decode(L, codec, &task->payload, decoding);
}

bool call_push_plain(lua_State *L, const struct codec *codec, const struct task *task,
                     bool is_inline) {
  const struct frozen *frozen = task_heading(task)->function;
  return frozen && frozen_push_last(L, codec, frozen, is_inline) &&
         transfer_push_scalars(L, &task->payload);
}

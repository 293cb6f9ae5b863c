#include "transfer/call.h"

#include "core/host.h"
#include "transfer/exports.h"
#include "transfer/frozen.h"
#include "transfer/search_path.h"
#include "transfer/shared.h"

/* What a forked child has inherited is left alone. */
void call_forget_envelopes(struct codec *codec) {
  for (int i = 0; i < KEPT_ENVELOPES; i++) {
    struct envelope *envelope = codec->envelopes[i];
    codec->envelopes[i] = NULL;
    if (codec->envelope_generation == process_generation()) object_release(envelope);
  }
  codec->envelope_generation = process_generation();
}

static bool is_same_but_for_label(const struct heading *left, const struct heading *right) {
  return left->function == right->function && left->pool == right->pool &&
         left->options == right->options && left->context == right->context &&
         left->search_path == right->search_path;
}

/* `name` stands in for a missing label. */
static inline struct envelope *find_envelope(const struct codec *codec,
                                             const struct heading *heading, const char *name) {
  for (int i = 0; i < KEPT_ENVELOPES && codec->envelopes[i]; i++) {
    const struct heading *kept = &codec->envelopes[i]->heading;
    bool has_label = name ? strcmp(kept->label->text, name) == 0 : kept->label == heading->label;
    if (has_label && is_same_but_for_label(kept, heading)) return codec->envelopes[i];
  }
  return NULL;
}

/* The next collection lets go of it, so that it keeps no pool's memory for long. */
static struct envelope *keep_new_envelope(lua_State *L, struct codec *codec, struct heading heading,
                                          const char *name) {
  shared_start_sweeping(L, codec);
  if (codec->envelope_generation != process_generation()) call_forget_envelopes(codec);
  if (name) heading.label = allocated(L, label_new(name));
  if (heading.search_path) heading.search_path = codec->search_path; /* a finalizer may have run */
  struct envelope *envelope = envelope_new(&heading);
  if (name) object_release(heading.label);
  allocated(L, envelope);
  struct envelope *oldest = codec->envelopes[KEPT_ENVELOPES - 1];
  for (int i = KEPT_ENVELOPES - 1; i > 0; i--) codec->envelopes[i] = codec->envelopes[i - 1];
  codec->envelopes[0] = envelope;
  object_release(oldest);
  return envelope;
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
  const char *name = heading->label ? NULL : exports_push_task_name(L, codec, 2);
  struct envelope *envelope = find_envelope(codec, heading, name);
  if (!envelope) envelope = keep_new_envelope(L, codec, *heading, name);
  addressing->task = allocated(L, task_new(envelope));
  return 0;
}

/* Takes the payload, also when it raises. */
static struct task *enclose(lua_State *L, struct codec *codec, const struct heading *heading,
                            int function, struct message *payload) {
  struct envelope *envelope = find_envelope(codec, heading, NULL);
  struct addressing addressing = {codec, heading,
                                  envelope ? task_new_from(&codec->spare_task, envelope) : NULL};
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
  arguments.names = NULL;
  arguments.avoids_code = true;
  arguments.sets_metatables = frozen->sets_metatables;
  if (transfer_encode(L, codec, &arguments, payload)) return true;
  frozen_forget(L, codec, encoding->first);
  return false;
}

static void encode_call(lua_State *L, struct codec *codec, struct heading *heading, int first,
                        int last, struct message *payload) {
  static const char *const names[] = {"the task", NULL};
  struct encoding encoding = {.first = first,
                              .count = last - first + 1,
                              .noun = "argument",
                              .names = names,
                              .is_numbered = true,
                              .to_own_pool = heading->pool == codec->own_pool};
  if (heading->function && encode_arguments(L, codec, heading->function, &encoding, payload))
    return;
  transfer_encode(L, codec, &encoding, payload);
  heading->function = NULL;
  heading->label = encoding.label;
}

/* The last call's function again, with arguments that fit into the task. That asks nothing of Lua's
 * allocator, so nothing has to be kept on the stack. Returns NULL for any other call. */
static struct task *repeat_call(lua_State *L, struct codec *codec, struct heading *heading,
                                int first, int last, bool runs_other_code) {
  struct frozen *frozen = heading->function = frozen_find_last(L, codec, first);
  if (!frozen) return NULL;
  bool may_load = frozen->names_anything || runs_other_code;
  heading->label = frozen->label;
  heading->search_path = may_load ? codec->search_path : NULL;
  struct envelope *envelope = find_envelope(codec, heading, NULL);
  struct message payload = {0};
  if (!envelope || !transfer_encode_inline(L, first + 1, last - first, &payload)) return NULL;
  if (may_load && !search_path_is_unchanged(codec)) return NULL;
  struct task *task = task_new_from(&codec->spare_task, envelope);
  if (task) task->payload = payload;
  return task;
}

static __attribute__((noinline)) struct task *compose_call(lua_State *L, struct codec *codec,
                                                           struct heading *heading, int first,
                                                           int last, bool runs_other_code) {
  int top = lua_gettop(L);
  struct message payload = {0};
  struct frozen *frozen = frozen_find(L, codec, first, heading->pool == codec->own_pool);
  heading->function = frozen;
  heading->label = frozen ? frozen->label : NULL;
  heading->sender = codec->id;
  bool is_encoded = frozen && transfer_encode_inline(L, first + 1, last - first, &payload);
  bool may_load = !is_encoded || frozen->names_anything || runs_other_code;
  if (may_load) search_path_current(L, codec);
  if (!is_encoded) encode_call(L, codec, heading, first, last, &payload);
  heading->search_path = may_load ? codec->search_path : NULL;
  struct task *task = enclose(L, codec, heading, first, &payload);
  lua_settop(L, top);
  return task;
}

struct task *call_to_task(lua_State *L, struct codec *codec, struct heading *heading, int first,
                          int last, bool runs_other_code) {
  struct task *task = repeat_call(L, codec, heading, first, last, runs_other_code);
  return task ? task : compose_call(L, codec, heading, first, last, runs_other_code);
}

int call_push(lua_State *L, struct codec *codec, const struct task *task, enum call_use use) {
  const struct heading *heading = task_heading(task);
  const struct frozen *frozen = heading->function;
  enum decoding decoding = heading->sender == codec->id ? DECODE_OWN_TASK : DECODE_TASK;
  if (use == CALL_COPY) decoding = DECODE_RESULT;
  if (frozen && use == CALL_COPY) transfer_decode(L, codec, &frozen->message, decoding);
  if (frozen && use != CALL_COPY) frozen_push(L, codec, frozen, use == CALL_INLINE);
  return (frozen != NULL) + transfer_decode(L, codec, &task->payload, decoding);
}

bool call_push_plain(lua_State *L, const struct codec *codec, const struct task *task,
                     bool is_inline) {
  const struct frozen *frozen = task_heading(task)->function;
  return frozen && frozen_push_last(L, codec, frozen, is_inline) &&
         transfer_push_scalars(L, &task->payload);
}

/* What one Lua state keeps in order to send and receive values. It is a userdata in the registry,
 * and the first field of the runtime's record of that state. */
#pragma once

#include <lauxlib.h>
#include <lua.h>

#include "core/task.h"

constexpr int PRECEDENTS = 16;

enum codec_table {
  TABLE_CODE_OF_CLOSURE, /* weak keys */
  TABLE_IDENTITY_OF,     /* weak keys: a metatable or its copy -> identity */
  TABLE_GUARDED,         /* weak keys: a module -> function that says why it cannot cross now */
  TABLE_FROZEN,          /* weak keys: function -> its record; see transfer/frozen.c */
  TABLE_ORIGINAL_OF,     /* weak values: identity -> the metatable made here */
  TABLE_THAWED,          /* weak values: a frozen function -> its record; its id -> its copy's */
  TABLE_BORROWED,     /* weak values: a loan's id, and its copy's address -> see transfer/loan.c */
  TABLE_HANDLES,      /* weak values: object -> handle */
  TABLE_CODE_OF_DUMP, /* by its hash */
  TABLE_FACTORIES,    /* code id -> chunk that makes its closures */
  TABLE_NAMES,        /* see transfer/exports.h */
  TABLE_STANDARD,     /* name -> the standard global that is known to be unchanged */
  TABLE_WORKER_GLOBALS, /* the globals as `init` left them */
  TABLE_SHARED,         /* parcel -> its value here, and a keeper; see transfer/shared.c */
  TABLE_LENT,           /* loan -> its string, and the string's address -> the loan */
  TABLE_LAST_THAWED,    /* no table, but the function of `last_thawed` */
  TABLE_LAST_RECORD,    /* and its record */
  TABLE_PRECEDENTS, /* for each of `precedents` that has a function, its witnesses or the name */
  TABLE_ERROR_METATABLE = TABLE_PRECEDENTS + PRECEDENTS,
  TABLE_ENVIRONMENT_METATABLE,
  TABLE_LOADED,
  TABLE_PRELOAD,
  TABLE_LOADERS, /* module -> the copy of the submitter's loader that made it */
  TABLE_PACKAGE,
  TABLE_SEARCH_PATH,       /* keeps what `search_path` was made from */
  TABLE_TRACKED_METATABLE, /* that of futures, without the finalizer */
  TABLE_HANDLE_METATABLES,
  TABLE_COUNT = TABLE_HANDLE_METATABLES + OBJECT_KIND_COUNT
};

/* How full a cache is. It starts again from empty when it passes its bounds. */
struct cache_load {
  size_t entries;
  size_t bytes;
};

constexpr int SIGHTING_SLOTS = 32;

/* How often a function has crossed without being frozen. */
struct sighting {
  uint64_t key;
  unsigned count;
};

/* A recent call, whose envelope the next one like it can have too. */
struct precedent {
  struct envelope *envelope; /* kept, or null */
  unsigned spare_holds;      /* on that, for tasks to come */
  const void *function; /* a frozen one or a name, whose arguments fitted into the task; or null */
};

struct codec {
  uint64_t id;
  bool closed;
  bool has_guards;
  bool watches_debug; /* the debug library calls codec_distrust when it touches an upvalue */
  bool sweeps_shared;
  unsigned recognitions; /* of code by its dump */
  int references[TABLE_COUNT];
  const void *globals;
  uint64_t loaded_fingerprint;
  bool knows_loaded; /* package.loaded has got no entry since then; see transfer/exports.c */
  uint64_t named_tables[64]; /* a bit for each address in TABLE_NAMES: see exports_may_name */
  struct cache_load dumps;
  struct cache_load factories;
  struct search_path *search_path;
  uint64_t search_path_fingerprint;
  lua_State *search_path_probe;

  /* The task function that this state decoded last, and has on its stack, with its code. */
  const void *running_function;
  struct code *running_code;

  /* The id of the last frozen function that ran here, or 0. */
  uint64_t last_thawed;
  bool last_asks_sender; /* whether it has witnesses for that side to ask */
  bool last_asks_receiver;
  unsigned epoch; /* what was frozen in an earlier one is not used again */
  struct sighting sightings[SIGHTING_SLOTS];

  struct precedent precedents[PRECEDENTS];
  unsigned oldest_precedent;
  unsigned precedent_generation;
  struct spares spare_blocks;

  bool keeps_no_loans; /* its heap is limited, and must not pay for other states' memory */
  struct loan *loans;
  size_t loan_count;
  size_t settle_loans_at;

  lua_Alloc tracking_allocator; /* for these three, see transfer/tracker.h */
  struct roster *roster;
  struct spares spare_handles; /* only in a host */

  size_t future_count; /* of handles, but for those that the roster counts */
  size_t heap_bytes;   /* these three are as of the last collection that codec_mind_memory made */
  size_t bytes_floor;
  size_t futures_floor;

  int scope;                   /* a registry reference, made on demand; see codec_push_scope */
  void *subject;               /* what a forgotten object in a message stands for */
  const struct pool *own_pool; /* its handles here do not keep it running */
  const struct task *task;     /* the one that is running here, or null */
  unsigned stops;              /* how often the runtime has raised a stop that nothing may catch */
};

/* Pushes a zeroed userdata of `size` bytes that starts with the codec. */
void *codec_open(lua_State *L, size_t size);

/* Pops that userdata, and makes it the one that codec_find finds. */
void codec_register(lua_State *L);
void codec_close(lua_State *L, struct codec *codec);

/* Something has changed that a frozen function may depend on, and that no witness watches. */
static inline void codec_distrust(struct codec *codec) {
  codec->epoch++;
  codec->last_thawed = 0;
}

/* Null if this state has none yet. */
struct codec *codec_find(lua_State *L);

/* Raises if the state has begun to close. */
struct codec *codec_of(lua_State *L);

static inline void codec_push_table(lua_State *L, const struct codec *codec,
                                    enum codec_table table) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, codec->references[table]);
}

/* Replaces the key on top with its value in the table, and returns the value's type. */
int codec_lookup(lua_State *L, const struct codec *codec, enum codec_table table);

/* Pops a key and a value into the table. */
void codec_remember(lua_State *L, const struct codec *codec, enum codec_table table);

/* Pops a table, which takes the place of the codec's. */
void codec_replace_table(lua_State *L, const struct codec *codec, enum codec_table table);

/* Pushes a table that lasts as long as the running task, or outside tasks as long as the state. */
void codec_push_scope(lua_State *L, struct codec *codec);

/* Call before adding an entry of `bytes` to a bounded cache. */
void codec_make_room(lua_State *L, const struct codec *codec, enum codec_table table,
                     struct cache_load *load, size_t bytes);

/* lua_pcall for calls into the program's code. A stop or a lack of memory passes through it. */
bool codec_try(lua_State *L, const struct codec *codec, int arguments, int results);

/* Collects garbage when memory that this state's collector cannot see has grown enough. */
void codec_mind_memory(lua_State *L, struct codec *codec);

bool is_callable(lua_State *L, int index);

[[noreturn]] void raise_out_of_memory(lua_State *L);
[[noreturn]] void raise_top(lua_State *L);

/* Returns the pointer, or raises if it is null. */
static inline void *allocated(lua_State *L, void *pointer) {
  if (!pointer) raise_out_of_memory(L);
  return pointer;
}

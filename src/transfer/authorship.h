/* Tells what a module defined, which every state that loads it has too, from what a program put
 * into it later. Lua keeps no record of that, so it is judged by where the code was written. */
#pragma once

#include "transfer/codec.h"

/* A table with more fields than this is data, and is not searched further. */
constexpr int MOST_FIELDS = 4096;
constexpr int MOST_MAKERS = 256;

struct authorship {
  lua_State *state;
  const char *module;
  int value;        /* the module's place on the stack */
  lua_Debug loader; /* of a module from package.preload; `source` is null otherwise */
  bool has_searched;
  char file[1024]; /* the chunk name of what package.path finds, once it has been searched */
  int maker_count;
  struct maker { /* the module's functions, any of which may make closures */
    int first_line;
    int last_line;
  } makers[MOST_MAKERS];
};

/* All of these take positive indexes. */
void authorship_open(struct authorship *author, lua_State *L, const char *module, int value);
bool is_export_of(struct authorship *author, int function);
bool is_class_of(struct authorship *author, int table);

/* A function and its arguments as a task, and back. */
#pragma once

#include "transfer/transfer.h"

/* Of the values from `first` to `last`. The heading has the pool, options and context, and gets the
 * rest. `runs_other_code` says that more than this call may load modules during the task. Once it
 * has returned, nothing may raise until something owns the task. */
struct task *call_to_task(lua_State *L, struct codec *codec, struct heading *heading, int first,
                          int last, bool runs_other_code);

/* The same, and far cheaper, for a call that differs from a recent one only in a few simple
 * arguments. Returns null for any other. */
struct task *call_repeat(lua_State *L, struct codec *codec, const struct heading *heading,
                         int first, int last, bool runs_other_code);

enum call_use {
  CALL_COPY, /* for the program to keep */
  CALL_RUN,
  CALL_INLINE /* to run inside a task of the state that sent it */
};

/* Pushes the function and the arguments, and returns their number. */
int call_push(lua_State *L, struct codec *codec, const struct task *task, enum call_use use);

/* The same for a function that is at hand and a few scalars, without raising. Otherwise it returns
 * false, and may have pushed some of them. */
bool call_push_plain(lua_State *L, const struct codec *codec, const struct task *task,
                     bool is_inline);

/* Lets go of what is kept of recent calls, which may include an earlier task's globals. Each
 * collection does so too, but too late to free those. */
void call_forget_precedents(lua_State *L, struct codec *codec);

/* The parts of the module "luapool.core". Each list ends with a null name. */
#pragma once

#include "binding/arguments.h"

int luaopen_luapool_core(lua_State *L);

/* Functions of the module. */
extern const luaL_Reg basic_functions[], pool_functions[], setup_functions[], view_functions[],
    submit_functions[], rejection_functions[], future_functions[], combine_functions[],
    mailbox_functions[], callback_functions[], channel_functions[], counter_functions[],
    store_functions[], array_functions[], share_functions[], stats_functions[],
    supervision_functions[], trace_functions[], command_functions[], relay_functions[],
    chunk_functions[], chunk_outcome_functions[];

/* Methods, and metamethods, which start with two underscores. */
extern const luaL_Reg pool_methods[], stats_methods[], submit_methods[], view_methods[],
    rejected_methods[], future_methods[], combine_methods[], callback_methods[], mailbox_methods[],
    channel_methods[], counter_methods[], store_methods[], array_methods[], share_methods[];

/* Metatables of the userdata that are not handles. */
#define VIEW_TYPE "luapool.view"
#define REJECTED_TYPE "luapool.task"
#define MAILBOX_TYPE "luapool.mailbox"

/* For an `__index` function, whose upvalue is the table of methods: pushes the one named in slot 2.
 */
int push_method(lua_State *L);

/* Null for a function that is in none of the lists. */
const char *binding_name_of(lua_CFunction function);

/* What `require` returns. */
void push_library_module(lua_State *L, const char *name);

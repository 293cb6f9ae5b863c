/* The thread factory: a name format, or a function whose answer is checked here. */
#include <stdio.h>

#include "runtime/driver.h"
#include "transfer/transfer.h"

constexpr lua_Integer LARGEST_STACK = 1 << 30;
constexpr size_t STACK_ALIGNMENT = 1 << 16;

struct request {
  struct worker *worker;
  struct thread_plan *plan;
};

static void read_name(lua_State *L, struct thread_plan *plan) {
  size_t size = 0;
  const char *name = lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, &size) : "";
  if (size == 0 || size >= sizeof plan->name || strlen(name) != size) {
    luaL_error(L, "a thread's name must be a string of 1 to %d bytes, none of them zero; got a %s",
               (int)sizeof plan->name - 1, luaL_typename(L, -1));
  }
  memcpy(plan->name, name, size + 1);
}

static lua_Integer read_integer(lua_State *L, const char *field, lua_Integer least,
                                lua_Integer most) {
  int is_integer = false;
  lua_Integer value = lua_type(L, -1) == LUA_TNUMBER ? lua_tointegerx(L, -1, &is_integer) : 0;
  if (!is_integer || value < least || value > most) {
    luaL_error(L, "%s must be an integer from %I to %I, got %s", field, least, most,
               luaL_tolstring(L, -1, nullptr));
  }
  return value;
}

static void read_stack_size(lua_State *L, struct thread_plan *plan) {
  size_t size = (size_t)read_integer(L, "stack_size", 1, LARGEST_STACK);
  size = (size + STACK_ALIGNMENT - 1) & ~(STACK_ALIGNMENT - 1);
  plan->stack_size = size > SMALLEST_STACK ? size : SMALLEST_STACK;
}

static void read_cpus(lua_State *L, struct thread_plan *plan) {
  lua_Integer count = lua_istable(L, -1) ? luaL_len(L, -1) : 0;
  if (count <= 0) luaL_error(L, "cpus must be a list of CPU numbers, such as { 0, 1 }");
  for (lua_Integer i = 1; i <= count; i++, lua_pop(L, 1)) {
    lua_geti(L, -1, i);
    lua_Integer cpu = read_integer(L, "each of cpus", 0, PLATFORM_MAX_CPUS - 1);
    plan->cpus.bits[cpu / 64] |= (uint64_t)1 << cpu % 64;
  }
  plan->has_cpus = true;
}

static struct parcel *read_hook(lua_State *L, const char *field) {
  if (!lua_isfunction(L, -1))
    luaL_error(L, "%s must be a function, got a %s", field, luaL_typename(L, -1));
  struct message message = {};
  struct encoding encoding = {.first = lua_gettop(L), .count = 1, .noun = field};
  transfer_encode(L, codec_of(L), &encoding, &message);
  struct parcel *parcel = object_hold(allocated(L, parcel_new(&message)));
  object_release(parcel);
  return parcel;
}

static void read_field(lua_State *L, const struct request *request, const char *field) {
  struct workplace *workplace = request->worker->driver_state;
  struct thread_plan *plan = request->plan;
  if (strcmp(field, "name") == 0) {
    read_name(L, plan);
  } else if (strcmp(field, "stack_size") == 0) {
    read_stack_size(L, plan);
  } else if (strcmp(field, "nice") == 0) {
    plan->nice = (int)read_integer(L, field, -20, 19);
    plan->has_nice = true;
  } else if (strcmp(field, "cpus") == 0) {
    read_cpus(L, plan);
  } else if (strcmp(field, "init") == 0) {
    workplace->init = read_hook(L, field);
  } else if (strcmp(field, "on_error") == 0) {
    workplace->on_error = read_hook(L, field);
  } else {
    luaL_error(L, "unknown field '%s' (known: name, stack_size, nice, cpus, init, on_error)",
               field);
  }
}

static void push_information(lua_State *L, const struct worker *worker) {
  lua_createtable(L, 0, 3);
  lua_pushstring(L, worker->pool->name);
  lua_setfield(L, -2, "pool");
  lua_pushinteger(L, (lua_Integer)worker->index);
  lua_setfield(L, -2, "index");
  lua_pushinteger(L, (lua_Integer)worker->id);
  lua_setfield(L, -2, "id");
}

static int call_factory(lua_State *L) {
  const struct request *request = lua_touserdata(L, 1);
  driver_push_hook(L, 1);
  push_information(L, request->worker);
  lua_call(L, 1, 1);
  if (!lua_istable(L, 2)) {
    read_name(L, request->plan);
    return 0;
  }
  for (lua_pushnil(L); lua_next(L, 2); lua_settop(L, 3)) {
    const char *field = luaL_tolstring(L, 3, nullptr);
    lua_pushvalue(L, 4);
    read_field(L, request, field);
  }
  return 0;
}

static struct failure *ask_factory(struct worker *worker, struct thread_plan *plan) {
  struct setup *setup = worker->pool->traits.setup;
  struct failure *failure = nullptr;
  struct engine *engine =
      driver_hook_engine(worker->pool, &setup->factory_engine, &setup->factory, &failure);
  if (!engine) return failure;
  struct activation activation;
  activation_begin(engine->interpreter, &activation, nullptr, &worker->stop_start);
  failure = engine_call(engine->state, call_factory, &(struct request){worker, plan},
                        "the thread_factory failed");
  activation_seal(engine->interpreter);
  activation_end(engine->state, engine->interpreter, &activation);
  return failure;
}

struct failure *driver_plan_thread(struct worker *worker, struct thread_plan *plan) {
  const struct setup *setup = worker->pool->traits.setup;
  worker->driver_state = memory_zeroed(sizeof(struct workplace));
  if (!worker->driver_state) return failure_out_of_memory();
  if (worker->pool->traits.has_thread_factory) return ask_factory(worker, plan);
  if (setup->has_name_format) {
    unsigned long long number = setup->digits > 0 ? worker->index : 0; /* 0 in no digits is empty */
    snprintf(plan->name, sizeof plan->name, "%s%.*llu%s", setup->prefix, setup->digits, number,
             setup->suffix);
  }
  return nullptr;
}

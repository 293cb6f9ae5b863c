/* A blocking hiredis connection. Use it on the library's threads, which block SIGPIPE. */
#include <fcntl.h>
#include <hiredis/hiredis.h>

#include "redis/native.h"

#define CONNECTION_TYPE "luapool.redis.connection"
#define USUAL_WORDS 16

struct connection {
  redisContext *context;
  redisReply *reply; /* the one being converted, which may raise */
};

static void forget_reply(struct connection *connection) {
  freeReplyObject(connection->reply);
  connection->reply = NULL;
}

static int close_connection(lua_State *L) {
  struct connection *connection = luaL_checkudata(L, 1, CONNECTION_TYPE);
  forget_reply(connection);
  redisFree(connection->context);
  connection->context = NULL;
  return 0;
}

static int raise_failure(lua_State *L, const redisContext *context) {
  lua_pushstring(L, context ? context->errstr : "the connection is closed");
  return lua_error(L);
}

static struct connection *check_connection(lua_State *L) {
  struct connection *connection = luaL_checkudata(L, 1, CONNECTION_TYPE);
  if (!connection->context) raise_failure(L, NULL);
  return connection;
}

/* Takes a host and a port, or a path and nil; then whole seconds to connect, and to wait for a
 * reply. */
int connection_connect(lua_State *L) {
  const char *address = luaL_checkstring(L, 1);
  int port = (int)luaL_optinteger(L, 2, 0);
  struct timeval to_connect = {.tv_sec = luaL_checkinteger(L, 3)};
  struct timeval to_reply = {.tv_sec = luaL_checkinteger(L, 4)};
  struct connection *connection = lua_newuserdatauv(L, sizeof *connection, 0);
  *connection = (struct connection){0};
  luaL_setmetatable(L, CONNECTION_TYPE);
  redisContext *context = connection->context =
      port > 0 ? redisConnectWithTimeout(address, port, to_connect)
               : redisConnectUnixWithTimeout(address, to_connect);
  if (!context || context->err || redisSetTimeout(context, to_reply) != REDIS_OK)
    return raise_failure(L, context);
  fcntl(context->fd, F_SETFD, FD_CLOEXEC);
  return 1;
}

/* Queues a command, given as a list. Each word travels with its length, so any bytes are safe. */
static int append(lua_State *L) {
  const struct connection *connection = check_connection(L);
  luaL_checktype(L, 2, LUA_TTABLE);
  int count = (int)lua_rawlen(L, 2);
  const char *usual_words[USUAL_WORDS];
  size_t usual_sizes[USUAL_WORDS];
  bool is_usual = count <= USUAL_WORDS;
  luaL_checkstack(L, count + 2, "too many words in a command");
  const char **words =
      is_usual ? usual_words : lua_newuserdatauv(L, (size_t)count * sizeof(char *), 0);
  size_t *sizes = is_usual ? usual_sizes : lua_newuserdatauv(L, (size_t)count * sizeof *sizes, 0);
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, 2, i + 1);
    words[i] = luaL_checklstring(L, -1, &sizes[i]);
  }
  if (redisAppendCommandArgv(connection->context, count, words, sizes) != REDIS_OK)
    raise_failure(L, connection->context);
  return 0;
}

static int flush(lua_State *L) {
  redisContext *context = check_connection(L)->context;
  for (int is_done = false; !is_done;) {
    if (redisBufferWrite(context, &is_done) != REDIS_OK) raise_failure(L, context);
  }
  return 0;
}

/* hiredis refuses replies nested more than seven deep. */
static void push_reply(lua_State *L, const redisReply *reply) {
  if (reply->type == REDIS_REPLY_INTEGER) {
    lua_pushinteger(L, reply->integer);
  } else if (reply->type == REDIS_REPLY_NIL) {
    lua_pushboolean(L, false);
  } else if (reply->type != REDIS_REPLY_ARRAY) {
    lua_pushlstring(L, reply->str, reply->len);
  } else {
    luaL_checkstack(L, 2, NULL);
    lua_createtable(L, (int)reply->elements, 0);
    for (size_t i = 0; i < reply->elements; i++) {
      push_reply(L, reply->element[i]);
      lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
  }
}

/* The next reply, with false for nil; or nil and the server's error. */
static int reply(lua_State *L) {
  struct connection *connection = check_connection(L);
  forget_reply(connection);
  if (redisGetReply(connection->context, (void **)&connection->reply) != REDIS_OK)
    raise_failure(L, connection->context);
  bool is_error = connection->reply->type == REDIS_REPLY_ERROR;
  if (is_error) lua_pushnil(L);
  push_reply(L, connection->reply);
  forget_reply(connection);
  return 1 + is_error;
}

static int descriptor(lua_State *L) {
  lua_pushinteger(L, check_connection(L)->context->fd);
  return 1;
}

void connection_open(lua_State *L) {
  static const luaL_Reg methods[] = {{"append", append},
                                     {"flush", flush},
                                     {"reply", reply},
                                     {"descriptor", descriptor},
                                     {"close", close_connection},
                                     {"__gc", close_connection},
                                     {NULL, NULL}};
  luaL_newmetatable(L, CONNECTION_TYPE);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  lua_pop(L, 1);
}

/* A blocking hiredis connection. Use it on the library's threads, which block SIGPIPE. */
#include <fcntl.h>
#include <string.h>

#include "redis/native.h"
#include "redis/reader.h"

#define CONNECTION_TYPE "luapool.redis.connection"
constexpr size_t ZONE_SIZE = 64 << 10;
constexpr size_t LONGEST_MARK = sizeof "$18446744073709551615\r\n";

struct connection {
  redisContext *context;
  msgpack_zone *zone; /* has the last reply */
};

static int close_connection(lua_State *L) {
  struct connection *connection = luaL_checkudata(L, 1, CONNECTION_TYPE);
  redisFree(connection->context);
  msgpack_zone_free(connection->zone);
  *connection = (struct connection){};
  return 0;
}

static int raise_failure(lua_State *L, const redisContext *context) {
  lua_pushstring(L, context ? context->errstr : "the connection is closed");
  return lua_error(L);
}

static struct connection *check_connection(lua_State *L) {
  struct connection *connection = luaL_checkudata(L, 1, CONNECTION_TYPE);
  if (!connection->context) raise_failure(L, nullptr);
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
  *connection = (struct connection){};
  luaL_setmetatable(L, CONNECTION_TYPE);
  connection->zone = msgpack_zone_new(ZONE_SIZE);
  if (!connection->zone) return luaL_error(L, "not enough memory");
  redisContext *context = connection->context =
      port > 0 ? redisConnectWithTimeout(address, port, to_connect)
               : redisConnectUnixWithTimeout(address, to_connect);
  if (!context || context->err || redisSetTimeout(context, to_reply) != REDIS_OK)
    return raise_failure(L, context);
  reader_use_zone(context, connection->zone);
  fcntl(context->fd, F_SETFD, FD_CLOEXEC);
  return 1;
}

/* hiredis formats a word several times slower than the server reads it, so that is done here. */
static void add_mark(luaL_Buffer *bytes, char kind, size_t number) {
  char mark[LONGEST_MARK];
  char *end = mark + sizeof mark;
  char *start = end;
  *--start = '\n';
  *--start = '\r';
  do *--start = (char)('0' + number % 10);
  while ((number /= 10) > 0);
  *--start = kind;
  luaL_addlstring(bytes, start, (size_t)(end - start));
}

/* Each word travels with its length, so any bytes are safe. `slot` is a spare one below the buffer.
 */
static void add_word(lua_State *L, luaL_Buffer *bytes, int list, lua_Integer index, int slot) {
  size_t size;
  lua_rawgeti(L, list, index);
  lua_replace(L, slot);
  const char *word = luaL_checklstring(L, slot, &size);
  add_mark(bytes, '$', size);
  char *room = memcpy(luaL_prepbuffsize(bytes, size + 2), word, size);
  room[size] = '\r';
  room[size + 1] = '\n';
  luaL_addsize(bytes, size + 2);
}

/* Queues a command, given as a list. With a second list, it queues one for each word in that, which
 * is then the command's last. */
static int append(lua_State *L) {
  enum { WORDS = 2, LAST_WORDS, SPARE };
  redisContext *context = check_connection(L)->context;
  luaL_checktype(L, WORDS, LUA_TTABLE);
  lua_settop(L, SPARE);
  bool repeats = lua_istable(L, LAST_WORDS);
  size_t count = lua_rawlen(L, WORDS);
  size_t commands = repeats ? lua_rawlen(L, LAST_WORDS) : 1;
  luaL_Buffer bytes;
  luaL_buffinit(L, &bytes);
  add_mark(&bytes, '*', count + repeats);
  for (size_t i = 1; i <= count; i++) add_word(L, &bytes, WORDS, (lua_Integer)i, SPARE);
  size_t common = luaL_bufflen(&bytes);
  for (size_t i = 1; i <= commands; i++) {
    luaL_buffsub(&bytes, luaL_bufflen(&bytes) - common);
    if (repeats) add_word(L, &bytes, LAST_WORDS, (lua_Integer)i, SPARE);
    if (redisAppendFormattedCommand(context, luaL_buffaddr(&bytes), luaL_bufflen(&bytes)) !=
        REDIS_OK)
      raise_failure(L, context);
  }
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
    luaL_checkstack(L, 2, nullptr);
    lua_createtable(L, (int)reply->elements, 0);
    for (size_t i = 0; i < reply->elements; i++) {
      push_reply(L, reply->element[i]);
      lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
  }
}

/* A connection that has failed in the middle of a reply is only fit to be closed. */
static const redisReply *next_reply(lua_State *L) {
  struct connection *connection = check_connection(L);
  void *reply = nullptr;
  if (connection->context->err) raise_failure(L, connection->context);
  msgpack_zone_clear(connection->zone);
  if (redisGetReply(connection->context, &reply) != REDIS_OK) raise_failure(L, connection->context);
  return reply;
}

static int return_reply(lua_State *L, const redisReply *reply) {
  bool is_error = reply->type == REDIS_REPLY_ERROR;
  if (is_error) lua_pushnil(L);
  push_reply(L, reply);
  return 1 + is_error;
}

/* The next reply, with false for nil; or nil and the server's error. */
static int reply(lua_State *L) { return return_reply(L, next_reply(L)); }

static const redisReply *part(lua_State *L, const redisReply *reply, size_t index) {
  bool exists = reply->type == REDIS_REPLY_ARRAY && index < reply->elements;
  if (!exists) luaL_error(L, "a reply has an unexpected shape");
  return reply->element[index];
}

static bool is_named(const redisReply *reply, const char *name) {
  return reply->type == REDIS_REPLY_STRING && reply->len == strlen(name) &&
         memcmp(reply->str, name, reply->len) == 0;
}

static void push_first_values(lua_State *L, const redisReply *entries, const char *name) {
  lua_createtable(L, (int)entries->elements, 0);
  for (size_t i = 0; i < entries->elements; i++) {
    const redisReply *fields = part(L, entries->element[i], 1);
    push_reply(L, is_named(part(L, fields, 0), name) ? part(L, fields, 1) : fields);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
}

static void push_all_values(lua_State *L, const redisReply *entries) {
  luaL_Buffer values;
  luaL_buffinit(L, &values);
  for (size_t i = 0; i < entries->elements; i++) {
    const redisReply *fields = part(L, entries->element[i], 1);
    for (size_t j = 1; j < fields->elements; j += 2) {
      const redisReply *value = part(L, fields, j);
      size_t size = value->len;
      luaL_addlstring(&values, (const char *)&size, sizeof size);
      luaL_addlstring(&values, value->str, size);
    }
  }
  luaL_pushresult(&values);
}

/* The same for the reply to a read of one stream, without a table for each entry. It returns the
 * list of ids, and then all values in one string, as "s" in string.pack. Given a name, it returns a
 * list instead: of each entry's first value, or its fields if the first has another name. */
static int read_entries(lua_State *L) {
  const char *name = luaL_optstring(L, 2, nullptr);
  const redisReply *streams = next_reply(L);
  if (streams->type == REDIS_REPLY_ERROR) return return_reply(L, streams);
  const redisReply *entries =
      streams->type == REDIS_REPLY_NIL ? streams : part(L, part(L, streams, 0), 1);
  lua_createtable(L, (int)entries->elements, 0);
  for (size_t i = 0; i < entries->elements; i++) {
    push_reply(L, part(L, entries->element[i], 0));
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  if (name)
    push_first_values(L, entries, name);
  else
    push_all_values(L, entries);
  return 2;
}

static int descriptor(lua_State *L) {
  lua_pushinteger(L, check_connection(L)->context->fd);
  return 1;
}

void connection_open(lua_State *L) {
  static const luaL_Reg methods[] = {{"append", append},         {"flush", flush},
                                     {"reply", reply},           {"entries", read_entries},
                                     {"descriptor", descriptor}, {"close", close_connection},
                                     {"__gc", close_connection}, {nullptr, nullptr}};
  luaL_newmetatable(L, CONNECTION_TYPE);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  lua_pop(L, 1);
}

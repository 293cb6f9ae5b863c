#include "transfer/loan.h"

#include "core/memory.h"
#include "transfer/shared.h"

/* The codec's list has a reference, and TABLE_LENT the string, until the loan is settled. */
struct loan {
  struct object object;
  uint64_t id;
  struct loan *next;
  pthread_rwlock_t lock; /* readers copy the text; the lender moves it */
  const char *text;      /* null if there was no memory to move it to */
  size_t size;
  char *copy;
  atomic_bool is_counted;
};

static void abandon(void *object) {
  struct loan *loan = object;
  if (atomic_exchange(&loan->is_counted, false)) atomic_fetch_sub(&unseen_bytes, loan->size);
}

static void destroy(void *object) {
  struct loan *loan = object;
  abandon(loan);
  memory_free(loan->copy);
  pthread_rwlock_destroy(&loan->lock);
}

static void recall(struct loan *loan) {
  char *copy = memory_allocate(loan->size);
  if (copy) memcpy(copy, loan->text, loan->size);
  pthread_rwlock_wrlock(&loan->lock);
  loan->text = loan->copy = copy;
  pthread_rwlock_unlock(&loan->lock);
}

void loans_settle(lua_State *L, struct codec *codec, bool recalls) {
  codec_push_table(L, codec, TABLE_LENT);
  codec->loan_count = 0;
  for (struct loan **place = &codec->loans, *loan; (loan = *place);) {
    bool is_borrowed = object_hold_count(loan) > 0;
    if (is_borrowed && !recalls) {
      place = &loan->next;
      codec->loan_count++;
      continue;
    }
    lua_pushnil(L);
    lua_rawsetp(L, -2, loan->text);
    if (is_borrowed) recall(loan);
    *place = loan->next;
    lua_pushnil(L);
    lua_rawsetp(L, -2, loan);
    object_release(loan);
  }
  codec->settle_loans_at = codec->loan_count + codec->loan_count / 8 + 1;
  lua_pop(L, 1);
}

static const struct object_type loan_type = {.abandon = abandon, .destroy = destroy};

static bool is_loan(const struct object *object) { return object->type == &loan_type; }

static struct loan *hold(struct loan *loan) {
  if (!atomic_exchange(&loan->is_counted, true)) atomic_fetch_add(&unseen_bytes, loan->size);
  return object_hold(loan);
}

/* No finalizer runs between listing the loan and holding it. */
static struct loan *lend(lua_State *L, struct codec *codec) {
  if (codec->loan_count >= codec->settle_loans_at) loans_settle(L, codec, false);
  shared_start_sweeping(L, codec);
  struct loan *loan = allocated(L, object_new(&loan_type, sizeof *loan));
  pthread_rwlock_init(&loan->lock, nullptr);
  loan->id = unique_number();
  loan->text = lua_tolstring(L, -1, &loan->size);
  loan->next = codec->loans;
  codec->loans = loan;
  codec->loan_count++;
  codec_push_table(L, codec, TABLE_LENT);
  lua_pushvalue(L, -2);
  lua_rawsetp(L, -2, loan);
  lua_pushlightuserdata(L, loan);
  lua_rawsetp(L, -2, loan->text);
  lua_pop(L, 1);
  return loan;
}

/* A copy is known for as long as its box lasts, which is until the next collection. The box has no
 * finalizer, which would make the collector take garbage for live data. */
enum { BOX_STRING = 1, BOX_PLACE };

/* The loan that the running task got the string as, which its payload still holds. */
static struct loan *find_borrowed(lua_State *L, const struct codec *codec, const char *text) {
  if (!codec->task || !codec->task->payload.has_loans) return nullptr;
  const struct message *payload = &codec->task->payload;
  int top = lua_gettop(L);
  struct loan *loan = nullptr;
  codec_push_table(L, codec, TABLE_BORROWED);
  if (lua_rawgetp(L, top + 1, text) == LUA_TTABLE) {
    lua_rawgeti(L, top + 2, BOX_PLACE);
    size_t place = (size_t)lua_tointeger(L, -1);
    struct object *object =
        place < payload->object_count ? message_object(payload, place) : nullptr;
    loan = object && is_loan(object) ? (struct loan *)object : nullptr;
  }
  if (loan) lua_rawgeti(L, top + 1, (lua_Integer)loan->id);
  if (loan && !lua_rawequal(L, -1, top + 2)) loan = nullptr;
  lua_settop(L, top);
  return loan;
}

struct loan *loan_make(lua_State *L, struct codec *codec) {
  const char *text = lua_tostring(L, -1);
  lua_pushlightuserdata(L, (void *)text);
  codec_lookup(L, codec, TABLE_LENT);
  struct loan *loan = lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (!loan) loan = find_borrowed(L, codec, text);
  return hold(loan ? loan : lend(L, codec));
}

static int push_text(lua_State *L) {
  const struct loan *loan = lua_touserdata(L, 1);
  if (!loan->text) raise_out_of_memory(L);
  lua_pushlstring(L, loan->text, loan->size);
  return 1;
}

static void push_copy(lua_State *L, struct loan *loan) {
  lua_pushcfunction(L, push_text);
  lua_pushlightuserdata(L, loan);
  pthread_rwlock_rdlock(&loan->lock);
  int status = lua_pcall(L, 1, 1, 0);
  pthread_rwlock_unlock(&loan->lock);
  if (status != LUA_OK) raise_top(L);
}

static void push_box(lua_State *L, const struct codec *codec, struct loan *loan) {
  codec_push_table(L, codec, TABLE_BORROWED);
  if (lua_rawgeti(L, -1, (lua_Integer)loan->id) == LUA_TTABLE) return;
  lua_createtable(L, BOX_PLACE, 0);
  lua_replace(L, -2);
  push_copy(L, loan);
  const char *text = lua_tostring(L, -1);
  lua_rawseti(L, -2, BOX_STRING);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, -3, text);
  lua_pushvalue(L, -1);
  lua_rawseti(L, -3, (lua_Integer)loan->id);
}

void loan_push(lua_State *L, struct codec *codec, const struct message *message, uint32_t place) {
  struct loan *loan = (struct loan *)message_object(message, place);
  lua_pushlightuserdata(L, loan);
  if (codec_lookup(L, codec, TABLE_LENT) == LUA_TSTRING) return;
  int result = lua_gettop(L);
  push_box(L, codec, loan);
  lua_pushinteger(L, place);
  lua_rawseti(L, -2, BOX_PLACE);
  lua_rawgeti(L, -1, BOX_STRING);
  lua_replace(L, result);
  lua_settop(L, result);
}

void loan_add_text(struct loan *loan, struct buffer *text) {
  pthread_rwlock_rdlock(&loan->lock);
  if (loan->text) buffer_add(text, loan->text, loan->size);
  pthread_rwlock_unlock(&loan->lock);
}

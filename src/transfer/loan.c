#include "transfer/loan.h"

#include "core/memory.h"
#include "transfer/shared.h"

/* The codec's list has a reference, and TABLE_LENT the string, until the loan is settled. */
struct loan {
  struct object object;
  struct loan *next;
  pthread_rwlock_t lock; /* readers copy the text; the lender moves it */
  const char *text;      /* NULL if there was no memory to move it to */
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

bool is_loan(const struct object *object) { return object->type == &loan_type; }

/* No finalizer runs between listing the loan and holding it. */
struct loan *loan_make(lua_State *L, struct codec *codec) {
  if (codec->loan_count >= codec->settle_loans_at) loans_settle(L, codec, false);
  shared_start_sweeping(L, codec);
  struct loan *loan = allocated(L, object_new(&loan_type, sizeof *loan));
  pthread_rwlock_init(&loan->lock, NULL);
  loan->text = lua_tolstring(L, -1, &loan->size);
  loan->next = codec->loans;
  codec->loans = loan;
  codec->loan_count++;
  lua_pushlightuserdata(L, loan);
  lua_pushvalue(L, -2);
  codec_remember(L, codec, TABLE_LENT);
  loan->is_counted = true;
  atomic_fetch_add(&unseen_bytes, loan->size);
  return object_hold(loan);
}

static int push_text(lua_State *L) {
  const struct loan *loan = lua_touserdata(L, 1);
  if (!loan->text) raise_out_of_memory(L);
  lua_pushlstring(L, loan->text, loan->size);
  return 1;
}

void loan_push(lua_State *L, struct loan *loan) {
  lua_pushcfunction(L, push_text);
  lua_pushlightuserdata(L, loan);
  pthread_rwlock_rdlock(&loan->lock);
  int status = lua_pcall(L, 1, 1, 0);
  pthread_rwlock_unlock(&loan->lock);
  if (status != LUA_OK) raise_top(L);
}

void loan_add_text(struct loan *loan, struct buffer *text) {
  pthread_rwlock_rdlock(&loan->lock);
  if (loan->text) buffer_add(text, loan->text, loan->size);
  pthread_rwlock_unlock(&loan->lock);
}

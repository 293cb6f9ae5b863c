/* A thread that has to wait leaves its half of the exchange with the channel, and the other side
 * completes it. So order is kept, and a rendezvous needs nothing of its own. */
#include "core/channel.h"

#include "core/courtesy.h"
#include "core/memory.h"

constexpr int FIRST_RING_SIZE = 16;

/* A thread that finds the channel full or empty first lets the other side get ahead. Otherwise the
 * two would pass the lock's cache line back and forth for every message. */
constexpr int64_t HEAD_START = 2 * MICROSECOND;

struct channel {
  struct object object;
  struct latch lock;
  size_t capacity;
  struct message *ring; /* grows on demand; its size is a power of two */
  size_t ring_size;
  size_t first;
  atomic_size_t length; /* written under the lock */
  bool closed;
  struct link senders;
  struct link receivers;
};

struct sender {
  struct sleeper sleeper;
  struct message *message;
  bool delivered;
};

/* It may wait on several channels, under their different locks, so senders race to claim it. */
struct receiver {
  struct waiter *waiter;
  struct message *message;
  _Atomic(struct channel_case *) chosen;
};

size_t channel_length(const struct channel *channel) {
  return atomic_load_explicit(&channel->length, memory_order_relaxed);
}

size_t channel_capacity(const struct channel *channel) { return channel->capacity; }

static struct message *slot(const struct channel *channel, size_t index) {
  return &channel->ring[(channel->first + index) & (channel->ring_size - 1)];
}

static void free_ring(struct channel *channel) {
  atomic_fetch_sub(&unseen_bytes, channel->ring_size * sizeof *channel->ring);
  memory_free(channel->ring);
  channel->ring = nullptr;
  channel->ring_size = 0;
}

static void destroy(void *object) {
  struct channel *channel = object;
  for (size_t i = 0; i < channel_length(channel); i++) message_clear(slot(channel, i));
  free_ring(channel);
}

struct channel *channel_new(size_t capacity) {
  static const struct object_type type = {.kind = OBJECT_CHANNEL, .destroy = destroy};
  struct channel *channel = object_new(&type, sizeof *channel);
  if (!channel) return nullptr;
  channel->capacity = capacity;
  list_init(&channel->senders);
  list_init(&channel->receivers);
  return channel;
}

static bool grow_ring(struct channel *channel) {
  size_t size = channel->ring_size > 0 ? 2 * channel->ring_size : FIRST_RING_SIZE;
  struct message *ring = memory_allocate(size * sizeof *ring);
  if (!ring) return false;
  for (size_t i = 0; i < channel_length(channel); i++) ring[i] = *slot(channel, i);
  free_ring(channel);
  atomic_fetch_add(&unseen_bytes, size * sizeof *ring);
  channel->ring = ring;
  channel->ring_size = size;
  channel->first = 0;
  return true;
}

static void push(struct channel *channel, const struct message *message) {
  size_t length = channel_length(channel);
  *slot(channel, length) = *message;
  atomic_store_explicit(&channel->length, length + 1, memory_order_relaxed);
}

static void pop(struct channel *channel, struct message *message) {
  *message = *slot(channel, 0);
  channel->first++;
  atomic_store_explicit(&channel->length, channel_length(channel) - 1, memory_order_relaxed);
}

static bool claim(struct channel_case *option) {
  struct channel_case *none = nullptr;
  return atomic_compare_exchange_strong(&option->receiver->chosen, &none, option);
}

static bool hand_to_receiver(struct channel *channel, const struct message *message) {
  for (struct link *link; (link = list_pop(&channel->receivers));) {
    struct channel_case *option = CONTAINER(link, struct channel_case, link);
    if (!claim(option)) continue;
    *option->receiver->message = *message;
    waiter_wake(option->receiver->waiter);
    return true;
  }
  return false;
}

static enum channel_result from_wait(enum wait_result result) {
  return result == WAIT_TIMEOUT ? CHANNEL_TIMEOUT : CHANNEL_INTERRUPTED;
}

/* Under the lock. */
static enum channel_result wait_to_send(struct channel *channel, struct message *message,
                                        const struct wait *wait) {
  struct sender sender = {.message = message};
  enum wait_result result = WAIT_READY;
  sleeper_enlist(&sender.sleeper, &channel->senders);
  while (result == WAIT_READY && !sender.delivered && !channel->closed) {
    latch_open(&channel->lock);
    result = courtesy_wait(wait);
    latch_close(&channel->lock);
  }
  list_remove(&sender.sleeper.link);
  if (sender.delivered) return CHANNEL_DONE;
  return result == WAIT_READY ? CHANNEL_CLOSED : from_wait(result);
}

static bool has_waited(void *, int64_t elapsed) { return elapsed >= HEAD_START; }

static void give_head_start(const struct channel *channel, const struct wait *wait) {
  if (channel->capacity >= FIRST_RING_SIZE) wait_spin(wait->deadline, has_waited, nullptr);
}

enum channel_result channel_send(struct channel *channel, struct message *message,
                                 const struct wait *wait) {
  enum channel_result result = CHANNEL_DONE;
  if (channel_length(channel) == channel->capacity) give_head_start(channel, wait);
  struct wakes wakes;
  wakes_postpone(&wakes);
  latch_close(&channel->lock);
  if (channel->closed) {
    result = CHANNEL_CLOSED;
  } else if (hand_to_receiver(channel, message)) {
    result = CHANNEL_DONE;
  } else if (channel_length(channel) == channel->capacity) {
    wakes_deliver(); /* it has woken nobody yet, but its wait may */
    result = wait_to_send(channel, message, wait);
  } else if (channel_length(channel) < channel->ring_size || grow_ring(channel)) {
    push(channel, message);
  } else {
    result = CHANNEL_NO_MEMORY;
  }
  latch_open(&channel->lock);
  wakes_deliver();
  return result;
}

/* Both under the lock, and the second only if the first holds. */
static bool has_message(const struct channel *channel) {
  return channel_length(channel) > 0 || !list_is_empty(&channel->senders);
}

static void take(struct channel *channel, struct message *message) {
  bool from_ring = channel_length(channel) > 0;
  if (from_ring) pop(channel, message);
  if (list_is_empty(&channel->senders)) return;
  struct sender *sender = CONTAINER(channel->senders.next, struct sender, sleeper.link);
  if (from_ring) {
    push(channel, sender->message);
  } else {
    *message = *sender->message;
  }
  sender->delivered = true;
  sleepers_wake_one(&channel->senders);
}

/* Takes a message if there is one. Returns whether it enlisted instead. */
static bool take_or_enlist(struct channel_case *option) {
  struct channel *channel = option->channel;
  struct wakes wakes;
  wakes_postpone(&wakes);
  latch_close(&channel->lock);
  bool enlists = !has_message(channel) && !channel->closed;
  if (has_message(channel) && claim(option)) take(channel, option->receiver->message);
  if (enlists) list_append(&channel->receivers, &option->link);
  latch_open(&channel->lock);
  wakes_deliver();
  option->receiver_is_listed = enlists;
  return enlists;
}

/* Taking the lock also waits for a sender that has claimed the receiver to finish. */
static void delist(struct channel_case *option) {
  if (!option->receiver_is_listed) return;
  latch_close(&option->channel->lock);
  list_remove(&option->link);
  latch_open(&option->channel->lock);
  option->receiver_is_listed = false;
}

enum channel_result channel_receive(struct channel_case *cases, size_t count,
                                    const struct wait *wait, struct message *message,
                                    size_t *chosen) {
  static thread_local size_t turn; /* so that no channel starves the others */
  struct receiver receiver = {.waiter = waiter_current(), .message = message};
  size_t first = count > 1 ? turn++ % count : 0;
  if (count == 1 && channel_length(cases->channel) == 0) give_head_start(cases->channel, wait);
  for (;;) {
    size_t open = 0;
    for (size_t i = 0; i < count && !receiver.chosen; i++) {
      struct channel_case *option = &cases[first + i < count ? first + i : first + i - count];
      option->receiver = &receiver;
      open += take_or_enlist(option);
    }
    enum wait_result result = open > 0 && !receiver.chosen ? courtesy_wait(wait) : WAIT_READY;
    for (size_t i = 0; i < count; i++) delist(&cases[i]);
    if (receiver.chosen) break;
    if (open == 0) return CHANNEL_CLOSED;
    if (result != WAIT_READY) return from_wait(result);
  }
  *chosen = (size_t)(receiver.chosen - cases);
  return CHANNEL_DONE;
}

bool channel_poll(struct channel *channel, struct message *message) {
  latch_close(&channel->lock);
  bool is_there = has_message(channel);
  if (is_there) take(channel, message);
  if (!is_there && channel->closed) free_ring(channel); /* a dead handle may keep it for long */
  latch_open(&channel->lock);
  return is_there;
}

void channel_close(struct channel *channel) {
  latch_close(&channel->lock);
  channel->closed = true;
  sleepers_wake_all(&channel->senders);
  for (struct link *link; (link = list_pop(&channel->receivers));) {
    waiter_wake(CONTAINER(link, struct channel_case, link)->receiver->waiter);
  }
  latch_open(&channel->lock);
}

bool channel_is_closed(struct channel *channel) {
  latch_close(&channel->lock);
  bool closed = channel->closed;
  latch_open(&channel->lock);
  return closed;
}

/* A bounded first-in-first-out queue of messages between any threads. */
#pragma once

#include "core/message.h"
#include "core/wait.h"

struct channel;

enum channel_result {
  CHANNEL_DONE,
  CHANNEL_TIMEOUT,
  CHANNEL_INTERRUPTED,
  CHANNEL_CLOSED,
  CHANNEL_NO_MEMORY
};

/* One channel of a receive. The caller sets `channel` and zeroes the rest. */
struct channel_case {
  struct channel *channel;
  struct link link;
  struct receiver *receiver;
  bool receiver_is_listed;
};

/* A capacity of 0 makes each sender wait for its receiver. */
struct channel *channel_new(size_t capacity);

/* Takes the message only when it returns CHANNEL_DONE. */
enum channel_result channel_send(struct channel *channel, struct message *message,
                                 const struct wait *wait);

/* Receives from whichever channel is ready; CHANNEL_CLOSED once all are closed and drained. */
enum channel_result channel_receive(struct channel_case *cases, size_t count,
                                    const struct wait *wait, struct message *message,
                                    size_t *chosen);

/* Returns false if no message is there now. */
bool channel_poll(struct channel *channel, struct message *message);

void channel_close(struct channel *channel);
bool channel_is_closed(struct channel *channel);
size_t channel_length(const struct channel *channel);
size_t channel_capacity(const struct channel *channel);

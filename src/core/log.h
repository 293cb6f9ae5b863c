/* The process's log. Each entry is one write, and text in it cannot break out of its line. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum log_level { LOG_DEBUG, LOG_INFO, LOG_WARN, LOG_ERROR };

/* Lets one line a second through and counts the rest. Its owner's lock guards it. */
struct log_limit {
  int64_t quiet_until;
  uint64_t unlogged;
};

void log_set_level(enum log_level level);
bool log_is_enabled(enum log_level level);

/* Appends to the file, or to stderr for null. Returns an errno value. */
int log_set_file(const char *path);

/* Text that the calling thread's lines show, or null. It is borrowed until it is replaced. */
void log_set_context(const char *context);

/* `details`, if any, follows on indented lines. */
void log_write(enum log_level level, const char *text, size_t size, const char *details);
[[gnu::format(printf, 2, 3)]] void log_format(enum log_level level, const char *format, ...);

/* A line on stderr whatever the log's settings, for a person who is waiting at a terminal. */
void log_to_terminal(const char *text);

/* Counts one event. Returns how many a line should now stand for, or 0 to stay quiet. */
uint64_t log_limit_admit(struct log_limit *limit);

void log_reset_after_fork();

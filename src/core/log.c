#include "core/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "core/buffer.h"
#include "core/platform.h"
#include "core/thread.h"

constexpr int USUAL_LINE = 1024;

static pthread_mutex_t file_lock = PTHREAD_MUTEX_INITIALIZER;
static int file = STDERR_FILENO;
static atomic_int threshold = LOG_INFO;
static thread_local const char *current_context;

void log_set_level(enum log_level level) { atomic_store(&threshold, (int)level); }

bool log_is_enabled(enum log_level level) { return (int)level >= atomic_load(&threshold); }

void log_set_context(const char *context) { current_context = context; }

int log_set_file(const char *path) {
  int opened = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : STDERR_FILENO;
  if (opened < 0) return errno;
  pthread_mutex_lock(&file_lock);
  if (file != STDERR_FILENO) close(file);
  file = opened;
  pthread_mutex_unlock(&file_lock);
  return 0;
}

static bool write_all(int descriptor, const struct buffer *line) {
  for (size_t done = 0; done < line->size;) {
    ssize_t written = write(descriptor, line->bytes + done, line->size - done);
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) done += (size_t)written;
  }
  return true;
}

static void emit(struct buffer *line, bool to_terminal) {
  buffer_add_text(line, "\n");
  if (line->failed) line->bytes[line->size - 1] = '\n';
  pthread_mutex_lock(&file_lock);
  int target = to_terminal ? STDERR_FILENO : file;
  /* A full disk must not make failures silent. */
  if (!write_all(target, line) && target != STDERR_FILENO) write_all(STDERR_FILENO, line);
  pthread_mutex_unlock(&file_lock);
  buffer_free(line);
}

static void add_bracketed(struct buffer *line, const char *text, const char *brackets) {
  buffer_add(line, brackets, 1);
  buffer_add_printable(line, text, strlen(text));
  buffer_add_text(line, brackets + 1);
}

static void add_heading(struct buffer *line, enum log_level level) {
  static const char *const names[] = {"DEBUG", "INFO", "WARN", "ERROR"};
  struct timespec now;
  struct tm calendar;
  char date[32];
  clock_gettime(CLOCK_REALTIME, &now);
  strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &calendar));
  buffer_format(line, "%s.%03dZ %s ", date, (int)(now.tv_nsec / MILLISECOND), names[level]);
  add_bracketed(line, thread_name(), "[] ");
  if (current_context) add_bracketed(line, current_context, "{} ");
}

static void add_details(struct buffer *line, const char *details) {
  for (bool starts_line = true; *details;) {
    details += strspn(details, "\t");
    size_t size = strcspn(details, "\t\n");
    buffer_add_text(line, starts_line ? "\n\t" : " ");
    buffer_add_printable(line, details, size);
    starts_line = details[size] == '\n';
    details += size + starts_line;
  }
}

void log_write(enum log_level level, const char *text, size_t size, const char *details) {
  if (!log_is_enabled(level)) return;
  char storage[USUAL_LINE];
  struct buffer line = BUFFER_OVER(storage);
  add_heading(&line, level);
  buffer_add_printable(&line, text, size);
  if (details) add_details(&line, details);
  emit(&line, false);
}

void log_format(enum log_level level, const char *format, ...) {
  char text[USUAL_LINE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  log_write(level, text, strlen(text), nullptr);
}

void log_to_terminal(const char *text) {
  char storage[USUAL_LINE];
  struct buffer line = BUFFER_OVER(storage);
  buffer_add_text(&line, "luapool: ");
  buffer_add_printable(&line, text, strlen(text));
  emit(&line, true);
}

uint64_t log_limit_admit(struct log_limit *limit) {
  int64_t now = platform_now();
  uint64_t events = ++limit->unlogged;
  if (now < limit->quiet_until) return 0;
  *limit = (struct log_limit){.quiet_until = now + SECOND};
  return events;
}

void log_reset_after_fork() { pthread_mutex_init(&file_lock, nullptr); }

#include "core/report.h"

#include "core/host.h"
#include "core/memory.h"
#include "core/pool.h"
#include "core/thread.h"

/* Past this, a slow `on_error` would hold memory without bound; the log takes the excess. */
constexpr int BACKLOG_LIMIT = 100000;

struct notice {
  struct link link;
  struct failure *failure; /* or else an alert */
  struct message alert;
};

/* Under its own lock. The list does not keep its futures. */
static struct latch tracked_lock;
static struct link tracked = LIST_INITIALIZER(tracked);
static _Atomic uint64_t reported;

void report_reset_after_fork() {
  tracked_lock = (struct latch){};
  list_init(&tracked);
}

uint64_t report_count() { return atomic_load(&reported); }

void service_init(struct service *service) { list_init(&service->notices); }

void report_track(struct future *future) {
  latch_close(&tracked_lock);
  list_append(&tracked, &future->unobserved);
  latch_open(&tracked_lock);
}

static struct pool *responsible_pool(const struct future *future) {
  return future->failure->pool ? future->failure->pool : future->pool;
}

[[gnu::noinline]] void report_if_unobserved(struct future *future) {
  latch_close(&tracked_lock);
  list_remove(&future->unobserved);
  latch_open(&tracked_lock);
  if (!atomic_exchange(&future->observed, true)) {
    report_failure(responsible_pool(future), future->failure);
  }
}

void report_all_unobserved(const struct host *host, bool with_poolless) {
  struct link due = LIST_INITIALIZER(due);
  latch_close(&tracked_lock);
  LIST_EACH (link, &tracked) {
    const struct pool *pool = responsible_pool(CONTAINER(link, struct future, unobserved));
    if (pool ? pool->host != host : !with_poolless) continue;
    list_remove(link);
    list_append(&due, link);
  }
  for (struct link *link; (link = list_pop(&due));) {
    struct future *future = CONTAINER(link, struct future, unobserved);
    if (!object_try_retain(future)) continue; /* its destructor reports it */
    latch_open(&tracked_lock);
    report_if_unobserved(future);
    object_release(future);
    latch_close(&tracked_lock);
  }
  latch_open(&tracked_lock);
}

static void log_unobserved(const struct failure *failure) {
  failure_log(failure, "unobserved failure");
}

static void deliver(struct pool *pool, struct notice *notice) {
  if (!notice->failure) {
    pool->driver->on_alert(pool, &notice->alert);
  } else if (!pool->driver->on_error(pool, notice->failure)) {
    log_unobserved(notice->failure);
  }
  object_release(notice->failure);
  message_clear(&notice->alert);
  memory_free(notice);
}

/* `running` makes this the only thread in the pool's hook state. */
static void serve(struct pool *pool) {
  struct service *service = &pool->service;
  latch_close(&service->lock);
  for (;; latch_close(&service->lock)) {
    struct link *link = list_pop(&service->notices);
    if (!link && !service->announces_end) break;
    service->backlog -= link != nullptr;
    if (!link) service->announces_end = false;
    latch_open(&service->lock);
    if (link) {
      deliver(pool, CONTAINER(link, struct notice, link));
    } else {
      pool->driver->on_terminated(pool);
      pool_mark_terminated(pool);
    }
  }
  service->running = false;
  latch_open(&service->lock);
}

static void run_service(void *argument) {
  struct pool *pool = argument;
  thread_set_name("luapool-service");
  waiter_adopt(&pool->service.waiter);
  serve(pool);
  waiter_adopt(nullptr);
  object_release(pool);
}

/* Entered with the service's lock, which it releases. */
static void wake_service(struct pool *pool) {
  bool was_running = pool->service.running;
  pool->service.running = true;
  latch_open(&pool->service.lock);
  if (was_running) return;
  if (thread_start(run_service, object_retain(pool), 0, &pool->host->threads, pool->host) != 0) {
    serve(pool); /* better on the wrong thread than never */
    object_release(pool);
  }
}

static bool post(struct pool *pool, struct notice content) {
  struct service *service = &pool->service;
  latch_close(&service->lock);
  bool has_room = !service->closed && service->backlog < BACKLOG_LIMIT;
  struct notice *notice = has_room ? memory_allocate(sizeof *notice) : nullptr;
  if (!notice) {
    latch_open(&service->lock);
    return false;
  }
  *notice = content;
  object_retain(notice->failure);
  list_append(&service->notices, &notice->link);
  service->backlog++;
  wake_service(pool);
  return true;
}

void report_failure(struct pool *pool, struct failure *failure) {
  atomic_fetch_add(&reported, 1);
  bool has_hook = pool && (pool->traits.has_on_error || failure->handler);
  if (!has_hook || !post(pool, (struct notice){.failure = failure})) log_unobserved(failure);
}

void report_alert(struct pool *pool, struct message *alert) {
  if (!post(pool, (struct notice){.alert = *alert})) message_clear(alert);
}

void report_end(struct pool *pool) {
  latch_close(&pool->service.lock);
  if (pool->service.running || pool->traits.has_on_terminated) {
    pool->service.announces_end = true;
    wake_service(pool);
  } else {
    latch_open(&pool->service.lock);
    pool_mark_terminated(pool);
  }
}

#include "core/host.h"

#include <stdio.h>

#include "core/courtesy.h"
#include "core/graph.h"
#include "core/lookout.h"

constexpr int MOST_REMEMBERED = 1000;

static struct {
  pthread_mutex_t lock;
  struct link pools; /* from host_add_pool to destruction; the list does not keep them */
  unsigned long long last_number;
  int open_hosts;
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER, .pools = LIST_INITIALIZER(registry.pools)};

static unsigned generation;

unsigned process_generation() { return generation; }

/* The child abandons what it inherited, and starts again from empty lists and fresh locks. */
static void reset_after_fork() {
  generation++;
  pthread_mutex_init(&registry.lock, nullptr);
  list_init(&registry.pools);
  registry.open_hosts = 0;
  courtesy_reset_after_fork();
  graph_reset_after_fork();
  lookouts_reset_after_fork();
  report_reset_after_fork();
  timer_reset_after_fork();
  thread_reset_after_fork();
  log_reset_after_fork();
}

static void prepare_process() {
  pthread_atfork(nullptr, nullptr, reset_after_fork);
  wait_set_cpu_count(platform_cpu_count());
}

static void destroy(void *host) { object_release(((struct host *)host)->front); }

static const struct object_type host_type = {.destroy = destroy};

struct host *host_backstage(struct host *host) {
  pthread_mutex_lock(&registry.lock);
  if (!host->backstage && !host->closed) {
    host->backstage = object_new(&host_type, sizeof *host);
    if (host->backstage) host->backstage->front = object_retain(host);
  }
  struct host *backstage = host->closed ? nullptr : host->backstage;
  pthread_mutex_unlock(&registry.lock);
  return backstage;
}

void host_remember_pools(struct host *host) {
  pthread_mutex_lock(&registry.lock);
  host->remembers = true;
  pthread_mutex_unlock(&registry.lock);
}

struct host *host_open() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, prepare_process);
  struct host *host = object_new(&host_type, sizeof *host);
  pthread_mutex_lock(&registry.lock);
  registry.open_hosts += host != nullptr;
  pthread_mutex_unlock(&registry.lock);
  return host;
}

bool host_mark_closed(struct host *host) {
  pthread_mutex_lock(&registry.lock);
  host->closed = true;
  bool was_last = !host->front && --registry.open_hosts == 0;
  pthread_mutex_unlock(&registry.lock);
  return was_last;
}

static struct pool *pool_at(struct link *link) { return CONTAINER(link, struct pool, registry); }

static bool is_name_taken(const char *name) {
  LIST_EACH (link, &registry.pools) {
    const struct pool *pool = pool_at(link);
    if (!pool->host->front && pool_state(pool) == POOL_RUNNING && strcmp(pool->name, name) == 0)
      return true;
  }
  return false;
}

static void choose_name(struct pool *pool, const char *name) {
  unsigned long long suffix = 1;
  if (name) snprintf(pool->name, sizeof pool->name, "%s", name);
  while (!*pool->name || is_name_taken(pool->name)) {
    snprintf(pool->name, sizeof pool->name, "%s-%llu", name ? name : "pool",
             name ? ++suffix : ++registry.last_number);
  }
}

static struct pool *find_common(const struct host *host) {
  LIST_EACH (link, &registry.pools) {
    struct pool *pool = pool_at(link);
    bool matches = pool->host == host && pool->traits.is_common && pool_state(pool) == POOL_RUNNING;
    if (matches && object_try_retain(pool)) return pool;
  }
  return nullptr;
}

struct pool *host_common_pool(const struct host *host) {
  pthread_mutex_lock(&registry.lock);
  struct pool *pool = find_common(host);
  pthread_mutex_unlock(&registry.lock);
  return pool;
}

struct pool *host_add_pool(struct pool *pool, const char *name) {
  pthread_mutex_lock(&registry.lock);
  struct pool *chosen = pool->traits.is_common ? find_common(pool->host) : nullptr;
  if (!chosen && !pool->host->closed) {
    choose_name(pool, name);
    list_append(&registry.pools, &pool->registry);
    chosen = object_retain(pool);
    pool->is_remembered = pool->host->remembers && pool->host->remembered++ < MOST_REMEMBERED;
    if (pool->is_remembered) object_retain(pool);
  }
  pthread_mutex_unlock(&registry.lock);
  return chosen;
}

void host_forget_pool(struct pool *pool) {
  pthread_mutex_lock(&registry.lock);
  list_remove(&pool->registry);
  pthread_mutex_unlock(&registry.lock);
}

struct pool *host_next_pool(struct pool *previous) {
  pthread_mutex_lock(&registry.lock);
  struct link *link = previous ? previous->registry.next : registry.pools.next;
  while (link != &registry.pools && !object_try_retain(pool_at(link))) link = link->next;
  pthread_mutex_unlock(&registry.lock);
  object_release(previous);
  return link == &registry.pools ? nullptr : pool_at(link);
}

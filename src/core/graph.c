#include "core/graph.h"

#include "core/memory.h"

/* An aligned member pads its struct, which keeps other variables off the line. */
static struct {
  alignas(CACHE_LINE) struct latch latch;
  atomic_bool has_reader;
} graph;

/* The last of the futures whose dependents have yet to hear, or null. Nested announcements add to
 * that chain and return, so a graph of any depth settles without recursion. */
static thread_local struct object *last_to_announce;

void graph_lock() {
  latch_close(&graph.latch);
  atomic_store(&graph.has_reader, true);
}

void graph_unlock() {
  atomic_store_explicit(&graph.has_reader, false, memory_order_release);
  latch_open(&graph.latch);
}

void graph_reset_after_fork() {
  graph.latch = (struct latch){};
  atomic_store(&graph.has_reader, false);
}

static bool is_attached(const struct future *future) {
  return atomic_load(&future->state) & FUTURE_ATTACHED;
}

size_t graph_edge_count(const struct future *future) {
  return is_attached(future) ? future->edge_count : 0;
}

/* Returns whether the sources are now the caller's to release. A reader raises its flag and then
 * looks at ATTACHED, and this does the reverse, so at least one of the two sees the other. */
static bool take_edges(struct future *future) {
  if (!(atomic_fetch_and(&future->state, ~FUTURE_ATTACHED) & FUTURE_ATTACHED)) return false;
  if (atomic_load(&graph.has_reader)) {
    graph_lock();
    graph_unlock();
  }
  return true;
}

/* Under the future's latch. Returns false if it has settled: its lists are then its announcer's. */
static bool watch(struct future *future) {
  return (atomic_fetch_or(&future->state, FUTURE_WATCHED) & FUTURE_STATUS_MASK) <= FUTURE_CLAIMED;
}

/* Returns false if the source has settled. Whoever detaches the dependent meanwhile takes the
 * source's latch too, and so either finds the edge or is seen here. */
static bool link_edge(struct edge *edge) {
  struct future *source = edge->source;
  if (future_is_settled(source)) return false;
  latch_close(&source->latch);
  bool is_open = watch(source);
  if (is_open && is_attached(edge->dependent)) {
    object_retain(edge->dependent);
    list_append(&source->dependents, &edge->link);
  }
  latch_open(&source->latch);
  return is_open;
}

static void unlink_edge(struct edge *edge) {
  struct future *source = edge->source;
  if (future_is_settled(source)) return;
  latch_close(&source->latch);
  bool was_linked = !future_is_settled(source) && !list_is_empty(&edge->link);
  if (was_linked) list_remove(&edge->link);
  latch_open(&source->latch);
  if (was_linked) object_release(edge->dependent); /* never the last: the caller has one */
}

void graph_detach(struct future *future) {
  if (!is_attached(future) || !take_edges(future)) return;
  for (struct edge *edge = future->edges; edge < future->edges + future->edge_count; edge++) {
    unlink_edge(edge);
    object_release(edge->source);
  }
}

static void tell(struct future *source, const struct edge *edge) {
  struct future *dependent = edge->dependent;
  if (future_type(dependent)->has_one_edge && take_edges(dependent)) object_release(source);
  future_type(dependent)->source_settled(dependent, source, edge);
}

void graph_attach(struct future *future, struct edge *edges, size_t count) {
  future->edges = edges;
  future->edge_count = count;
  for (struct edge *edge = edges; edge < edges + count; edge++) {
    object_retain(edge->source);
    edge->dependent = future;
    list_init(&edge->link);
  }
  if ((atomic_fetch_or(&future->state, FUTURE_ATTACHED) & FUTURE_STATUS_MASK) >= FUTURE_CLAIMED) {
    graph_detach(future);
    return;
  }
  for (struct edge *edge = edges; edge < edges + count && is_attached(future); edge++) {
    if (!link_edge(edge)) tell(edge->source, edge);
  }
}

static void tell_dependents(struct future *source) {
  for (struct link *link; (link = list_pop(&source->dependents));) {
    const struct edge *edge = CONTAINER(link, struct edge, link);
    struct future *dependent = edge->dependent;
    tell(source, edge);
    object_release(dependent);
  }
}

/* The latch waits out whoever saw the future unsettled. Nobody touches its dependents after that.
 */
void graph_announce(struct future *future) {
  struct wakes wakes;
  wakes_postpone(&wakes);
  latch_close(&future->latch);
  sleepers_wake_all(&future->sleepers);
  latch_open(&future->latch);
  wakes_deliver();
  if (list_is_empty(&future->dependents)) return;
  struct object *earlier = last_to_announce;
  last_to_announce = &future->object;
  future->object.next = nullptr;
  if (earlier) {
    earlier->next = object_retain(future);
    return;
  }
  tell_dependents(future);
  for (struct object *object = future->object.next, *next; object; object = next) {
    tell_dependents((struct future *)object);
    next = object->next;
    if (!next) last_to_announce = nullptr; /* releasing it may settle another */
    object_release(object);
  }
  last_to_announce = nullptr;
}

bool graph_enlist(struct future *future, struct sleeper *sleeper) {
  latch_close(&future->latch);
  bool is_open = watch(future);
  if (is_open) sleeper_enlist(sleeper, &future->sleepers);
  latch_open(&future->latch);
  return is_open;
}

void graph_delist(struct future *future, struct sleeper *sleeper) {
  latch_close(&future->latch);
  list_remove(&sleeper->link);
  latch_open(&future->latch);
}

#include "binding/broadcast.h"

#include "binding/rejection.h"
#include "binding/submit.h"
#include "core/gather.h"
#include "transfer/tracker.h"
#include "transfer/transfer.h"

struct round {
  struct task *model; /* which the first worker gets itself */
  struct spares *spares;
  struct gather *gather;
  size_t made; /* of the gather's sources, each with a reference */
};

static bool add_source(struct round *round) {
  struct task *model = round->model;
  struct task *task =
      round->made == 0 ? object_retain_own(model) : task_new_like(model, round->spares);
  if (!task) return false;
  round->gather->edges[round->made++].source = &task->future;
  return task == model || message_copy(&task->payload, &model->payload);
}

/* Before the tasks are mailed, while their memory is in this thread's cache alone. */
static const struct edge *prepare(void *context, size_t count) {
  struct round *round = context;
  const struct future *model = &round->model->future;
  struct gather *gather = gather_new(GATHER_ALL, count, &transfer_gather_codec, round->spares);
  round->gather = gather;
  while (gather && round->made < count) {
    if (!add_source(round)) return nullptr;
  }
  if (!gather) return nullptr;
  gather->future.origin = model->origin;
  gather->future.pool = object_retain(model->pool);
  gather->future.context = object_retain(model->context);
  gather->owns_sources = true;
  for (size_t i = 0; i < count; i++) task_begin_waiting(task_of(gather->edges[i].source));
  gather_start(gather);
  return gather->edges;
}

int broadcast(lua_State *L) {
  struct target target = check_submitting_target(L);
  struct codec *codec = &target.interpreter->codec;
  int last = lua_gettop(L);
  check_has_task(L, 2, last);
  struct handle *handle = tracker_new_handle(L, codec);
  struct round round = {make_task(L, &target, 2, last), &codec->spare_blocks, nullptr, 0};
  enum admission admission =
      pool_broadcast(target.pool, target.interpreter->worker, prepare, &round);
  for (size_t i = 0; i < round.made; i++) object_release(round.gather->edges[i].source);
  if (admission == REFUSED_SHUTDOWN)
    apply_policy(L, handle_adopt_future(handle, round.model), POLICY_ABORT, admission);
  object_release(round.model);
  if (admission != ADMITTED) object_release(round.gather);
  handle_adopt(L, handle, admission == ADMITTED ? round.gather : nullptr);
  return 1;
}

--- All pools' statistics in Prometheus's text format.
local core = require("luapool.core")
local text = require("luapool.text")

local metrics = {}

local ESCAPES = { ["\\"] = "\\\\", ['"'] = '\\"', ["\n"] = "\\n" }

---@alias luapool.Emit fun(value: number, labels?: string, suffix?: string)

---@param name string
---@param value string|integer
---@return string
local function label(name, value)
  return (',%s="%s"'):format(name, (text.to_utf8(tostring(value)):gsub('[\\"\n]', ESCAPES)))
end

local QUANTILES = {
  { label("quantile", "0.5"), "p50" },
  { label("quantile", "0.95"), "p95" },
  { label("quantile", "0.99"), "p99" },
  { label("quantile", "1"), "max" },
}

local OUTCOMES = {
  { label("outcome", "done"), "done" },
  { label("outcome", "failed"), "failed" },
  { label("outcome", "cancelled"), "cancelled" },
}

---@param key string
---@return fun(stats: luapool.Stats, emit: luapool.Emit)
local function field(key)
  return function(stats, emit)
    emit(stats[key] --[[@as number]])
  end
end

---@param key string
---@return fun(stats: luapool.Stats, emit: luapool.Emit)
local function summary(key)
  return function(stats, emit)
    local times = stats[key] --[[@as luapool.Times]]
    for _, quantile in ipairs(QUANTILES) do
      emit(times[quantile[2]] --[[@as number]], quantile[1])
    end
    emit(times.mean * times.count, "", "_sum")
    emit(times.count, "", "_count")
  end
end

---@param key string
---@return fun(stats: luapool.Stats, emit: luapool.Emit)
local function per_worker(key)
  return function(stats, emit)
    for _, worker in ipairs(stats.workers) do
      local task = key == "elapsed" and worker.task and label("task", worker.task) or ""
      local value = worker[key] --[[@as number?]]
      if value then
        emit(value, label("thread", worker.name) .. label("index", worker.index) .. task)
      end
    end
  end
end

---@param stats luapool.Stats
---@param emit luapool.Emit
local function state(stats, emit)
  emit(1, label("state", stats.state))
end

---@param stats luapool.Stats
---@param emit luapool.Emit
local function outcomes(stats, emit)
  for _, outcome in ipairs(OUTCOMES) do
    emit(stats[outcome[2]] --[[@as number]], outcome[1])
  end
end

---@type any[][] a name, a type, a description, and what emits the samples
local FAMILIES = {
  { "state", "gauge", "1 for the state that the pool is in.", state },
  { "threads", "gauge", "Workers.", field("threads") },
  { "threads_active", "gauge", "Workers that have a task.", field("active") },
  { "threads_core", "gauge", "Workers that are kept when idle.", field("core") },
  { "threads_max", "gauge", "Most workers allowed.", field("max") },
  { "threads_largest", "gauge", "Most workers so far.", field("largest") },
  { "queue_length", "gauge", "Tasks that wait for a worker.", field("queued") },
  { "queue_capacity", "gauge", "Most tasks that may wait.", field("capacity") },
  { "tasks_scheduled", "gauge", "Tasks that are not yet due.", field("scheduled") },
  { "tasks_submitted_total", "counter", "Tasks accepted.", field("submitted") },
  { "tasks_completed_total", "counter", "Accepted tasks that have ended.", outcomes },
  { "tasks_rejected_total", "counter", "Calls of the rejection policy.", field("rejected") },
  { "steals_total", "counter", "Forks run by another worker.", field("steals") },
  { "task_wait_seconds", "summary", "Time from submit to start.", summary("wait") },
  { "task_run_seconds", "summary", "Time from start to end.", summary("run") },
  { "worker_heap_bytes", "gauge", "Size of a worker's Lua heap.", per_worker("heap") },
  { "worker_task_elapsed_seconds", "gauge", "Age of the running task.", per_worker("elapsed") },
}

---Of pools with the same name, all but the newest have been shut down, and are left out.
---@param pools luapool.Pool[]
---@return { labels: string, stats: luapool.Stats }[]
local function snapshots(pools)
  local list, place = {}, {}
  for _, pool in ipairs(pools) do
    local stats = pool:stats()
    local labels = "{" .. label("pool", stats.name):sub(2)
    place[labels] = place[labels] or #list + 1
    list[place[labels]] = { labels = labels, stats = stats }
  end
  return list
end

---@param name string
---@param kind string
---@param help string
---@return string
local function heading(name, kind, help)
  return ("# HELP luapool_%s %s\n# TYPE luapool_%s %s\n"):format(name, help, name, kind)
end

local CLOCK = heading(
  "clock_seconds",
  "gauge",
  "The machine's monotonic clock when this was taken."
) .. "luapool_clock_seconds %.3f\n"

local HEADINGS = {}
for i, family in ipairs(FAMILIES) do
  HEADINGS[i] = heading(table.unpack(family))
end

---@param pools luapool.Pool[]
---@return string
function metrics.of(pools)
  local all = snapshots(pools)
  local lines, name, pool_labels = { CLOCK:format(core.now()) }, "", ""
  local function emit(value, labels, suffix)
    suffix, labels, value = suffix or "", labels or "", value == math.huge and "+Inf" or value
    lines[#lines + 1] = "luapool_"
      .. name
      .. suffix
      .. pool_labels
      .. labels
      .. "} "
      .. value
      .. "\n"
  end
  for i, family in ipairs(FAMILIES) do
    name, lines[#lines + 1] = family[1], HEADINGS[i]
    for _, pool in ipairs(all) do
      pool_labels = pool.labels
      family[4](pool.stats, emit)
    end
  end
  return table.concat(lines)
end

---@return string
function metrics.text()
  return metrics.of(core.pools())
end

return metrics

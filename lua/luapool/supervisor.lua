--- The background job behind a pool's `alerts` and `autosize`.
local core = require("luapool.core")
local luapool = require("luapool")
local options = require("luapool.options")
local sizing = require("luapool.sizing")

local supervisor = {}

local TICK_SECONDS = 0.1
local TICKS_PER_RESIZE = 3
-- `stuck` fires once for each task, and the tick limits its rate.
local QUIET_SECONDS = { queue = 10, rejected = 10, wait = 10, stuck = 0 }
local FASTEST_GROWTH = 4
local IDLE_SECONDS_BEFORE_SHRINKING = 10

---@class luapool.Alert
---@field kind "queue"|"rejected"|"wait"|"stuck"
---@field pool string
---@field message string
---@field value number what was measured
---@field threshold number
---@field task string? of a stuck task, like `thread`
---@field thread string?

---@class luapool.Supervision
---@field pool luapool.Pool
---@field quiet_until table<string, number>
---@field rejected integer as of the last alert, like `long_waits`
---@field long_waits integer
---@field wait_threshold number?
---@field stuck table<integer, number> by worker: when the task that was reported started
---@field sized_at luapool.Observation?
---@field busy_at number

---Returns the measured value, the message and any further fields, if there is cause for alarm.
---@alias luapool.Alarm fun(self: table, now: table, threshold: number): number?, string?, table?

---@type luapool.Alarm
local function queue_alarm(_, now, threshold)
  local queued = math.max(now.queued, now.longest_queue)
  local value = threshold <= 1 and queued / math.max(1, now.capacity) or queued
  if value >= threshold then
    return value, ("its queue has held %d of %s tasks"):format(queued, now.capacity)
  end
end

---@type luapool.Alarm
local function rejected_alarm(self, now, threshold)
  local count = now.rejected - self.rejected
  if count >= threshold then
    self.rejected = now.rejected
    return count, ("it has rejected %d task%s"):format(count, count == 1 and "" or "s")
  end
end

---@type luapool.Alarm
local function wait_alarm(self, now, threshold)
  local count = now.long_waits - self.long_waits
  self.long_waits = now.long_waits
  if now.longest_wait >= threshold then
    return now.longest_wait, ("a task has waited %.3g s to start"):format(now.longest_wait)
  elseif count > 0 then
    return threshold, ("%d of its tasks waited more than %g s to start"):format(count, threshold)
  end
end

---@type luapool.Alarm
local function stuck_alarm(self, now, threshold)
  for _, worker in ipairs(now.workers) do
    local started = now.time - (worker.elapsed or 0)
    local is_new = started - (self.stuck[worker.index] or -math.huge) > threshold / 2 + 0.01
    if worker.task and worker.elapsed >= threshold and is_new then
      self.stuck[worker.index] = started
      local message = ("task %s has run for %.3g s on %s"):format(
        worker.task,
        worker.elapsed,
        worker.name
      )
      return worker.elapsed, message, { task = worker.task, thread = worker.name }
    end
  end
end

local alarms =
  { queue = queue_alarm, rejected = rejected_alarm, wait = wait_alarm, stuck = stuck_alarm }

---@param self luapool.Supervision
---@param now luapool.Observation
---@param settings luapool.Settings
local function raise_alerts(self, now, settings)
  for i, kind in ipairs(options.ALERT_KINDS) do
    local threshold, value, message, alert = settings.alerts[i], nil, nil, nil
    if threshold > 0 and now.time >= (self.quiet_until[kind] or 0) then
      value, message, alert = alarms[kind](self, now, threshold)
    end
    if value then
      alert = alert or {}
      alert.kind, alert.pool, alert.value, alert.threshold =
        kind, core.pool_name(self.pool), value, threshold
      alert.message = ("pool %s: %s"):format(alert.pool, message)
      self.quiet_until[kind] = now.time + QUIET_SECONDS[kind]
      if settings.has_on_alert then
        core.post_alert(self.pool, alert)
      else
        luapool.log.warn("%s alert: %s", kind, alert.message)
      end
    end
  end
end

---More workers only help while tasks wait for one, and a small change is not worth making.
---@param self luapool.Supervision
---@param now luapool.Observation
---@param before luapool.Observation
---@return integer
local function wanted_size(self, now, before)
  local advice = sizing.advice_between(now, before)
  if not advice then
    return now.time - self.busy_at > IDLE_SECONDS_BEFORE_SHRINKING and 0 or now.core
  end
  self.busy_at = now.time
  local has_demand = now.queued > 0 or now.has_blocked_submitters or now.rejected > before.rejected
  if advice.threads > now.core and has_demand then
    return math.min(advice.threads, FASTEST_GROWTH * now.core)
  end
  return advice.threads < 0.8 * now.core and advice.threads or now.core
end

---@param self luapool.Supervision
---@param now luapool.Observation
---@param least integer
---@param most integer
local function resize(self, now, least, most)
  local size = self.sized_at and wanted_size(self, now, self.sized_at) or now.core
  size = math.max(least, math.min(most, size))
  self.sized_at = now
  if size ~= now.core or size ~= now.max then
    luapool.log.debug(
      "pool %s: autosize goes from %d to %d threads",
      core.pool_name(self.pool),
      now.core,
      size
    )
    -- The program may have changed `autosize` since it was read.
    core.configure(
      self.pool,
      { core = size, max = size, autosize = { least, most }, is_automatic = true }
    )
  end
end

---@param self luapool.Supervision
---@param may_resize boolean
local function tick(self, may_resize)
  local settings = core.settings(self.pool)
  local least, most = table.unpack(settings.autosize)
  local resizes, wait_threshold = may_resize and most > 0, settings.alerts[3]
  local now = core.observe(self.pool, wait_threshold, resizes)
  now.time, now.longest_queue = core.now(), core.longest_queue(self.pool)
  self.rejected = settings.alerts[2] > 0 and self.rejected or now.rejected
  if self.wait_threshold and self.wait_threshold ~= wait_threshold then
    self.long_waits = now.long_waits
  end
  self.wait_threshold = wait_threshold
  raise_alerts(self, now, settings)
  if resizes then
    resize(self, now, least, most)
  end
end

---@param handover luapool.Channel has the pool
---@param past luapool.Observation from when supervision was asked for
function supervisor.run(handover, past)
  local pool = handover:receive()
  core.loosen(pool)
  local self = {
    pool = pool,
    quiet_until = {},
    rejected = past.rejected,
    long_waits = past.long_waits,
    stuck = {},
    busy_at = core.now(),
  }
  local ticks = 0
  repeat
    tick(self, ticks % TICKS_PER_RESIZE == 0)
    ticks = ticks + 1
  until pool:await_termination(TICK_SECONDS)
  tick(self, false) -- what happened just before the end
end

return supervisor

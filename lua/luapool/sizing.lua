--- How many workers a load needs.
local check = require("luapool.check")
local core = require("luapool.core")

local sizing = {}

-- Time that a hypervisor or an interrupt takes looks like waiting, so a little counts as none.
local NOISE = 0.12

-- The formula fills the CPUs only if threads wake evenly. They wake in bunches, queue for a CPU,
-- and then all sleep at once, so advice allows for longer waits than were measured.
local WAIT_MARGIN = 2

local rules = {
  cpus = check.positive,
  utilization = check.rule("a number above 0, at most 1", function(value)
    return math.type(value) and value > 0 and value <= 1
  end),
  wait = check.seconds,
  compute = check.positive,
}

---@alias luapool.Workload { wait: number, compute: number, cpus: number?, utilization: number? }

---cpus × utilization × (1 + wait / compute), rounded up.
---@param load luapool.Workload
---@return integer
function sizing.size_for(load)
  local given = check.options("size_for", load, rules)
  check.value("size_for", "wait", given.wait, rules.wait)
  check.value("size_for", "compute", given.compute, rules.compute)
  local threads = (given.cpus or core.cpus())
    * (given.utilization or 1)
    * (1 + given.wait / given.compute)
  -- 0.095 / 0.005 is a hair above 19 in floating point.
  local rounded = math.tointeger(math.ceil(threads * (1 - 1e-12)))
  return rounded or check.raise("size_for: these figures give no finite number of threads")
end

---@class luapool.Advice
---@field threads integer
---@field wait number seconds per task spent waiting for anything but a CPU
---@field compute number seconds of CPU per task
---@field reason string

---@param now luapool.Observation
---@param before? luapool.Observation
---@return luapool.Advice? advice nil if nothing ran in between
function sizing.advice_between(now, before)
  before = before or { busy = 0, computing = 0, starved = 0, runs = 0 }
  local busy, runs = now.busy - before.busy, math.max(1, now.runs - before.runs)
  if busy <= 0 then
    return nil
  end
  local computing = math.max(busy * 1e-6, math.min(busy, now.computing - before.computing))
  local starved = math.max(0, math.min(busy - computing, now.starved - before.starved))
  local waiting = busy - computing - starved
  waiting = waiting > NOISE * busy and waiting or 0
  local cpus = core.cpus()
  local threads =
    sizing.size_for({ cpus = cpus, wait = WAIT_MARGIN * waiting, compute = computing })
  local reason = ("a task computes for %.3g ms and waits for %.3g ms, on %d CPU%s"):format(
    1000 * computing / runs,
    1000 * waiting / runs,
    cpus,
    cpus == 1 and "" or "s"
  )
  if starved > 2 * NOISE * busy then
    reason = reason .. "; workers are short of CPU, which more threads would not help"
  end
  return {
    threads = math.min(threads, core.max_threads),
    wait = waiting / runs,
    compute = computing / runs,
    reason = reason,
  }
end

---@param pool luapool.Pool
---@return luapool.Advice
function sizing.advise(pool)
  check.receiver("advise", pool, "pool")
  local observed = core.observe(pool, math.huge, true)
  return sizing.advice_between(observed)
    or {
      threads = math.max(1, observed.core),
      wait = 0,
      compute = 0,
      reason = "no task has run yet",
    }
end

return sizing

--- Making pools, and the methods of pools that are written in Lua.
local check = require("luapool.check")
local core = require("luapool.core")
local options = require("luapool.options")

local pools = {}

---@class luapool.Pool
local Pool = core.methods.pool

---A pool that sizes itself starts within its range.
---@param checked table<string, any>
---@param size integer
local function fit_autosize(checked, size)
  if checked.autosize then
    local least, most = table.unpack(checked.autosize)
    checked.core = math.max(least, math.min(most, checked.core or checked.max or size))
    checked.max = checked.core
  end
end

---The pool goes by a channel, since a task keeps its arguments, and with them the pool, alive.
---@param pool luapool.Pool
---@param checked table<string, any>
local function supervise(pool, checked)
  if (checked.alerts or checked.autosize) and core.claim_supervision(pool) then
    local handover = core.channel(1)
    local past = core.observe(pool, checked.alerts and checked.alerts[3] or 0)
    core.longest_queue(pool)
    handover:send(pool)
    require("luapool.backstage").start("supervisor", "luapool.supervisor.run", handover, past)
  end
end

---@param checked table<string, any>
---@return luapool.Pool
function pools.create(checked)
  fit_autosize(options.for_core(checked), checked.autosize and core.cpus())
  local pool = core.new_pool(checked)
  supervise(pool, checked)
  return pool
end

---A pool that follows Java's ThreadPoolExecutor.
---@param given? luapool.Options
---@return luapool.Pool
function pools.new(given)
  return pools.create(check.options("new", given, options.rules))
end

---@param name any
local function refuse_if_fixed(name)
  if options.rules[name] then
    check.raise("configure: %s cannot be changed once the pool is made", name)
  end
end

---Changes the pool while it runs: all of the options, or none.
---@param given luapool.Configuration
function Pool:configure(given)
  check.receiver("configure", self, "pool")
  local checked = check.given_options("configure", given, options.live_rules, refuse_if_fixed)
  options.for_core(checked)
  fit_autosize(checked, checked.autosize and core.settings(self).core)
  core.configure(self, checked)
  supervise(self, checked)
end

---@param call string
---@param size any
---@param given any
---@param sized_option string
---@return table<string, any>
local function read_preset(call, size, given, sized_option)
  if type(size) == "table" and (given == nil or rawequal(size, package.loaded.luapool)) then
    size, given = nil, size
  end
  local checked = check.options(call, given, options.rules)
  if size ~= nil then
    check.value(call, "the number of workers", size, check.integer(1, core.max_threads))
    if checked[sized_option] and checked[sized_option] ~= size then
      check.raise(
        "%s: got both %d workers and %s = %s",
        call,
        size,
        sized_option,
        checked[sized_option]
      )
    end
    checked[sized_option] = size
  end
  checked.on_reject = checked.on_reject or "block"
  return checked
end

---@alias luapool.Preset fun(n?: integer|luapool.Options, options?: luapool.Options): luapool.Pool

---@param call string
---@param name? string
---@return luapool.Preset
local function fixed_preset(call, name)
  return function(size, given)
    local checked = read_preset(call, size, given, "core")
    checked.name = checked.name or name
    return pools.create(checked)
  end
end

---A pool of a fixed size, one worker per CPU by default, whose submitters wait when it is full.
pools.fixed = fixed_preset("fixed")
pools.scheduled = fixed_preset("scheduled", "scheduled")
pools.forkjoin = fixed_preset("forkjoin", "forkjoin")

---One worker, which runs tasks in order.
---@type luapool.Preset
function pools.single(size, given)
  local checked = read_preset("single", size, given, "max")
  if (checked.max or 1) ~= 1 or (checked.core or 1) > 1 then
    check.raise("single: it has one worker; use luapool.fixed for more")
  end
  checked.max = 1
  return pools.create(checked)
end

---Starts a worker whenever none is idle, and retires idle ones.
---@type luapool.Preset
function pools.cached(size, given)
  local checked = read_preset("cached", size, given, "max")
  checked.core = checked.core or 0
  checked.max = checked.max or math.max(256, checked.core)
  checked.queue = checked.queue or 0
  return pools.create(checked)
end

---The live pool of that name; a running one before one that is ending.
---@param name string
---@return luapool.Pool?
function pools.find(name)
  check.value("pool", "the name", name, check.string)
  local found
  for _, pool in ipairs(core.pools()) do
    if core.pool_name(pool) == name then
      found = pool
    end
  end
  return found
end

return pools

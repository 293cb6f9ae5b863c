--- Java's thread pool for Lua 5.4. docs/reference.md describes every name.
local core = require("luapool.core")
core.locate_library(debug.getinfo(1, "S").source)

local events = require("luapool.events")
local pools = require("luapool.pool")
require("luapool.view")

---Defers loading a module until one of its functions is called, which keeps start-up short.
---@param module string
---@param name string
---@return function
local function on_demand(module, name)
  return function(...)
    return require(module)[name](...)
  end
end

for _, methods in ipairs({ core.methods.pool, core.methods.view }) do
  methods.map = on_demand("luapool.map", "map")
  methods.imap = on_demand("luapool.map", "imap")
end

core.methods.pool.advise = on_demand("luapool.sizing", "advise")

---@class luapool
local luapool = {
  version = "0.1.0",

  new = pools.new,
  fixed = pools.fixed,
  single = pools.single,
  cached = pools.cached,
  scheduled = pools.scheduled,
  forkjoin = pools.forkjoin,
  common = core.common,
  fork = core.fork,
  pools = core.pools,
  pool = pools.find,
  reject = require("luapool.reject"),

  ---@type fun(path: string, options?: { watch: boolean? }): luapool.PoolsByName, luapool.Job?
  load = on_demand("luapool.configuration", "load"),
  ---@type fun(): string
  metrics = on_demand("luapool.metrics", "text"),
  ---@type fun(options: { file: string, interval: number? }): luapool.Job
  monitor = on_demand("luapool.monitor", "start"),
  ---@type fun(path: string): luapool.Job
  trace = on_demand("luapool.trace", "start"),
  ---@type fun(load: luapool.Workload): integer
  size_for = on_demand("luapool.sizing", "size_for"),

  promise = core.promise,
  is_error = core.is_error,
  all = core.all,
  any = core.any,
  race = core.race,
  as_completed = events.as_completed,
  dispatch = events.dispatch,
  pollable = events.pollable,

  channel = core.channel,
  select = core.select,
  counter = core.counter,
  store = core.store,
  array = core.array,
  share = core.share,

  worker = core.worker,
  context = core.context,
  thread_name = core.thread_name,
  sleep = core.sleep,
  now = core.now,
  cpus = core.cpus,
  log = require("luapool.log"),
}

return luapool

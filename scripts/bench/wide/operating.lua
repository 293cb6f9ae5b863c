--- Calls that look at a pool or change it.
local luapool = require("luapool")
local measure = require("scripts.bench.measure")

local rows = ... ---@type luapool.bench.Rows

local pool, compare_call = rows.pool, rows.compare_call
local FEW = 20

---A call that takes or gives a table, beside a copy of that.
---@param title string
---@param call fun(options: table?): table?
---@param options? table
local function compare_to_copy(title, call, options)
  local copied = options or call()
  compare_call(title, function()
    call(options)
  end, function()
    return rows.copy(copied)
  end, FEW)
end

local function method(name)
  return function(options)
    return pool[name](pool, options)
  end
end

compare_to_copy("with", method("with"), { name = "named", priority = 1 })
compare_to_copy("configure", method("configure"), { queue = 1024 })
compare_to_copy("stats", method("stats"))
compare_to_copy("pools", luapool.pools)
compare_to_copy("size_for", luapool.size_for, { cpus = 2, wait = 9, compute = 1 })

local function read(path)
  local file <close> = assert(io.open(path))
  return file:read("a")
end

compare_call("cpus", luapool.cpus, function()
  return read("/proc/self/cgroup")
end, FEW)
compare_call("advise", function()
  pool:advise()
end, function()
  return read("/proc/self/schedstat"), read("/proc/self/schedstat"), pool:stats()
end, FEW)
compare_call("state, wait_idle and prestart", function()
  return pool:state(), pool:wait_idle(), pool:prestart()
end)
compare_call("now, worker, context, thread_name", function()
  return luapool.now(), luapool.worker(), luapool.context(), luapool.thread_name()
end)

local lines = {}
for line in luapool.metrics():gmatch("[^\n]+") do
  lines[#lines + 1] = line
end
compare_call("metrics", luapool.metrics, function()
  return table.concat(measure.list(#lines, function(i)
    return ("%s %s\n"):format(lines[i], i)
  end))
end, FEW)

local file <close> = assert(io.open("/dev/null", "w"))
luapool.log.configure({ file = "/dev/null" })
compare_call("log.info", function(i)
  luapool.log.info("item %d", i)
end, function(i)
  file:write(("%s INFO [main] item %d\n"):format(os.date("!%Y-%m-%dT%H:%M:%S"), i)):flush()
end)
luapool.log.configure({ file = false })

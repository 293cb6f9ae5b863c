--- luapool worker: runs the tasks of a Redis Stream.
local common = require("luapool.cli.common")
local luapool = require("luapool")

local worker = {}

local SIGNAL_POLL_SECONDS = 0.1

---@param command table
function worker.describe(command)
  command:summary("Run tasks from a Redis Stream.")
  command:description(
    "Runs the tasks that Redis pools add to a stream. SIGTERM or Ctrl-C lets its tasks "
      .. "finish; a second one ends it at once."
  )
  command
    :option(
      "--redis",
      "redis://[user:password@]host[:port][/db] or unix:///path; LUAPOOL_REDIS_URL by default."
    )
    :argname("URL")
  command:option("--stream", "The stream's key."):argname("NAME"):count(1)
  command
    :option("--modules", "The modules whose functions may run, with commas.")
    :argname("A,B")
    :count(1)
  command
    :option("-j --jobs", "Threads; one per CPU by default.")
    :argname("N")
    :convert(common.worker_count)
  command
    :option("--reclaim-after", "Take over tasks whose worker has been silent this long.", "30")
    :argname("SECONDS")
    :convert(common.seconds)
end

---@param modules table<string, true>
local function load_modules(modules)
  for name in pairs(modules) do
    local loaded, module = pcall(require, name)
    if not loaded or type(module) ~= "table" then
      error(
        ("cannot load module '%s': %s"):format(
          name,
          loaded and "it is no table" or tostring(module):match("[^\n]*")
        ),
        0
      )
    end
  end
end

---@param arguments table
---@return luapool.redis.WorkerOptions
local function read_options(arguments)
  local address, problem = require("luapool.redis.url").parse(arguments.redis)
  local modules = {}
  for name in arguments.modules:gmatch("[^,%s]+") do
    modules[name] = true
  end
  if not address or not next(modules) then
    common.complain(problem or "--modules names no module", common.USAGE)
  end
  return {
    address = address,
    stream = arguments.stream,
    modules = modules,
    threads = arguments.jobs or luapool.cpus(),
    reclaim_after = arguments.reclaim_after,
  }
end

---@param arguments table
---@return integer
function worker.main(arguments)
  local has_native, native = pcall(require, "luapool.redis.native")
  if not has_native then
    common.complain(
      "this luapool was built without hiredis and msgpack-c; install them and build again"
    )
  end
  local options, stop = read_options(arguments), luapool.promise()
  local modules = options.modules
  native.await_stop_signal(0)
  local pool = luapool.fixed(options.threads, {
    name = "worker",
    daemon = true,
    queue = math.huge, -- the loop bounds it
    init = function()
      load_modules(modules)
    end,
  })
  common.check_started(pool:submit(luapool.thread_name))
  pool:prestart()
  local loop = luapool.single({ name = "stream", daemon = true })
  local serving = loop:submit("luapool.redis.worker.serve", options, pool, stop)
  while not serving:wait(0) do
    if native.await_stop_signal(SIGNAL_POLL_SECONDS) then
      if not stop:resolve() then
        return common.INTERRUPTED
      end
      luapool.log.info("finishing the tasks in hand; signal again to stop at once")
    end
  end
  common.check_started(serving)
  return 0
end

return worker

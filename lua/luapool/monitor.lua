--- Keeps a file of metrics up to date, for node_exporter and `luapool top`.
local backstage = require("luapool.backstage")
local check = require("luapool.check")
local core = require("luapool.core")
local log = require("luapool.log")
local metrics = require("luapool.metrics")

local monitor = {}

local rules = { file = check.path, interval = check.positive }

---A reader sees the old file or the new one, never a part of either.
---@param path string
---@param contents string
---@return string? failure
local function replace_file(path, contents)
  local target, obstacle = core.resolve_file(path)
  if not target then
    return obstacle
  end
  local temporary = ("%s.%x.tmp"):format(target, math.floor(core.now() * 1e9))
  local _ <close> = setmetatable({}, {
    __close = function()
      os.remove(temporary)
    end,
  })
  local file, failure = io.open(temporary, "wb")
  if not file then
    return failure and failure:sub(#temporary + 3)
  end
  local _, write_failure = file:write(contents)
  local _, close_failure = file:close()
  return write_failure or close_failure or select(2, os.rename(temporary, target))
end

---Logs a failure once, not at every attempt.
---@param path string
---@param last_failure? string
---@param pools? luapool.Pool[]
---@return string? failure
function monitor.write(path, last_failure, pools)
  local failure = replace_file(path, metrics.of(pools or core.pools()))
  if failure and failure ~= last_failure then
    log.error("cannot write the monitor file %s: %s", path, failure)
  end
  return failure
end

---@param path string
---@param interval number
---@param failure string?
---@param closed luapool.Future
function monitor.run(path, interval, failure, closed)
  repeat
    local is_last = closed:wait(interval)
    failure = monitor.write(path, failure)
    collectgarbage() -- its handles would keep pools that the program has dropped
  until is_last
end

---@param options { file: string, interval: number? }
---@return luapool.Job
function monitor.start(options)
  local given = check.options("monitor", options, rules)
  check.value("monitor", "file", given.file, rules.file)
  local failure, closed = monitor.write(given.file), core.promise()
  local job = backstage.start(
    "monitor",
    "luapool.monitor.run",
    given.file,
    given.interval or 1,
    failure,
    closed
  )
  return job:ended_by(function()
    closed:resolve()
  end)
end

return monitor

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
  local temporary = ("%s.%x.tmp"):format(path, math.floor(core.now() * 1e9))
  local file, failure = io.open(temporary, "wb")
  if not file then
    return failure and failure:sub(#temporary + 3)
  end
  local _, write_failure = file:write(contents)
  local _, close_failure = file:close()
  failure = write_failure or close_failure or select(2, os.rename(temporary, path))
  if failure then
    os.remove(temporary)
  end
  return failure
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
---@param failure? string
function monitor.run(path, interval, failure)
  while true do
    core.sleep(interval)
    failure = monitor.write(path, failure)
    collectgarbage() -- its handles would keep pools that the program has dropped
  end
end

---@param options { file: string, interval: number? }
---@return luapool.Job
function monitor.start(options)
  local given = check.options("monitor", options, rules)
  check.value("monitor", "file", given.file, rules.file)
  local failure = monitor.write(given.file)
  return backstage.start("monitor", "luapool.monitor.run", given.file, given.interval or 1, failure)
end

return monitor

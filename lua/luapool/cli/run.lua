--- luapool run: a script, with its pools configured, watched and accounted for.
local common = require("luapool.cli.common")
local core = require("luapool.core")
local luapool = require("luapool")

local run = {}

local TAKES_VALUE = { ["--pools"] = true, ["--trace"] = true, ["--monitor"] = true }

---@param command table
function run.describe(command)
  command:summary("Run a script; exit 1 if a failure went unobserved.")
  command:description(
    "Runs a script. The exit status is 1 if it raises, or if a task failed and nobody "
      .. "looked. Options go before the script; what follows it is the script's."
  )
  command:argument("script", "The Lua file to run.")
  command:argument("arguments", "Passed to the script."):args("*")
  command
    :option("--pools", "Make the pools that this data file describes, and follow its edits.")
    :argname("FILE")
  command:option("--trace", "Record every task as Chrome trace JSON."):argname("FILE")
  command:option("--monitor", "Keep Prometheus metrics in this file."):argname("FILE")
  command:flag("--stats", "Print each pool's statistics at the end.")
end

---Marks the end of the command's own options, so that the script's are left alone.
---@param words string[]
---@return string[]
function run.shield_script_arguments(words)
  local shielded, at = table.move(words, 1, #words, 1, {}), 2
  while words[at] and words[at] ~= "--" do
    if not words[at]:find("^%-") then
      table.insert(shielded, at, "--")
      break
    end
    at = at + (TAKES_VALUE[words[at]] and 2 or 1)
  end
  return shielded
end

---@param stats luapool.Stats
local function print_stats(stats)
  local times = {}
  for _, kind in ipairs({ "wait", "run" }) do
    local shown = { stats[kind].p50, stats[kind].p99, stats[kind].max }
    for i, seconds in ipairs(shown) do
      shown[i] = common.duration(seconds)
    end
    times[#times + 1] = ("%s p50 %s, p99 %s, max %s"):format(kind, table.unpack(shown))
  end
  local format =
    "pool %s: %d submitted, %d done, %d failed, %d cancelled, %d rejected, largest %d; %s"
  common.say(
    format:format(
      stats.name,
      stats.submitted,
      stats.done,
      stats.failed,
      stats.cancelled,
      stats.rejected,
      stats.largest,
      table.concat(times, "; ")
    )
  )
end

---The script's own frames, without those of this command beneath them.
---@param err any
---@return any
local function with_traceback(err)
  if core.is_error(err) then
    return tostring(err)
  end
  local traceback = debug.traceback(core.error_message(err), 2)
  return (traceback:gsub("\n\t%[C%]: in function 'xpcall'\n\t[^\n]*cli/run%.lua.*", ""))
end

---@param path string?
local function check_writable(path)
  if path then
    local file <close>, reason = io.open(path, "ab")
    local _ = file or common.complain("cannot write " .. reason)
  end
end

---@param arguments table
---@return luapool.Job[]
local function start_jobs(arguments)
  local jobs = {}
  check_writable(arguments.trace)
  check_writable(arguments.monitor)
  if arguments.stats or arguments.monitor then
    core.remember_pools()
  end
  if arguments.pools then
    common.or_complain(luapool.load, arguments.pools, { watch = true })
  end
  jobs[#jobs + 1] = arguments.trace and common.or_complain(luapool.trace, arguments.trace)
  jobs[#jobs + 1] = arguments.monitor and luapool.monitor({ file = arguments.monitor })
  return jobs
end

---Returns the exit status, given the script's own.
---@param arguments table
---@param jobs luapool.Job[]
---@param status integer
---@param waits boolean for the pools to finish
---@return integer
local function conclude(arguments, jobs, status, waits)
  collectgarbage() -- as the end of the program would, which cancels its promises
  core.finish_pools(waits)
  for _, job in ipairs(jobs) do
    job:close()
  end
  local pools, unobserved = core.pools(true), core.unobserved_count()
  if arguments.monitor then
    require("luapool.monitor").write(arguments.monitor, nil, pools)
  end
  for _, pool in ipairs(arguments.stats and pools or {}) do
    print_stats(pool:stats())
  end
  if unobserved > 0 and status == 0 then
    common.say(("%d failure%s went unobserved"):format(unobserved, unobserved == 1 and "" or "s"))
    return common.FAILED
  end
  return status
end

---@param arguments table
---@param words string[] the command's `arg`
---@return integer
function run.main(arguments, words)
  local loaded, reason = load(common.read_script(arguments.script), "@" .. arguments.script)
  local script = loaded or common.complain(reason --[[@as string]])
  common.search_beside(arguments.script)
  local jobs, exit = start_jobs(arguments), os.exit
  rawset(os, "exit", function(code, closes)
    local status = (code == nil or code == true) and 0 or math.tointeger(code) or common.FAILED
    exit(conclude(arguments, jobs, status, closes or false), closes)
  end)
  local own_words = { [-1] = common.interpreter(words), [0] = arguments.script }
  rawset(_G, "arg", table.move(arguments.arguments, 1, #arguments.arguments, 1, own_words))
  local succeeded, err = xpcall(script, with_traceback, table.unpack(arguments.arguments))
  rawset(os, "exit", exit)
  local status = succeeded and 0 or core.note_ctrl_c(err) and common.INTERRUPTED or common.FAILED
  if status == common.FAILED then
    io.stderr:write("luapool: ", err, "\n")
  end
  return conclude(arguments, jobs, status, true)
end

return run

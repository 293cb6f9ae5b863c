--- luapool top: a live view of a monitor file.
local common = require("luapool.cli.common")
local core = require("luapool.core")
local snapshot = require("luapool.cli.snapshot")
local text = require("luapool.text")

local top = {}

local STDOUT = 1
local LARGEST_FILE = 64 << 20
local REFRESH_SECONDS = 0.2
local STALE_SECONDS = 5
local HISTORY = 60
local BARS = { "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" }

---@param command table
function top.describe(command)
  command:summary("Watch a monitor file.")
  command:description(
    "Shows the pools in a file that luapool.monitor or `luapool run --monitor` keeps. "
      .. "Without a terminal it prints them once."
  )
  command:argument("file", "The monitor file.")
end

---@param path string
---@return luapool.Snapshot?
---@return string?
local function read(path)
  local contents, reason = text.read_file(path, LARGEST_FILE)
  local parsed = contents and snapshot.parse(contents)
  return parsed,
    reason or path .. ": not a monitor file; write one with `luapool run --monitor FILE`"
end

---@param value number?
---@return string
local function count(value)
  return value == math.huge and "unbounded" or ("%.0f"):format(value or 0)
end

---@param values number[]
---@param width integer
---@return string
local function sparkline(values, width)
  local from, bars = math.max(1, #values - width + 1), {}
  local highest = math.max(1e-9, table.unpack(values, from))
  for i = from, #values do
    bars[#bars + 1] = BARS[math.ceil(values[i] / highest * #BARS)] or BARS[1]
  end
  return table.concat(bars)
end

---@alias luapool.Past { rates: number[], queues: number[], ended: number, clock: number }
---@alias luapool.History table<string, luapool.Past>

---@param history luapool.History
---@param taken luapool.Snapshot
---@return luapool.History
local function remember(history, taken)
  local kept = {}
  for _, pool in ipairs(taken.pools) do
    local past, ended = history[pool.name] or { rates = {}, queues = {} }, 0
    for _, outcome in ipairs({ "done", "failed", "cancelled" }) do
      ended = ended + (pool.values["tasks_completed_total:" .. outcome] or 0)
    end
    if past.clock and taken.clock > past.clock then
      table.insert(past.rates, math.max(0, ended - past.ended) / (taken.clock - past.clock))
      table.insert(past.queues, pool.values.queue_length or 0)
    end
    if #past.rates > HISTORY then
      table.remove(past.rates, 1)
      table.remove(past.queues, 1)
    end
    past.ended, past.clock, kept[pool.name] = ended, taken.clock, past
  end
  return kept
end

---@param values table<string, number>
---@param kind string
---@return string
local function percentiles(values, kind)
  local shown = {}
  for i, quantile in ipairs({ "0.5", "0.95", "0.99", "1" }) do
    shown[i] = common.duration(values[("task_%s_seconds:%s"):format(kind, quantile)] or 0)
  end
  return ("  %-7s  p50 %-8s p95 %-8s p99 %-8s max %s"):format(kind, table.unpack(shown))
end

---@param lines string[]
---@param pool luapool.MonitoredPool
---@param past table
---@param columns integer
local function add_figures(lines, pool, past, columns)
  local values, room = pool.values, math.max(1, columns - 36)
  local function add(format, ...)
    lines[#lines + 1] = format:format(...)
  end
  local function total(outcome)
    return count(values["tasks_completed_total:" .. outcome])
  end
  local rate = #past.rates > 0 and count(past.rates[#past.rates]) .. " tasks/s" or "-"
  add(
    "  workers  %s active of %s (core %s, max %s)",
    count(values.threads_active),
    count(values.threads),
    count(values.threads_core),
    count(values.threads_max)
  )
  add(
    "  queue    %-22s %s",
    count(values.queue_length) .. " of " .. count(values.queue_capacity),
    sparkline(past.queues, room)
  )
  add("  rate     %-22s %s", rate, sparkline(past.rates, room))
  add(
    "  tasks    %s done, %s failed, %s cancelled, %s rejected",
    total("done"),
    total("failed"),
    total("cancelled"),
    count(values.tasks_rejected_total)
  )
  add("%s", percentiles(values, "wait"))
  add("%s", percentiles(values, "run"))
end

---@param lines string[]
---@param pool luapool.MonitoredPool
---@param most number
local function add_workers(lines, pool, most)
  table.sort(pool.workers, function(left, right)
    return (left.elapsed or -1) > (right.elapsed or -1)
      or (left.elapsed == right.elapsed and left.index < right.index)
  end)
  for i, worker in ipairs(pool.workers) do
    if i >= most and i < #pool.workers then
      lines[#lines + 1] = ("    and %d more workers"):format(#pool.workers - i + 1)
      return
    end
    local doing = worker.task and ("%8s  %s"):format(common.duration(worker.elapsed), worker.task)
      or "    idle"
    local name = worker.name .. (" "):rep(24 - (utf8.len(worker.name) or #worker.name))
    lines[#lines + 1] = ("    %s %7.0f KiB %s"):format(name, (worker.heap or 0) / 1024, doing)
  end
end

---@param line string
---@param columns number
---@return string
local function fit(line, columns)
  line = core.printable(line):gsub(" +$", "")
  local beyond = columns < math.huge and utf8.offset(line, math.floor(columns) + 1)
  return beyond and line:sub(1, beyond - 1) or line
end

---@param heading string
---@param taken luapool.Snapshot
---@param history luapool.History
---@param columns number
---@param rows number
---@return string[]
local function draw(heading, taken, history, columns, rows)
  local lines, is_title = { heading, #taken.pools == 0 and "no live pools" or nil }, {}
  local workers_per_pool = math.max(1, (rows - 1) / math.max(1, #taken.pools) - 9)
  for _, pool in ipairs(taken.pools) do
    table.move({ "", ("%s (%s)"):format(pool.name, pool.state) }, 1, 2, #lines + 1, lines)
    is_title[#lines] = rows < math.huge and (os.getenv("NO_COLOR") or "") == ""
    add_figures(lines, pool, history[pool.name], math.floor(math.min(columns, 200)))
    add_workers(lines, pool, workers_per_pool)
  end
  local shown = {}
  for i = 1, math.min(#lines, rows) do
    shown[i] = (is_title[i] and "\27[1;36m%s\27[0m" or "%s"):format(fit(lines[i], columns))
  end
  return shown
end

---@param path string
---@param taken luapool.Snapshot
local function follow(path, taken)
  local history, changed_at = {}, core.now()
  io.stdout:write("\27[2J")
  while true do
    local newer, problem = read(path)
    changed_at = newer and newer.clock ~= taken.clock and core.now() or changed_at
    taken = newer or taken
    history = remember(history, taken)
    local age = core.now() - changed_at
    local note = age > STALE_SECONDS and ("not updated for %.0f s"):format(age) or "Ctrl-C to leave"
    local heading = newer and ("luapool top: %s (%s)"):format(path, note) or tostring(problem)
    local columns, rows = core.terminal_size(STDOUT)
    local lines = draw(heading, taken, history, (columns or 80) - 1, (rows or 24) - 1)
    -- Wrapping is off meanwhile, since a character may be two columns wide.
    common.write("\27[?7l\27[H" .. table.concat(lines, "\27[K\n") .. "\27[K\n\27[J\27[?7h")
    core.sleep(REFRESH_SECONDS)
  end
end

---@param arguments table
---@return integer
function top.main(arguments)
  local taken, problem = read(arguments.file)
  if not taken then
    return common.complain(problem --[[@as string]])
  elseif core.terminal_size(STDOUT) then
    follow(arguments.file, taken)
  end
  local lines =
    draw("luapool top: " .. arguments.file, taken, remember({}, taken), math.huge, math.huge)
  common.write(table.concat(lines, "\n") .. "\n")
  return 0
end

return top

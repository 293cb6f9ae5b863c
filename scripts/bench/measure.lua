--- Timing on a noisy machine: the contenders take turns, and only medians are reported.
local luapool = require("luapool")

local measure = {}

local ROUNDS = tonumber(os.getenv("BENCH_ROUNDS") or "") or 15
local SAMPLE_SECONDS = 0.06

---@param values number[]
---@param fraction number
---@return number
function measure.percentile(values, fraction)
  table.sort(values)
  return values[math.max(1, math.ceil(#values * fraction))]
end

---@param action function
---@param ... any
---@return number seconds
function measure.once(action, ...)
  local began = luapool.now()
  action(...)
  return luapool.now() - began
end

---@param seconds number
---@return number now
function measure.compute_for(seconds)
  local now = luapool.now()
  local stop_at = now + seconds
  while now < stop_at do
    now = luapool.now()
  end
  return now
end

---Repeats for a while, and charges the action for collecting what it left.
---@param action function
---@param seconds number
---@return number seconds
local function sample(action, seconds)
  collectgarbage()
  local began, calls, batch = luapool.now(), 0, 1
  repeat
    for _ = 1, batch do
      action()
    end
    calls, batch = calls + batch, batch + batch // 2 + (batch == 1 and 1 or 0)
  until luapool.now() - began >= seconds
  collectgarbage()
  return (luapool.now() - began) / calls
end

---The median figure of each contender.
---@generic T
---@param contenders T[]
---@param rounds integer
---@param take_figure fun(contender: T): number
---@return number[]
function measure.in_turns(contenders, rounds, take_figure)
  local figures = measure.list(#contenders, function()
    return {}
  end)
  for round = 1, rounds do
    for i, contender in ipairs(contenders) do
      figures[i][round] = take_figure(contender)
    end
  end
  return measure.list(#contenders, function(i)
    return measure.percentile(figures[i], 0.5)
  end)
end

---The median seconds per call of each action.
---@param actions function[]
---@param rounds? integer
---@param seconds? number for each action in each round
---@return number ...
function measure.side_by_side(actions, rounds, seconds)
  for _, action in ipairs(actions) do
    action()
  end
  return table.unpack(measure.in_turns(actions, math.min(rounds or ROUNDS, ROUNDS), function(action)
    return sample(action, seconds or SAMPLE_SECONDS)
  end))
end

---@param seconds number
---@return string
function measure.time(seconds)
  if seconds >= 0.9995e-3 then -- three digits round up from there
    return (seconds >= 0.9995 and "%.0f ms" or "%.3g ms"):format(seconds * 1e3)
  end
  return seconds >= 0.9995e-6 and ("%.3g us"):format(seconds * 1e6)
    or ("%.3g ns"):format(seconds * 1e9)
end

---One line of the report. `goal` is like ">= 2" or "<= 1.5".
---@param title string
---@param figures string
---@param value? number
---@param goal? string
function measure.report(title, figures, value, goal)
  local verdict = value and ("%.3g"):format(value):gsub("e%+0*", "e") or ""
  if value and goal then
    local bound = tonumber(goal:sub(3))
    local holds = goal:sub(1, 1) == ">" and value >= bound
      or goal:sub(1, 1) == "<" and value <= bound
    verdict = ("%-7s goal %-8s %s"):format(verdict, goal, holds and "" or "MISSED")
  end
  print((("  %-34s %-52s %s"):format(title, figures, verdict):gsub(" +$", "")))
  io.stdout:flush()
end

---Compares two actions, and reports the first one's time over the second's.
---@param title string
---@param actions function[]
---@param goal? string
---@param per? integer how many operations an action does
function measure.ratio(title, actions, goal, per)
  local first, second = measure.side_by_side(actions)
  local figures = ("%s against %s"):format(
    measure.time(first / (per or 1)),
    measure.time(second / (per or 1))
  )
  measure.report(title, figures, first / second, goal)
end

---How many times as fast as `serial` the `parallel` action is. `halves` does the same work in two
---independent halves at once, which shows what the machine has to give at that moment.
---@param title string
---@param actions { serial: function, parallel: function, halves: function }
---@param goal string
function measure.speed_up(title, actions, goal)
  local serial, parallel, halves =
    measure.side_by_side({ actions.serial, actions.parallel, actions.halves })
  local figures = ("%s against %s; two halves give %.2f"):format(
    measure.time(serial),
    measure.time(parallel),
    serial / halves
  )
  measure.report(title, figures, serial / parallel, goal)
end

---Submits `count` tasks before it collects any.
---@param target luapool.Submitter|luapool.redis.Pool
---@param count integer
---@param task luapool.Task
---@param argument? any
---@return function
function measure.batch(target, count, task, argument)
  local futures = {}
  return function()
    for i = 1, count do
      futures[i] = target:submit(task, argument or i)
    end
    for i = 1, count do
      assert(futures[i]:get())
    end
  end
end

---@param count integer
---@param make? fun(index: integer): any
---@return any[]
function measure.list(count, make)
  local list = {}
  for i = 1, count do
    list[i] = make and make(i) or i
  end
  return list
end

---@param x integer
---@return integer
function measure.burn(x)
  local sum = 0
  for i = 1, x do
    sum = sum + i % 7
  end
  return sum
end

---The argument with which `burn` takes about that long while the machine is quiet.
---@param seconds number
---@return integer
function measure.steps_for(seconds)
  local steps = 200000
  local times = measure.list(1000, function()
    return measure.once(measure.burn, steps)
  end)
  return math.floor(steps * seconds / measure.percentile(times, 0.05))
end

---@return integer
function measure.resident_kib()
  local status <close> = assert(io.open("/proc/self/status"))
  return assert(math.tointeger(tonumber(status:read("a"):match("VmRSS:%s*(%d+)"))))
end

---Runs a shell command, which must succeed, and returns its output.
---@param command string
---@return string
function measure.shell(command)
  local pipe = assert(io.popen(command))
  local output = pipe:read("a")
  assert(pipe:close(), "failed: " .. command)
  return output
end

---@param path string
---@param contents string
---@return string path
function measure.write(path, contents)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(contents))
  return path
end

---A folder with a `path`, which closing removes.
---@return { path: string }
function measure.scratch()
  return setmetatable({ path = measure.shell("mktemp -d"):sub(1, -2) }, {
    __close = function(scratch)
      os.execute(("rm -rf '%s'"):format(scratch.path))
    end,
  })
end

return measure

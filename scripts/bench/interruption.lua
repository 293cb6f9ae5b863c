--- How soon a task stops, and what being stoppable costs it.
local luapool = require("luapool")
local measure = require("scripts.bench.measure")

local pool <close> = luapool.single()

local times = measure.list(2000, function()
  local started = luapool.promise()
  local future = pool:submit(function()
    started:resolve()
    while true do
      pcall(measure.burn, math.maxinteger)
    end
  end)
  started:get()
  return measure.once(function()
    assert(future:interrupt() and pool:wait_idle())
  end)
end)
local slowest = measure.percentile(times, 0.99)
measure.report(
  "interrupt to idle, p99 in ms",
  ("p50 %s, p99 %s"):format(measure.time(measure.percentile(times, 0.5)), measure.time(slowest)),
  1000 * slowest,
  "<= 50"
)

local scratch <close> = measure.scratch()
local script = measure.write(
  scratch.path .. "/count.lua",
  [[
  local function fibonacci(n) return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2) end
  local function work(rounds)
    for i = 1, rounds do
      local words = {}
      for j = 1, 50 do words[j] = tostring(math.floor(j * i / 3)) end
      table.sort(words)
      assert(pcall(fibonacci, 12) and coroutine.wrap(table.concat)(words))
    end
  end
  if arg[1] == "pool" then
    require("luapool").single():invoke(work, tonumber(arg[2]))
  else
    collectgarbage("incremental")
    work(tonumber(arg[2]))
  end
]]
)

-- The difference between two lengths leaves out starting and stopping.
local function instructions(where)
  local counts = measure.list(2, function(i)
    local command = "valgrind --tool=callgrind --callgrind-out-file=/dev/null %s %s %s %d 2>&1"
    return tonumber(
      measure.shell(command:format(arg[-1], script, where, i * 1500)):match("Collected : (%d+)")
    )
  end)
  return counts[2] - counts[1]
end

local in_pool, plain = instructions("pool"), instructions("plain")
measure.report(
  "instructions against a plain state",
  ("%d million against %d million"):format(in_pool // 1000000, plain // 1000000),
  in_pool / plain,
  "<= 1.03"
)

--- How busy a map keeps its workers when items are uneven. Sleeps stand in for work, so that two
--- cores can show what 16 workers would do. A share of 1 would leave no worker idle.
local luapool = require("luapool")
local measure = require("scripts.bench.measure")

local WORKERS, ROUNDS = 16, 5

local scratch <close> = measure.scratch()
local task_file = measure.write(
  scratch.path .. "/task.lua",
  [[
  local sleep = require("luapool").sleep
  return function(seconds)
    if tonumber(seconds) > 0 then sleep(tonumber(seconds)) end
    return seconds
  end
]]
)
local task = dofile(task_file)

local function iterator_over(list)
  local index = 0
  return function()
    index = index + 1
    return list[index]
  end
end

local function by_map(pool, items)
  assert(pool:map(task, items)[#items] == items[#items])
end

local function by_imap(pool, items)
  local count = 0
  for index, seconds in pool:imap(task, iterator_over(items)) do
    assert(seconds == items[index])
    count = index
  end
  assert(count == #items)
end

local function by_command(_, items)
  local input = measure.write(scratch.path .. "/input", table.concat(items, "\n") .. "\n")
  local command = "%s scripts/luapool map -j %d %s < %s | cmp - %s"
  assert(measure.shell(command:format(arg[-1], WORKERS, task_file, input, input)) == "")
end

local function by_growing_pool(_, items)
  local pool <close> = luapool.new({ core = 1, max = WORKERS, growth = "eager" })
  by_map(pool, items)
end

local function report(title, count, seconds_of)
  local pool <close> = luapool.fixed(WORKERS)
  local items, total = measure.list(count, seconds_of), 0
  for _, seconds in ipairs(items) do
    total = total + seconds
  end
  local ways = { by_map, by_imap, by_command, by_growing_pool }
  local shares = measure.in_turns(ways, ROUNDS, function(way)
    return total / WORKERS / measure.once(way, pool, items)
  end)
  local format = "map %.2f, imap %.2f, the command %.2f, a growing pool %.2f"
  measure.report(title, format:format(table.unpack(shares)))
end

report("all of 2 ms", 3000, function()
  return 0.002
end)
report("1 ms, and one in 30 of 30 ms", 3000, function(i)
  return i % 30 == 0 and 0.03 or 0.001
end)
report("nothing, and one in 20 of 5 ms", 24000, function(i)
  return i % 20 == 0 and 0.005 or 0
end)
report("a run of 20 ms amid nothing", 20000, function(i)
  return i > 9000 and i <= 9300 and 0.02 or 0
end)

local pool <close> = luapool.fixed(2)
local steps, count = measure.steps_for(0.00001), 10000

local function reader()
  local left = count
  return function()
    left = left - 1
    return left >= 0 and measure.burn(steps) and steps or nil
  end
end

measure.ratio("serial over imap, reading as dear", {
  function()
    for item in reader() do
      measure.burn(item)
    end
  end,
  function()
    local last
    for index in pool:imap(measure.burn, reader()) do
      last = index
    end
    assert(last == count)
  end,
})

--- Maps, stages, timers and forks, on two workers.
local luapool = require("luapool")
local measure = require("scripts.bench.measure")
local uv = require("luv")

local pool <close> = luapool.fixed(2)

local function increment(x)
  return x + 1
end

local function streaming()
  local taken, early = 0, 0
  local function source()
    taken = taken + 1
    return taken <= 10000000 and taken or nil
  end
  local peak = 0
  for index, value in pool:imap(increment, source) do
    assert(value == index + 1)
    if index % 100000 == 0 then
      peak = math.max(peak, measure.resident_kib())
      early = index <= 1000000 and peak or early
    end
  end
  measure.report(
    "imap over 10 million",
    ("peak %d KiB resident, against %d in the first tenth"):format(peak, early),
    peak / early,
    "<= 1.25"
  )
end

local function against_luv()
  local million, sum = measure.list(1000000), 0
  local work = uv.new_work(increment, function(result)
    sum = sum + result
  end)
  local ours, theirs = measure.side_by_side({
    function()
      assert(pool:map(increment, million)[1000000] == 1000001)
    end,
    function()
      sum = 0
      for i = 1, 1000 do
        work:queue(i)
      end
      uv.run()
      assert(sum == 501500)
    end,
  })
  measure.report(
    "map of x + 1 against luv",
    ("%s an item, against %s"):format(measure.time(ours / 1e6), measure.time(theirs / 1e3)),
    1000 * theirs / ours,
    ">= 10"
  )
end

local function burn_each(costs, first, step)
  for i = first, #costs, step do
    measure.burn(costs[i])
  end
end

local function speed_up(title, costs)
  measure.speed_up(title, {
    serial = function()
      burn_each(costs, 1, 1)
    end,
    parallel = function()
      assert(pool:map(measure.burn, costs).n == #costs)
    end,
    halves = function()
      local odd = pool:submit(burn_each, costs, 1, 2)
      pool:invoke(burn_each, costs, 2, 2)
      odd:get()
    end,
  }, ">= 1.8")
end

local function sum(from, to)
  if to - from <= 1000 then
    local total = 0
    for i = from, to do
      total = total + i
    end
    return total
  end
  local mid = (from + to) // 2
  local left = luapool.fork(sum, from, mid)
  return sum(mid + 1, to) + left:get()
end

local function add_up(from, to)
  local total = 0
  for i = from, to do
    total = total + i
  end
  return total
end

---@param title string
---@param task function
local function compare_sum(title, task)
  local count, total = 100000000, 5000000050000000
  measure.speed_up(title, {
    serial = function()
      assert(add_up(1, count) == total)
    end,
    parallel = function()
      assert(pool:invoke(task, 1, count) == total)
    end,
    halves = function()
      local first = pool:submit(add_up, 1, count // 2)
      assert(pool:invoke(add_up, count // 2 + 1, count) + first:get() == total)
    end,
  }, ">= 1.6")
end

local function uneven_sum(from, to)
  if to - from <= 20000 then
    return add_up(from, to)
  end
  local mid = from + (to - from) * 3 // 4
  local parts = { luapool.fork(uneven_sum, from, mid), luapool.fork(uneven_sum, mid + 1, to) }
  local sums = luapool.all(parts):get()
  return sums[1] + sums[2]
end

local function fork_join()
  compare_sum("serial sum against fork/join", sum)
  compare_sum("the same, split 3 to 1, with all", uneven_sum)
end

local function stages()
  local promise = luapool.promise()
  local seconds = measure.once(function()
    local last = promise
    for _ = 1, 100000 do
      last = last:and_then(increment, pool)
    end
    promise:resolve(0)
    assert(last:get() == 100000)
  end)
  measure.report("a chain of 100,000 stages", measure.time(seconds / 100000) .. " a stage")
end

local function time_per_timer(count)
  local timers
  local adding = measure.once(function()
    timers = measure.list(count, function()
      return pool:schedule(3600 + math.random(), increment, 1)
    end)
  end)
  return (
    adding
    + measure.once(function()
      for _, timer in ipairs(timers) do
        assert(timer:cancel())
      end
    end)
  ) / count
end

local function timers()
  local few, many = time_per_timer(10000), time_per_timer(1000000)
  measure.report(
    "a million timers against 10,000",
    ("%s to add and cancel, against %s"):format(measure.time(many), measure.time(few)),
    many / few,
    "<= 3"
  )
  local runs, last, began = luapool.counter(), luapool.promise(), luapool.now()
  local series = pool:at_fixed_rate(0.01, 0.01, function()
    if runs:add() == 1000 then
      last:resolve(luapool.now())
    end
  end)
  measure.report(
    "a 10 ms series after 1,000 runs",
    "ms from its ideal time",
    1000 * math.abs(last:get() - began - 10),
    "<= 10"
  )
  series:cancel()
end

local function uneven_items()
  local millisecond = measure.steps_for(0.001)
  speed_up(
    "serial against map, 1 ms items",
    measure.list(300, function()
      return millisecond
    end)
  )
  speed_up(
    "the same, dear items last",
    measure.list(10100, function(i)
      return i > 10000 and millisecond or millisecond // 100
    end)
  )
end

local PARTS = { streaming, against_luv, uneven_items, fork_join, stages, timers }
for _, part in ipairs(arg[1] and { PARTS[tonumber(arg[1])] } or PARTS) do
  part()
end
os.exit(true) -- luv's threads may still be using their states when a state closes

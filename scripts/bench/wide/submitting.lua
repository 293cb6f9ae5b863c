--- The ways to submit, with options, hooks and full queues.
local luapool = require("luapool")
local measure = require("scripts.bench.measure")

local rows = ... ---@type luapool.bench.Rows

local COUNT, pool, compare, times = rows.COUNT, rows.pool, rows.compare, rows.times
local increment, nothing = rows.increment, rows.nothing

local function compare_pool(title, options, floor)
  local other <close> = luapool.fixed(options)
  compare(title, measure.batch(other, COUNT, increment), floor)
end

compare(
  "a function that names a global",
  measure.batch(pool, COUNT, function(x)
    return math.abs(x)
  end),
  function(x)
    return math.abs(x)
  end
)
compare("a view with a name", measure.batch(pool:with({ name = "named" }), COUNT, increment))
compare("a priority", measure.batch(pool:with({ priority = 1 }), COUNT, increment))

local futures, functions, views = {}, {}, {}
for i = 1, 8 do
  functions[i] = assert(load(("return function(x) return x + %d end"):format(i)))()
  views[i] = pool:with({ priority = i })
end
compare("eight functions in turn", function()
  for i = 1, COUNT do
    futures[i] = pool:submit(functions[i % 8 + 1], i)
  end
  rows.get_each(futures)
end, function(i)
  return functions[i % 8 + 1](i)
end)
rows.compare_whole("eight priorities in turn", function()
  for i = 1, COUNT do
    futures[i] = views[i % 8 + 1]:submit(increment, i)
  end
  rows.get_each(futures)
end, function()
  local ranks = measure.list(COUNT, function(i)
    return i % 8 * COUNT + i
  end)
  table.sort(ranks)
  for i = 1, COUNT do
    increment(ranks[i])
  end
end, COUNT)
compare("a context", measure.batch(pool:with({ context = { request = 7 } }), COUNT, increment))
compare("a new context each time", function()
  for i = 1, COUNT do
    futures[i] = pool:with({ context = { request = i } }):submit(increment, i)
  end
  rows.get_each(futures)
end, function(i)
  return rows.copy({ context = { request = i } }), increment(i)
end)
compare("a time limit", measure.batch(pool:with({ time_limit = 60 }), COUNT, increment))
compare_pool("before and after hooks", { core = 2, before = nothing, after = nothing }, function(i)
  nothing({ name = "task", priority = 0, origin = "file:" .. i })
end)
compare_pool("16 workers on two cores", { core = 16 })
compare_pool("a full queue: block", { core = 2, queue = 64 })
compare_pool("a full queue: caller_runs", { core = 2, queue = 4, on_reject = "caller_runs" })

local gate = luapool.promise()
for _, policy in ipairs({ "abort", "discard", "discard_oldest", "forward" }) do
  local full = luapool.single({
    queue = 4,
    on_reject = policy == "forward" and luapool.reject.forward(pool) or policy,
  })
  for _ = 1, 5 do
    full:submit(gate.get, gate)
  end
  compare(
    "a full queue: " .. policy,
    times(function(i)
      pcall(full.submit, full, increment, i)
    end),
    function(i)
      pcall(error, { kind = "rejected", message = ("pool is full: %d"):format(i) })
    end
  )
  full:shutdown_now()
end

compare("execute", function()
  for i = 1, COUNT do
    pool:execute(increment, i)
  end
  pool:wait_idle()
end)
compare("try_submit", function()
  for i = 1, COUNT do
    futures[i] = pool:try_submit(increment, i)
  end
  rows.get_each(futures)
end)
compare("a timer that is due", function()
  for i = 1, COUNT do
    futures[i] = pool:schedule(0, increment, i)
  end
  rows.get_each(futures)
end)
local due = {}
for _, method in ipairs({ "schedule", "at_fixed_rate", "with_fixed_delay" }) do
  local schedule, is_series = pool[method], method ~= "schedule"
  rows.compare_call(method .. " and cancel", function(i)
    schedule(pool, 60, is_series and 60 or increment, is_series and increment or i):cancel()
  end, function()
    table.insert(due, { at = luapool.now() + 60, task = increment })
    table.remove(due)
  end)
end
compare("broadcast, on each worker", function()
  for i = 1, COUNT // 2 do
    futures[i], futures[i + COUNT // 2] = pool:broadcast(increment, i), nil
  end
  rows.get_each(futures)
end, function(i)
  return i % 2 == 0 and { increment(i), increment(i), n = 2 }
end)
compare("a fork and its join", function()
  pool:invoke(function()
    for i = 1, 10 * COUNT do
      luapool.fork(increment, i):get()
    end
  end)
end, nil, 10 * COUNT)
local submitters <close> = luapool.fixed(2)
compare("two submitting threads", function()
  luapool
    .all(measure.list(2, function()
      return submitters:submit(function()
        measure.batch(pool, 10 * COUNT, increment)()
        return true
      end)
    end))
    :get()
end, nil, 20 * COUNT)

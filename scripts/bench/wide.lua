--- Every kind of call beside its floor: the same work in one state, with plain copies where values
--- would cross. The ratio is the cost over twice the floor plus one tiny task.
local luapool = require("luapool")
local measure = require("scripts.bench.measure")

local COUNT = 500
local ROUNDS = 9
local pool <close> = luapool.fixed(2)

local function increment(x)
  return x + 1
end

local function echo(value)
  return value
end

local function nothing(_) end

local function copy(value)
  if type(value) ~= "table" then
    return value
  end
  local result = {}
  for key, field in pairs(value) do
    result[key] = copy(field)
  end
  return setmetatable(result, getmetatable(value))
end

local function times(action, count)
  return function()
    for i = 1, count or COUNT do
      action(i)
    end
  end
end

local tiny = measure.batch(pool, COUNT, increment)

local function compare(title, action, floor, count)
  if arg[1] and not title:find(arg[1], 1, true) then
    return
  end
  count = count or COUNT
  local cost, least, unit =
    measure.side_by_side({ action, times(floor or increment, count), tiny }, ROUNDS)
  cost, least, unit = cost / count, least / count, unit / COUNT
  local figures = ("%s; floor %s, tiny task %s"):format(
    measure.time(cost),
    measure.time(least),
    measure.time(unit)
  )
  measure.report(title, figures, cost / (2 * least + unit), "<= 1")
end

local function compare_echo(title, value, count)
  compare(title, measure.batch(pool, count, echo, value), function()
    return copy(copy(value))
  end, count)
end

local function compare_pool(title, options, floor)
  local other <close> = luapool.fixed(options)
  compare(title, measure.batch(other, COUNT, increment), floor)
end

local function submit(i)
  return pool:submit(increment, i)
end

local function values()
  local Point = { __index = { length = nothing } }
  local names = {}
  for i = 1, 1000 do
    names["key" .. i] = i
  end
  compare_echo("a small table", { x = 1, y = 2 }, COUNT)
  compare_echo("an object", setmetatable({ x = 1, y = 2 }, Point), COUNT)
  compare_echo(
    "100 objects",
    measure.list(100, function(i)
      return setmetatable({ x = i, y = i }, Point)
    end),
    20
  )
  compare_echo("1,000 string keys", names, 10)
  compare_echo("1,000 short strings", measure.list(1000, tostring), 10)
  local text = ("x"):rep(4096)
  compare("a 4 KiB string", measure.batch(pool, COUNT, echo, text), function()
    return text:sub(2):sub(2)
  end)
end

local function functions()
  local variables = table.concat(
    measure.list(20, function(i)
      return "v" .. i
    end),
    ", "
  )
  local make = assert(
    load(
      ("local %s = ... return function() return %s end"):format(
        variables,
        variables:gsub(",", " +")
      )
    )
  )
  local numbers = measure.list(20)
  compare(
    "a closure of 20 upvalues",
    measure.batch(pool, COUNT, make(table.unpack(numbers))),
    function()
      return make(table.unpack(numbers))()
    end
  )
  local futures = {}
  compare("a new closure each time", function()
    for i = 1, COUNT do
      futures[i] = pool:submit(function()
        return i
      end)
    end
    for i = 1, COUNT do
      assert(futures[i]:get() == i)
    end
  end, function(i)
    return string.dump(function()
      return i
    end)
  end)
  compare("a module's function", measure.batch(pool, COUNT, math.abs))
  compare("a task by name", measure.batch(pool, COUNT, "math.abs"))
  compare("a failing task", function()
    for i = 1, COUNT do
      futures[i] = pool:submit(error, "failed")
    end
    for i = 1, COUNT do
      assert(not futures[i]:result())
    end
  end, function()
    return xpcall(error, debug.traceback, "failed")
  end)
end

local function options()
  compare("a view with a name", measure.batch(pool:with({ name = "named" }), COUNT, increment))
  compare("a priority", measure.batch(pool:with({ priority = 1 }), COUNT, increment))
  compare("a context", measure.batch(pool:with({ context = { request = 7 } }), COUNT, increment))
  compare("a time limit", measure.batch(pool:with({ time_limit = 60 }), COUNT, increment))
  compare_pool(
    "before and after hooks",
    { core = 2, before = nothing, after = nothing },
    function(i)
      nothing({ name = "task", priority = 0, origin = "file:" .. i })
    end
  )
  compare_pool("16 workers on two cores", { core = 16 })
  compare_pool("a full queue: block", { core = 2, queue = 64 })
  compare_pool("a full queue: caller_runs", { core = 2, queue = 4, on_reject = "caller_runs" })
end

local function rejection()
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
end

local function composition()
  compare("execute", function()
    for i = 1, COUNT do
      pool:execute(increment, i)
    end
    pool:wait_idle()
  end)
  compare("a task and its stage, each", function()
    luapool
      .all(measure.list(COUNT // 2, function(i)
        return pool:submit(increment, i):and_then(increment)
      end))
      :get()
  end)
  compare("a timer that is due", function()
    luapool
      .all(measure.list(COUNT, function(i)
        return pool:schedule(0, increment, i)
      end))
      :get()
  end)
  compare(
    "a timer, set and cancelled",
    times(function(i)
      pool:schedule(60, increment, i):cancel()
    end)
  )
  compare("on_done", function()
    for i = 1, COUNT do
      pool:submit(increment, i):on_done(nothing)
    end
    repeat
    until luapool.dispatch(1) == 0
  end)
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
end

local function collections()
  local short, list = measure.list(100), measure.list(100000)
  compare("an item of map, among 100", function()
    assert(pool:map(increment, short)[100] == 101)
  end, nil, #short)
  compare("a task of all", function()
    luapool.all(measure.list(COUNT, submit)):get()
  end)
  compare("a task of as_completed", function()
    for _, future in luapool.as_completed(measure.list(COUNT, submit)) do
      assert(future:get())
    end
  end)
  compare("an item of imap", function()
    for index, value in pool:imap(increment, list) do
      assert(value > index)
    end
  end, nil, #list)
end

local function sharing()
  local counter, store, array, channel =
    luapool.counter(), luapool.store(), luapool.array("f64", COUNT), luapool.channel()
  compare(
    "counter:add",
    times(function()
      counter:add()
    end)
  )
  compare(
    "store:set and get",
    times(function(i)
      store:set(i, i)
      store:get(i)
    end)
  )
  compare(
    "store:update",
    times(function(i)
      store:update(i, echo)
    end)
  )
  compare(
    "an array's element, set and got",
    times(function(i)
      array[i] = array[i] + 1
    end)
  )
  compare(
    "channel:send and receive",
    times(function(i)
      channel:send(i)
      channel:receive()
    end)
  )
  local share, channels = luapool.share(measure.list(100)), { luapool.channel(), channel }
  compare(
    "share:get",
    times(function()
      share:get()
    end)
  )
  compare(
    "send and select",
    times(function(i)
      channel:send(i)
      luapool.select(channels)
    end)
  )
  compare(
    "a promise, resolved and got",
    times(function(i)
      local promise = luapool.promise()
      promise:resolve(i)
      promise:get()
    end)
  )
end

if arg[1] == "alone" then
  return print(measure.side_by_side({ tiny }, ROUNDS) / COUNT)
end
local GROUPS = { values, functions, options, rejection, composition, collections, sharing }
for _, group in ipairs(GROUPS) do
  group()
end
if not arg[1] then
  local alone =
    assert(tonumber(measure.shell(("taskset -c 0 %s %s alone"):format(arg[-1], arg[0]))))
  local unit = measure.side_by_side({ tiny }, ROUNDS) / COUNT
  measure.report(
    "tiny tasks on one CPU",
    ("%s against %s on two"):format(measure.time(alone), measure.time(unit)),
    alone / unit
  )
end

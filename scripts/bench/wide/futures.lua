--- Futures, what is made from them, and maps.
local luapool = require("luapool")
local measure = require("scripts.bench.measure")

local rows = ... ---@type luapool.bench.Rows

local COUNT, pool, compare = rows.COUNT, rows.pool, rows.compare
local increment, nothing = rows.increment, rows.nothing

local futures = {}

local function submit_all()
  for i = 1, COUNT do
    futures[i] = pool:submit(increment, i)
  end
  return futures
end

---A call on the future of a task that has just been submitted.
---@param method string
---@param argument any
local function compare_method(method, argument)
  compare(method, function()
    for i = 1, COUNT do
      local future = pool:submit(increment, i)
      futures[i] = future[method](future, argument)
    end
    rows.get_each(futures)
  end, nil, COUNT, 1)
end

compare_method("and_then", increment)
compare_method("catch", increment)
compare_method("finally", nothing)
compare_method("timeout", 60)
local get = luapool.promise().get
compare("on_done and dispatch", function()
  for i = 1, COUNT do
    pool:submit(increment, i):on_done(get)
  end
  repeat
  until luapool.dispatch(1) == 0
end, nil, COUNT, 1)

local function await_one(i)
  return pool:submit(increment, i):await()
end
local function suspend_all_then_resume()
  local suspended = {}
  for i = 1, COUNT do
    suspended[i] = coroutine.wrap(coroutine.yield)
    suspended[i](i)
  end
  for i = 1, COUNT do
    suspended[i]()
  end
end
rows.compare_whole("await, in a new coroutine", function()
  for i = 1, COUNT do
    coroutine.wrap(await_one)(i)
  end
  repeat
  until luapool.dispatch(1) == 0
end, suspend_all_then_resume, COUNT, 1)

for _, name in ipairs({ "all", "any", "race" }) do
  compare("a future of " .. name, function()
    assert(luapool[name](submit_all()):get())
    futures[COUNT]:wait()
  end, nil, COUNT, 1)
end
compare("a future of as_completed", function()
  for _, future in luapool.as_completed(submit_all()) do
    assert(future:get())
  end
end, nil, COUNT, 1)

local done = pool:submit(increment, 1)
rows.compare_call("result, wait and status", function()
  return done:result(), done:wait(), done:status()
end)
rows.compare_call("a promise, resolved and got", function(i)
  local promise = luapool.promise()
  promise:resolve(i)
  promise:get()
end)
rows.compare_call("a promise, failed and read", function()
  local promise = luapool.promise()
  promise:fail("failed")
  promise:result()
end, function()
  return debug.traceback("failed")
end, 20)

local limited, items = pool:with({ time_limit = 60 }), measure.list(COUNT)
compare("an item of map, with a time limit", function()
  assert(limited:map(increment, items)[COUNT] == COUNT + 1)
end)
compare("an item of map, with chunk = 1", function()
  assert(pool:map(increment, items, { chunk = 1 })[COUNT] == COUNT + 1)
end)

local ROW_COUNT = 10000

local function new_rows()
  local id = 0
  return function()
    id = id + 1
    return id <= ROW_COUNT and { id = id, name = "ann" } or nil
  end
end

local function id_of(row)
  return row.id
end

rows.compare_whole("a table of imap's iterator", function()
  for index, id in pool:imap(id_of, new_rows()) do
    assert(id == index)
  end
end, function()
  for row in new_rows() do
    id_of(rows.copy(row))
  end
end, ROW_COUNT)

for _, count in ipairs({ 100, 10000 }) do
  local list = measure.list(count)
  compare(("an item of map, among %d"):format(count), function()
    assert(pool:map(increment, list)[count] == count + 1)
  end, nil, count)
  compare(("an item of imap, among %d"):format(count), function()
    local sum = 0
    for _, value in pool:imap(increment, list) do
      sum = sum + value
    end
    assert(sum == count * (count + 3) // 2)
  end, nil, count)
end

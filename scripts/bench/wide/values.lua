--- Values and functions that cross.
local measure = require("scripts.bench.measure")

local rows = ... ---@type luapool.bench.Rows

local COUNT, pool, compare = rows.COUNT, rows.pool, rows.compare
local copy, echo, nothing = rows.copy, rows.echo, rows.nothing

local function compare_echo(title, value, count)
  compare(title, measure.batch(pool, count, echo, value), function()
    return copy(copy(value))
  end, count)
end

local Point = { __index = { length = nothing } }
local names = {}
for i = 1, 1000 do
  names["key" .. i] = i
end
compare_echo("a small table", { x = 1, y = 2 }, COUNT)
local point = setmetatable({ x = 1, y = 2 }, Point)
compare("an object, with its class", measure.batch(pool, COUNT, echo, point), function()
  return copy(copy(point)), copy(copy(Point))
end)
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

local variables = table.concat(
  measure.list(20, function(i)
    return "v" .. i
  end),
  ", "
)
local make = assert(
  load(
    ("local %s = ... return function() return %s end"):format(variables, variables:gsub(",", " +"))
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
compare("a task by name", measure.batch(pool, COUNT, "math.abs"), function(i)
  return require("math").abs(i)
end)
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

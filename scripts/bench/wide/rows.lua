--- What the rows of wide.lua share.
local luapool = require("luapool")
local measure = require("scripts.bench.measure")

---@class luapool.bench.Rows
local rows = { COUNT = 500, pool = luapool.fixed(2) }

local ROUNDS, SAMPLE_SECONDS = 15, 0.02

function rows.increment(x)
  return x + 1
end

function rows.echo(value)
  return value
end

function rows.nothing(_) end

rows.tiny = measure.batch(rows.pool, rows.COUNT, rows.increment)

---A plain copy, which shares its metatables.
---@param value any
---@return any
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

rows.copy = copy

---@param action fun(index: integer): ...
---@param count? integer
---@return function
function rows.times(action, count)
  return function()
    for i = 1, count or rows.COUNT do
      action(i)
    end
  end
end

---@param futures luapool.Future[]
function rows.get_each(futures)
  for i = 1, #futures do
    assert(futures[i]:get())
  end
end

---@param actions function[]
---@return number ...
function rows.time(actions)
  return measure.side_by_side(actions, ROUNDS, SAMPLE_SECONDS)
end

---@param title string
---@param action function makes `count` calls
---@param floor function does their work
---@param count integer
---@param tasks? integer tiny tasks that each call needs as its input, and is not charged for
function rows.compare_whole(title, action, floor, count, tasks)
  if arg[1] and not title:find(arg[1], 1, true) then
    return
  end
  local cost, least, unit = rows.time({ action, floor, rows.tiny })
  least, unit = least / count, unit / rows.COUNT
  cost = cost / count - (tasks or 0) * unit
  local figures = ("%s%s; floor %s, tiny task %s"):format(
    measure.time(cost),
    tasks and " more" or "",
    measure.time(least),
    measure.time(unit)
  )
  measure.report(title, figures, cost / (2 * least + unit), "<= 1")
end

---The same with a floor for one call.
---@param title string
---@param action function
---@param floor? fun(index: integer): ...
---@param count? integer
---@param tasks? integer
function rows.compare(title, action, floor, count, tasks)
  count = count or rows.COUNT
  rows.compare_whole(title, action, rows.times(floor or rows.increment, count), count, tasks)
end

---The same with an action for one call too.
---@param title string
---@param call fun(index: integer): ...
---@param floor? fun(index: integer): ...
---@param count? integer
function rows.compare_call(title, call, floor, count)
  rows.compare(title, rows.times(call, count), floor, count)
end

return rows

--- The worker's side of `luapool map`. Each worker first compiles what this requires.
local core = require("luapool.core")
local inspect = require("luapool.inspect")

local item = {}

---@class luapool.ItemFailure
---@field position integer in its block
---@field item string
---@field message string

---Loads the task file. Each worker does so once, so the file's locals last as long as the worker.
---@param path string
---@param source string
---@return function
function item.load_task(path, source)
  local script, reason = load(source, "@" .. path)
  local task = (script or error(reason, 0))()
  if not core.is_callable(task) then
    error(
      ("%s must return a function, but returns %s"):format(
        path,
        task == nil and "nothing" or "a " .. type(task)
      ),
      0
    )
  end
  return task
end

---@param value any
---@return string
local function show(value)
  local is_plain_table = type(value) == "table" and not (getmetatable(value) or {}).__tostring
  return is_plain_table and inspect(value, math.huge) or tostring(value)
end

---The line for an item's results; nil for none.
---@param ... any
---@return string?
local function format(...)
  local first, second = ...
  if first == nil and second ~= nil then
    error(second, 0)
  end
  local shown = table.pack(...)
  for i = 1, shown.n do
    shown[i] = show(shown[i])
  end
  return first ~= nil and table.concat(shown, "\t") or nil
end

---@param block string|string[] lines, each with its line break, or a list of items
---@param output luapool.Channel gets each result at once, so that no later item holds it back
---@param keep_going boolean
---@param longest_seconds number after which no further item starts
---@param started luapool.Counter? gets each position, for a block that may be stopped from outside
---@return luapool.ItemFailure[] failures
---@return integer count of the items that ran
---@return number seconds
function item.run(block, output, keep_going, longest_seconds, started)
  core.confine_exit()
  local now, task = core.now, core.worker().state.task
  local began = now()
  local deadline = began + longest_seconds
  local send, failures, position, current = output.send, {}, 0, nil
  local next_item = type(block) == "string" and core.each_line(block)
    or function()
      return block[position + 1]
    end
  local function add(first, ...)
    local line = select("#", ...) == 0 and type(first) == "string" and first or format(first, ...)
    if started then
      core.renew_limit() -- first, so that an item is either late or printed
    end
    if line then
      send(output, line)
    end
  end
  local function loop()
    for line in next_item do
      position, current = position + 1, line
      if started then
        started:set(position)
      end
      add(task(line))
      if now() > deadline then
        return
      end
    end
  end
  repeat
    local succeeded, err = pcall(loop)
    if not succeeded then
      failures[#failures + 1] =
        { position = position, item = current, message = core.error_message(err) }
    end
  until succeeded or not keep_going or now() > deadline
  return failures, position, core.now() - began
end

return item

--- Where a batch takes its items from: a list, or an iterator function.
local check = require("luapool.check")
local core = require("luapool.core")

-- An iterator that takes this long over one chunk may be waiting for its input.
local SLOW_SECONDS = 0.002

local CAN_CHANGE = { table = true, userdata = true, ["function"] = true }

local length_rule = check.integer(0)

---@class luapool.Items
---@field first integer the index of the first
---@field count integer
---@field values table<integer, any> with no metatable
---@field from integer where the first is in `values`

---@class luapool.Source
---@field list table?
---@field iterator function?
---@field total integer? unknown for an iterator
---@field taken integer
---@field is_exhausted boolean
---@field stall number? by how many seconds it was slow over its last items, if it was
local Source = {}
Source.__index = Source

---@param call string
---@param given table|function
---@return luapool.Source
function Source.new(call, given)
  if type(given) == "function" then
    return setmetatable({ iterator = given, taken = 0, is_exhausted = false }, Source)
  end
  local total = rawget(given, "n") or #given
  check.value(call, "the list's n", total, length_rule)
  if
    total == 0
    and rawget(given, "n") == nil
    and next(given) ~= nil
    and not getmetatable(given)
  then
    check.raise("%s: the table has keys, but no items from 1 on; pass a list", call)
  end
  total = math.tointeger(total)
  return setmetatable({ list = given, total = total, taken = 0, is_exhausted = total == 0 }, Source)
end

---An iterator may hand out the same object each time, so what can change is copied as it comes.
---What cannot be copied ends the chunk, and so is still the same when that is sent.
---@param items luapool.Items
---@param size integer
---@param pool luapool.Pool
function Source:iterate(items, size, pool)
  local values, began, next_look = items.values, core.now(), 1
  for item in self.iterator do
    local count = items.count + 1
    values[count], items.count = item, count
    if CAN_CHANGE[type(item)] then
      local crosses, copy = pcall(core.stash, item, pool)
      if not crosses then
        return
      end
      values[count] = copy
    end
    if count == next_look then
      local excess = core.now() - began - SLOW_SECONDS
      self.stall, next_look = excess > 0 and excess or nil, count + math.min(count, 64)
    end
    if count == size or self.stall then
      return
    end
  end
  self.is_exhausted = true
end

---Up to `size` items, and the error that the iterator raised after them, if it did.
---@param size integer
---@param pool luapool.Pool which they are for
---@return luapool.Items
---@return luapool.Error?
function Source:take(size, pool)
  local items = { first = self.taken + 1, count = 0, values = self.list or {}, from = 1 }
  local succeeded, err = true, nil
  if self.list then
    items.count = math.min(size, self.total - self.taken)
    if getmetatable(self.list) == nil then
      items.from = items.first
    else
      items.values = table.move(self.list, items.first, self.taken + items.count, 1, {})
    end
  else
    succeeded, err = xpcall(self.iterate, core.capture_error, self, items, size, pool)
  end
  self.taken = self.taken + items.count
  self.is_exhausted = self.is_exhausted or self.taken == self.total or not succeeded
  return items, not succeeded and core.capture_error(err) or nil
end

---For items that were the whole list, and have been cut short: the rest can be taken again.
---@param items luapool.Items
function Source:give_back(items)
  self.list, self.taken, self.is_exhausted = items.values, items.count, items.count == self.total
end

---@param items luapool.Items
---@param skipped integer
---@param count integer
---@return luapool.Items
function Source.part_of(items, skipped, count)
  local first, from = items.first + skipped, items.from + skipped
  return { first = first, count = count, values = items.values, from = from }
end

return Source

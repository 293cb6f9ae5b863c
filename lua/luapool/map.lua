--- pool:map and pool:imap.
local Batch = require("luapool.batch")
local Source = require("luapool.source")
local check = require("luapool.check")
local core = require("luapool.core")
local progress = require("luapool.progress")

local map = {}

-- How long earlier items get to fail too, so that the error is the same from run to run.
local GRACE_SECONDS = 0.02

---@class luapool.MapOptions
---@field chunk? integer items in each task; by measured time if not given
---@field keep_going? boolean collect errors instead of raising the first
---@field progress? boolean|fun(done: integer, total: integer?)
---@field window? integer imap: most items taken from the source and not yet yielded
---@field ordered? boolean imap: false yields items as they finish

local map_rules = { chunk = check.integer(1), keep_going = check.boolean, progress = progress.rule }

local imap_rules = { window = check.or_huge(check.integer(1)), ordered = check.boolean }
for name, rule in pairs(map_rules) do
  imap_rules[name] = rule
end

---@param landed luapool.Chunk
---@return luapool.Error?
local function first_error(landed)
  local earliest
  for _, err in pairs(landed.errors or {}) do
    earliest = earliest and earliest.index < err.index and earliest or err
  end
  return earliest
end

---@param batch luapool.Batch
---@param err luapool.Error
local function raise_earliest(batch, err)
  local deadline = core.now() + GRACE_SECONDS
  batch:stop_after(err.index)
  repeat
    local landed = batch:take(math.max(0, deadline - core.now()))
    err = landed and landed.first < err.index and first_error(landed) or err
  until not landed
  error(err, 0)
end

---@param target luapool.Submitter
---@param task luapool.Task
---@param list any[]
---@param given? luapool.MapOptions
---@return any[] results
---@return table<integer, luapool.Error>? errors
function map.map(target, task, list, given)
  check.receiver("map", target, "pool", "view")
  if type(list) == "function" then
    check.raise(
      "map: the list must be a table, got a function; %s",
      type(task) == "table" and "the task comes first" or "imap takes an iterator"
    )
  end
  check.value("map", "the list", list, check.table)
  local options = check.options("map", given, map_rules)
  local batch <close> = Batch.new("map", target, task, Source.new("map", list), options)
  local meter <close> = progress.new(options.progress, batch.source.total)
  batch:fill()
  local results, errors = core.new_list(batch.source.total), options.keep_going and {}
  batch.results = results
  local landed = batch:take()
  while landed do
    if landed.errors and errors then
      for _, err in pairs(landed.errors) do
        errors[err.index] = err
      end
    elseif landed.errors then
      raise_earliest(batch, first_error(landed) --[[@as luapool.Error]])
    end
    batch:release(landed)
    batch:fill()
    meter:add(landed.count)
    landed = batch:take()
  end
  results.n = batch.source.total
  if errors then
    return results, errors
  end
  return results
end

---The chunks of a batch, in the order of their items or as they finish.
---@param batch luapool.Batch
---@param is_ordered boolean
---@return fun(): luapool.Chunk?
local function chunks_of(batch, is_ordered)
  local early, expected = {}, 1
  return function()
    while not early[expected] do
      batch:fill()
      local landed = batch:take()
      if not landed or not is_ordered then
        return landed
      end
      early[landed.first] = landed
    end
    local landed = early[expected]
    early[expected], expected = nil, expected + landed.count
    return landed
  end
end

local source_rule = check.rule("a list or an iterator function", function(value)
  return type(value) == "table" or type(value) == "function"
end)

---@param target luapool.Submitter
---@param task luapool.Task
---@param source any[]|fun(): any
---@param given? luapool.MapOptions
---@param ... any what else a call such as io.lines(path) returned
---@return fun(): integer?, ...
---@return nil
---@return nil
---@return table closer
function map.imap(target, task, source, given, ...)
  check.receiver("imap", target, "pool", "view")
  check.value("imap", "the source", source, source_rule)
  if given ~= nil and select("#", ...) > 0 then
    check.raise(
      "imap: this iterator needs a state; pass the list itself, or a function of no arguments"
    )
  end
  local options = check.options("imap", given, imap_rules)
  local batch = Batch.new("imap", target, task, Source.new("imap", source), options)
  local meter = progress.new(options.progress, batch.source.total)
  local next_chunk = chunks_of(batch, options.ordered ~= false)
  local current, position, count, is_closed = nil, 0, 0, false
  local values, skipped, plain_count = {}, 0, 0 -- for a chunk in which each item has one result

  local function close()
    is_closed, position, plain_count = true, count, 0
    batch:close()
    meter:close()
  end

  local function advance()
    if current then
      batch:release(current)
    end
    meter:restore()
    current = not is_closed and next_chunk() or nil
    position, count = 0, current and current.count or 0
    if current then
      local is_plain = not current.packs and not current.errors
      values, skipped, plain_count = current.values, current.first - 1, is_plain and count or 0
      batch:fill()
      meter:add(count)
      meter:make_way()
    else
      close()
    end
  end

  local function iterate()
    local following = position + 1
    if following <= plain_count then
      position = following
      return skipped + following, values[following]
    elseif position == count then
      advance()
    end
    if not current then
      return nil
    end
    position = position + 1
    local index, packs, errors = skipped + position, current.packs, current.errors
    local pack, err = packs and packs[position], errors and errors[position]
    if pack then
      return index, table.unpack(pack, 1, pack.n)
    elseif not err then
      return index, values[position]
    elseif options.keep_going and not current.is_fatal then
      return index, nil, err
    end
    close()
    error(err, 0)
  end

  return iterate, nil, nil, setmetatable({}, { __close = close })
end

return map

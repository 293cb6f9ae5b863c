--- The worker's side of map and imap: one task that runs a stretch of items.
local core = require("luapool.core")
local exit = require("luapool.exit")

local chunk = {}

---@class luapool.ChunkPlan
---@field task luapool.Task|luapool.Share
---@field is_sealed boolean? the task comes as a share
---@field keep_going boolean?
---@field shares integer a worker claims one of so many parts of what is left
---@field keeps_all boolean? every result of an item, not just the first

---What a chunk gives back. Its tables are indexed by position in the chunk.
---@class luapool.ChunkOutcome
---@field values table<integer, any>
---@field errors table<integer, luapool.Error>
---@field packs table<integer, table> all results of the items that did not return exactly one

---Returns a `transfer` error, which is one item's, and raises anything else again.
---@param err any
---@return luapool.Error
function chunk.only_transfer(err)
  if not core.is_error(err) or err.kind ~= "transfer" then
    error(err, 0)
  end
  return err
end

---Each item gets an error object of its own, to carry its index.
---@param err luapool.Error
---@return luapool.Error
function chunk.copy_error(err)
  local copy = {}
  for key, value in next, err do
    copy[key] = value
  end
  return setmetatable(copy, getmetatable(err))
end

---@param message any
---@return luapool.Error
function chunk.soft_failure(message)
  local err = core.capture_error(message)
  err.traceback = nil -- nothing was raised, so it would only show this file
  return err
end

---@class luapool.ChunkRun
---@field count integer
---@field claimed integer how many of those the submitter can no longer recall
---@field cursor luapool.Counter? tells it so, if it might
---@field shares integer
---@field packs table<integer, table>? if every result is kept
---@field position fun(): integer follows the loop; as a closure over its local, it costs little

---Claims shrink towards the end, as chunks do.
---@param run luapool.ChunkRun
---@return boolean
local function claim_more(run)
  local claimed, left = run.claimed, run.count - run.claimed
  local wanted = claimed + left // run.shares + 1
  local succeeded = left > 0 and run.cursor:compare_and_set(claimed, wanted)
  run.claimed = succeeded and wanted or claimed
  return succeeded
end

---@param task function
---@param values table<integer, any>
---@param from integer
---@param run luapool.ChunkRun
---@return luapool.Error?
local function run_items(task, values, from, run)
  local position, packs, pack_unless_one = from, run.packs, core.pack_unless_one
  function run.position()
    return position
  end
  repeat
    for i = from, run.claimed do
      position = i
      local value, second
      if packs then
        value, second = pack_unless_one(task(values[i]))
      else
        value, second = task(values[i])
      end
      if not value and value == nil and second ~= nil then -- the first test is the quickest
        if not packs then
          return chunk.soft_failure(second)
        end
        packs[i] = second
      end
      values[i] = value
    end
    from = run.claimed + 1
  until not claim_more(run)
end

---Runs items from `from` until one fails, and returns that one's position and error.
---@param task function
---@param values table<integer, any>
---@param from integer
---@param run luapool.ChunkRun
---@return integer? position
---@return luapool.Error? err
local function run_until_failure(task, values, from, run)
  function run.position()
    return from
  end
  local _, err = xpcall(run_items, core.capture_error, task, values, from, run)
  return err and run.position(), err and chunk.copy_error(core.capture_error(err))
end

---Turns results that cannot cross into their items' errors, and such errors' values into text.
---@param outcome luapool.ChunkOutcome
---@param count integer
local function drop_what_cannot_cross(outcome, count)
  for i = 1, count do
    local crosses, refusal = pcall(core.seal, outcome.packs[i] or outcome.values[i], "the result")
    if not crosses then
      outcome.values[i], outcome.packs[i], outcome.errors[i] = nil, nil, core.capture_error(refusal)
    end
    local err = outcome.errors[i]
    if err and not pcall(core.seal, err, "the error") then
      err.value = err.message
    end
  end
end

---@param outcome luapool.ChunkOutcome
---@param count integer
---@return luapool.Share
local function seal(outcome, count)
  local rest = { errors = outcome.errors, packs = outcome.packs }
  return core.seal_all(core.slice(outcome.values, 1, count), rest)
end

---@param plan luapool.ChunkPlan
---@param sealed_at integer[]
---@param cursor luapool.Counter?
---@param count integer
---@param ... any the items
---@return luapool.Share outcome
---@return number seconds_per_item
function chunk.run(plan, sealed_at, cursor, count, ...)
  local items = { ... }
  local _ <close> = count > 1 and exit.confine() or nil
  local task = core.resolve_task(plan.is_sealed and core.unseal(plan.task) or plan.task)
  local ready = core.now()
  for _, position in ipairs(sealed_at) do
    items[position] = core.unseal(items[position])
  end
  local outcome, from = { values = items, errors = {}, packs = {} }, 1
  local run = {
    count = count,
    claimed = cursor and 1 or count,
    cursor = cursor,
    shares = plan.shares,
    packs = plan.keeps_all and outcome.packs or nil,
  }
  while from <= count do
    local position, err = run_until_failure(task, items, from, run)
    if not position then
      break
    end
    outcome.errors[position] = err
    from = plan.keep_going and position + 1 or count + 1
    for i = position, from - 1 do
      items[i] = nil
    end
  end
  count = run.claimed
  local crosses, sealed = pcall(seal, outcome, count)
  if not crosses then
    drop_what_cannot_cross(outcome, count)
    sealed = seal(outcome, count)
  end
  return sealed, (core.now() - ready) / count
end

return chunk

--- Opening a chunk of a map that has come back, and deciding what its failure means for each item.
local core = require("luapool.core")
local recall = require("luapool.recall")

local landing = {}

---Whether it failed before any item ran, for a reason that may lie with only one of them.
---@param flight luapool.Flight
---@param err luapool.Error
---@return boolean
local function may_arrive_in_parts(flight, err)
  local has_several = flight.items.count > 1 or flight.is_recalled == true
  return has_several and (err.kind == "transfer" or err.kind == "time_limit")
end

---Gives the error of a chunk's task to the items that had not ended. A time limit is the first
---one's alone, and the others go out again.
---@param batch luapool.Batch
---@param flight luapool.Flight
---@param chunk luapool.Chunk
---@param ended integer
---@param err any
local function fail_rest(batch, flight, chunk, ended, err)
  if flight.log and batch.keep_going and err.kind == "time_limit" and ended + 1 < chunk.count then
    chunk.count = ended + 1
    recall.send_rest(batch, flight.items, chunk.count, batch.pacing.workers)
  end
  for position = ended + 1, batch.keep_going and chunk.count or math.min(ended + 1, chunk.count) do
    chunk.errors = chunk.errors or {}
    chunk.errors[position] = core.copy_error(err)
  end
end

---Returns nil for a chunk that could not arrive, and has been sent again item by item.
---@param batch luapool.Batch
---@param flight luapool.Flight
---@return luapool.Chunk?
function landing.open(batch, flight)
  local items = flight.items
  local succeeded, outcome, seconds_per_item = flight.future:result()
  local values, first =
    batch.results or core.new_list(items.count), batch.results and items.first or 1
  local errors, packs, ended
  if succeeded then
    batch.pacing:learn(items.count, seconds_per_item, flight.sending_seconds)
  end
  if flight.log then
    errors, packs, ended = core.open_log(flight.log, values, first)
  elseif succeeded then
    succeeded, outcome, packs = pcall(core.open_chunk, outcome, values, first)
    errors, ended = succeeded and outcome or nil, 0
  end
  if not ended and may_arrive_in_parts(flight, outcome) then
    batch:release(items)
    return batch:launch_each(items)
  end
  local chunk =
    { first = items.first, count = items.count, values = values, errors = errors, packs = packs }
  if not succeeded then
    fail_rest(batch, flight, chunk, ended or 0, outcome)
  end
  return chunk
end

return landing

--- Taking items back from a chunk that has met a slow item, or is the last one running. Its worker
--- claims items through the chunk's cursor, so those that it has not claimed can go to others.
local Source = require("luapool.source")
local core = require("luapool.core")

local recall = {}

local SHORTEST_PATIENCE, LONGEST_PATIENCE = 0.001, 0.016
local MOST_LULLS_OF_A_WORKER = 64

---How long to wait for a chunk to finish first. It grows while they only sit in the queue.
---@param lulls integer
---@param copy_seconds number for the task, which each new chunk would pay on both sides
---@return number seconds
function recall.patience(lulls, copy_seconds)
  return math.min(SHORTEST_PATIENCE * 2 ^ lulls, LONGEST_PATIENCE) + 2 * copy_seconds
end

---A worker gives up on chunks that stay in the queue: exit can only tell that its task is stuck if
---it waits without a timeout.
---@param lulls integer
---@return boolean
function recall.is_worth_waking_for(lulls)
  return lulls < MOST_LULLS_OF_A_WORKER or not core.worker()
end

---@param batch luapool.Batch
---@return luapool.Flight[]
function recall.candidates(batch)
  local flights = {}
  for _, flight in pairs(batch.is_stopped and {} or batch.flying) do
    flights[#flights + 1] = flight.cursor and flight or nil
  end
  return flights
end

---Cuts a chunk's items short, and sends the others again in so many parts.
---@param batch luapool.Batch
---@param items luapool.Items
---@param kept integer
---@param parts integer
function recall.send_rest(batch, items, kept, parts)
  local count = items.count
  items.count, batch.outstanding = kept, batch.outstanding - (count - kept)
  if count == batch.source.total and not batch.unexpiring_target then
    return batch.source:give_back(items) -- a wrong guess, so the pacing starts afresh
  end
  local size = math.max(1, (count - kept + parts - 1) // parts)
  for skipped = kept, count - 1, size do
    batch:send(Source.part_of(items, skipped, math.min(size, count - skipped)), true)
  end
end

---@param batch luapool.Batch
---@param flight luapool.Flight
---@param parts integer
local function share_out(batch, flight, parts)
  local count = flight.items.count
  local claimed = flight.cursor:add(count) - count -- which also makes each later claim fail
  flight.cursor, flight.is_recalled = nil, true
  recall.send_rest(batch, flight.items, claimed, parts)
end

---A pool that has shut down would refuse the items. Returns whether any chunk was recalled.
---@param batch luapool.Batch
---@param flights luapool.Flight[]
---@return boolean
function recall.from_running(batch, flights)
  local has_recalled = false
  for _, flight in ipairs(flights) do
    if flight.future:status() == "running" and batch.pool:state() == "running" then
      share_out(batch, flight, math.max(2, batch.pacing.width // #flights))
      has_recalled = true
    end
  end
  return has_recalled
end

return recall

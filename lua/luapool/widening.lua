--- How many workers a map keeps busy on a pool that can grow: as many as its items' waits leave
--- CPU time for, which is what pool:advise() reckons.
local core = require("luapool.core")
local sizing = require("luapool.sizing")

-- A look takes longer the more workers there are, and holds the pool's lock.
local TIME_BETWEEN_LOOKS_OVER_THEIR_COST = 10
local SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.004, 0.1

---@class luapool.Widening
---@field pool luapool.Pool
---@field interval number doubles while the width suffices
---@field look_at number
---@field last luapool.Observation?
local Widening = {}
Widening.__index = Widening

---@param pool luapool.Pool
---@return luapool.Widening
function Widening.new(pool)
  local look_at = core.now() + SHORTEST_INTERVAL
  return setmetatable({ pool = pool, interval = SHORTEST_INTERVAL, look_at = look_at }, Widening)
end

---Whether more workers than that would be of use. It only looks now and then.
---@param width integer
---@return boolean
function Widening:wants_more_than(width)
  local began = core.now()
  if began < self.look_at then
    return false
  end
  local observed = core.observe(self.pool, math.huge, true)
  local advice = self.last and sizing.advice_between(observed, self.last)
  local wants_more = advice ~= nil and advice.threads > width
  local has_enough = advice ~= nil and not wants_more
  self.interval = has_enough and math.min(2 * self.interval, LONGEST_INTERVAL) or SHORTEST_INTERVAL
  local cost = core.now() - began
  self.last = observed
  self.look_at = began + math.max(self.interval, TIME_BETWEEN_LOOKS_OVER_THEIR_COST * cost)
  return wants_more
end

return Widening

--- How many items go into each chunk of a map, from the times that earlier chunks took.
local core = require("luapool.core")

local max, min = math.max, math.min

local LARGEST_GIVEN_CHUNK = 100000 -- items travel on the Lua stack
local LARGEST_TIMED_CHUNK = 1024 -- each late item has the rest copied again
local MOST_WORKERS = 1024
local MOST_HELD_OVER_FLYING = 4

-- Long enough to hide the cost of a task, short enough to share work out evenly.
local CHUNK_SECONDS = 0.006

-- A list is in memory already, but an iterator's items are there only because a chunk has them.
local LARGEST_CHUNK_OF_LIST, LARGEST_CHUNK_OF_ITERATOR = 32768, 8192

-- A pool that can grow needs shorter ones, or computing alone would have it grow.
local CHUNK_SECONDS_WHILE_GROWING = 0.001

-- Below this a chunk costs more than sharing out gains.
local SHORTEST_SECONDS = 0.0005

-- A list that took no longer, apart from what any chunk costs, was not worth sharing out.
local QUICK_SECONDS, SECONDS_OF_ANY_CHUNK = 0.0001, 0.00001
local MOST_QUICK_TASKS = 256

---For tasks whose last list was quick, its length.
---@type table<string, integer>
local quick_lengths, quick_count = {}, 0

---@class luapool.Pacing
---@field workers integer that the pool may have
---@field width integer workers that the batch keeps busy now
---@field total integer?
---@field window number
---@field fixed_size integer?
---@field is_timed boolean
---@field copy_seconds number for the task
---@field can_recall boolean whether the submitter may take items back from a chunk
---@field may_lump boolean whether to count on that, and keep a list's chunks from getting too short
---@field task_name string
---@field timed_items integer
---@field timed_seconds number
---@field size integer? by measured time
---@field least_size integer?
local Pacing = {}
Pacing.__index = Pacing

---@param pool luapool.Pool
---@param settings luapool.TaskOptions
---@param options luapool.MapOptions
---@param total integer? unknown for an iterator
---@param task { name: string, copy_seconds: number }
---@return luapool.Pacing
function Pacing.new(pool, settings, options, total, task)
  local least, most, limits_memory = core.limits(pool)
  local workers = min(most, MOST_WORKERS)
  local width = min(workers, max(least, 1))
  local is_timed = (settings.time_limit or math.huge) < math.huge
  local largest = is_timed and LARGEST_TIMED_CHUNK or LARGEST_GIVEN_CHUNK
  local window = options.window or math.huge
  local worker = core.worker()
  -- The other items of a chunk would count against each one's memory. Behind a late item, whole
  -- chunks would expire; and a worker cannot recall from a chunk that it runs itself.
  local goes_singly = limits_memory
    or is_timed
      and ((settings.expires or math.huge) < math.huge or worker and worker.pool == pool)
  local fixed_size = goes_singly and 1
    or options.chunk and math.tointeger(min(options.chunk, largest, window))
  local can_recall = workers > 1 and not fixed_size -- one worker keeps the items' order
  -- A pool needs many chunks in order to grow.
  local may_lump = can_recall and total ~= nil and width == workers and not worker
  return setmetatable({
    workers = workers,
    width = width,
    total = total,
    window = window,
    fixed_size = fixed_size,
    is_timed = is_timed,
    copy_seconds = task.copy_seconds,
    task_name = task.name,
    timed_items = 0,
    timed_seconds = 0,
    can_recall = can_recall,
    may_lump = may_lump,
  }, Pacing)
end

---@return boolean
function Pacing:can_widen()
  return self.width < self.workers
end

function Pacing:widen()
  self.width = min(self.workers, 2 * self.width)
end

---Whether to send another chunk. Those that have finished may pile up behind a slow one that an
---ordered imap waits for, while the workers go on.
---@param flying integer chunks in the pool
---@param held integer chunks that have been taken and not yet used
---@return boolean
function Pacing:has_room(flying, held)
  local is_dear_trial = not (self.size or self.fixed_size) and self.copy_seconds > SHORTEST_SECONDS
  local most = is_dear_trial and self.width or 2 * self.width + 2
  return self.window < math.huge or flying < most and held < MOST_HELD_OVER_FLYING * most
end

---Whether the list is to go as one chunk. Only a list that proves quick allows another guess.
---@return boolean
function Pacing:guess()
  local length = self.may_lump and quick_lengths[self.task_name] or 0
  if length > 0 then
    quick_lengths[self.task_name] = 0
  end
  return length > 0 and self.total <= min(2 * length, self.window)
end

function Pacing:remember_as_quick()
  if not quick_lengths[self.task_name] then
    if quick_count == MOST_QUICK_TASKS then
      quick_lengths, quick_count = {}, 0
    end
    quick_count = quick_count + 1
  end
  quick_lengths[self.task_name] = self.total
end

---Chunks shrink towards the end of a list, so that dear items there are shared out too. Where that
---would make them too short, they stay longer, and the batch recalls their items if need be.
---@param taken integer items so far
---@return integer
function Pacing:next_size(taken)
  if taken == 0 and self:guess() then
    return self.total
  end
  if self.fixed_size or not self.size then
    return self.fixed_size or 1
  end
  local total, width = self.total, self.width
  local most = math.tointeger(min(self.window, 1 << 30) // (2 * width))
  local share = total and (total - taken) // (4 * width) or self.size
  local least = self.may_lump and min(self.least_size, (total + width - 1) // width, most) or 1
  return max(1, least, min(self.size, share, most))
end

---@param seconds number
---@param seconds_per_item number
---@return integer
function Pacing:fitting(seconds, seconds_per_item)
  local largest = self.is_timed and LARGEST_TIMED_CHUNK
    or self.total and LARGEST_CHUNK_OF_LIST
    or LARGEST_CHUNK_OF_ITERATOR
  return math.floor(max(1, min(seconds / (seconds_per_item + 1e-9), largest)))
end

---@param count integer
---@param seconds_per_item number
---@param sending_seconds number
function Pacing:resize(count, seconds_per_item, sending_seconds)
  local seconds = self:can_widen() and CHUNK_SECONDS_WHILE_GROWING or CHUNK_SECONDS
  local grown = max(self.size or 1, 4 * count)
  local worth_a_copy = 10 * self.copy_seconds
  local sending_per_item = max(0, sending_seconds - self.copy_seconds) / count
  self.size = min(grown, self:fitting(max(seconds, worth_a_copy), seconds_per_item))
  self.least_size =
    self:fitting(max(SHORTEST_SECONDS, worth_a_copy), seconds_per_item + sending_per_item)
end

---@param count integer
---@param seconds_per_item number in the worker
---@param sending_seconds number for the whole chunk
function Pacing:learn(count, seconds_per_item, sending_seconds)
  if self.fixed_size then
    return
  end
  local spent = count * seconds_per_item + sending_seconds - SECONDS_OF_ANY_CHUNK
  self.timed_items = self.timed_items + count
  self.timed_seconds = self.timed_seconds + (spent > 0 and spent or 0)
  if self.timed_items ~= self.total then
    self:resize(count, seconds_per_item, sending_seconds)
  elseif self.may_lump and self.timed_seconds < QUICK_SECONDS then
    self:remember_as_quick()
  end
end

return Pacing

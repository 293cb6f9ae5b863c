--- The submitter's side of map and imap: cuts items into chunks, keeps a bounded number of them in
--- the pool, and hands them back as they finish.
local check = require("luapool.check")
local chunk = require("luapool.chunk")
local core = require("luapool.core")

-- Long enough to hide the cost of a task, short enough to share work out evenly.
local CHUNK_SECONDS = 0.006
local LARGEST_CHUNK = 8192
local LARGEST_GIVEN_CHUNK = 100000 -- items travel on the Lua stack
local MOST_WORKERS = 1024

-- When no chunk finishes for this long, a pool that can grow is given more of them. Its chunks have
-- to be shorter, or computing alone would have it grow.
local LULL_SECONDS = 0.004
local CHUNK_SECONDS_WHILE_GROWING = 0.001

---@class luapool.Chunk: luapool.ChunkOutcome
---@field first integer the index of its first item
---@field count integer
---@field is_fatal boolean? its error ends the whole batch, even with `keep_going`

---@class luapool.Batch
---@field target luapool.View
---@field plan luapool.ChunkPlan
---@field source luapool.Source
---@field outstanding integer items taken and not yet released
---@field held integer chunks taken and not yet released
---@field is_stopped boolean?
---@field workers integer that the pool may have
---@field width integer workers that the batch keeps busy now
---@field size integer of the next chunk, by measured time
---@field least_seconds number for a chunk to be worth the copy of its task
---@field fixed_size integer?
---@field window number
---@field flying table<integer, { items: luapool.Items, future: luapool.Future }> by first index
---@field landed luapool.Chunk[] finished without reaching the pool
---@field results table? takes the values by index, instead of each chunk by position
---@field mailbox luapool.Mailbox
local Batch = {}
Batch.__index = Batch

---A map is over before the program can change what its task names, so the task travels with each
---chunk, and shares parts with its items. An imap's is copied now.
---@param call "map"|"imap"
---@param target luapool.Submitter
---@param task luapool.Task
---@param source luapool.Source
---@param options luapool.MapOptions
---@return luapool.Batch
function Batch.new(call, target, task, source, options)
  local pool, settings = core.view_parts(target)
  local name = check.on_behalf_of(call, core.describe_task, task)
  local began, limits, is_lazy = core.now(), core.settings(pool), call == "imap"
  local sealed, label = core.seal(task, "the task", pool)
  local workers = math.min(math.max(limits.max, limits.autosize[2]), MOST_WORKERS)
  settings = settings or {}
  -- A limit stops a whole task, so each item has to be one.
  local is_limited = limits.memory_limit > 0 or (settings.time_limit or math.huge) < math.huge
  return setmetatable({
    least_seconds = 10 * (core.now() - began),
    target = target:with({ name = settings.name or label or name:sub(1, 200) }),
    plan = {
      task = is_lazy and sealed or task,
      is_sealed = is_lazy,
      keeps_all = is_lazy,
      keep_going = options.keep_going,
    },
    source = source,
    outstanding = 0,
    held = 0,
    workers = workers,
    width = math.min(workers, math.max(limits.core, 1)),
    size = 1,
    fixed_size = is_limited and 1 or options.chunk and math.min(options.chunk, LARGEST_GIVEN_CHUNK),
    window = options.window or math.huge,
    flying = {},
    landed = {},
    mailbox = core.mailbox(true),
  }, Batch)
end

---Chunks shrink towards the end of a list, so that dear items there are shared out too.
---@return integer
function Batch:next_size()
  local size, source = self.fixed_size, self.source
  if not size then
    local share = source.total and (source.total - source.taken) // (4 * self.width) or self.size
    size =
      math.max(1, math.min(self.size, share, math.min(self.window, 1 << 30) // (2 * self.width)))
  end
  return math.tointeger(math.min(size, self.window)) or 1
end

---@param first integer
---@param err luapool.Error
---@param is_fatal? boolean
function Batch:land_failure(first, err, is_fatal)
  self.held, self.outstanding = self.held + 1, self.outstanding + 1
  self.is_stopped = self.is_stopped or not self.plan.keep_going
  local failed =
    { first = first, count = 1, values = {}, packs = {}, errors = { err }, is_fatal = is_fatal }
  table.insert(self.landed, failed)
end

---Returns the error if the items cannot cross.
---@param items luapool.Items
---@return luapool.Error?
function Batch:launch(items)
  local launched, future = pcall(
    core.submit_watched,
    self.target,
    self.mailbox,
    items.first,
    chunk.run,
    self.plan,
    items.sealed_at,
    items.count,
    core.slice(items.values, items.from, items.count)
  )
  if not launched then
    return chunk.only_transfer(future)
  end
  self.flying[items.first] = { items = items, future = future }
  self.held, self.outstanding = self.held + 1, self.outstanding + items.count
end

---Sends the items one by one, so that only those that cannot cross fail.
---@param items luapool.Items
function Batch:launch_each(items)
  local is_sealed = {}
  for _, position in ipairs(items.sealed_at) do
    is_sealed[position] = true
  end
  for i = 1, items.count do
    local index, value = items.first + i - 1, items.values[items.from + i - 1]
    local err = self:launch({
      first = index,
      count = 1,
      values = { value },
      from = 1,
      sealed_at = { is_sealed[i] and 1 },
    })
    if err then
      local crosses, refusal = pcall(core.seal, value, ("item #%d"):format(index))
      self:land_failure(index, crosses and err or core.capture_error(refusal))
      if not self.plan.keep_going then
        return
      end
    end
  end
end

---Before asking a slow source for more, gives what is under way a moment to come back.
---@return boolean
function Batch:has_results_to_show()
  return self.source.is_slow == true
    and self.held > 0
    and (not next(self.flying) or self.mailbox:wait(LULL_SECONDS) > 0)
end

function Batch:fill()
  while not (self.is_stopped or self.source.is_exhausted) do
    local size = self:next_size()
    local most_held = self.window < math.huge and math.huge or 2 * self.width + 2
    if
      self.held >= most_held
      or self.outstanding + size > self.window
      or self:has_results_to_show()
    then
      return
    end
    local items, source_error = self.source:take(size)
    if items.count > 0 and self:launch(items) then
      self:launch_each(items)
    end
    if source_error then
      self:land_failure(items.first + items.count, source_error, true)
    end
  end
end

---@param count integer
---@param seconds_per_item number
function Batch:learn(count, seconds_per_item)
  local seconds = self.width < self.workers and CHUNK_SECONDS_WHILE_GROWING or CHUNK_SECONDS
  local fitting = math.max(seconds, self.least_seconds) // (seconds_per_item + 1e-9)
  local grown = math.max(self.size, 4 * count)
  self.size = math.tointeger(math.max(1, math.min(fitting, grown, LARGEST_CHUNK))) or 1
end

---Returns nil for a chunk that could not arrive, and has been sent again item by item.
---@param items luapool.Items
---@param future luapool.Future
---@return luapool.Chunk?
function Batch:open(items, future)
  local succeeded, outcome, seconds_per_item = future:result()
  local values = self.results or core.new_list(items.count)
  if succeeded then
    self:learn(items.count, seconds_per_item)
    succeeded, outcome = pcall(core.unseal_into, outcome, values, self.results and items.first or 1)
  elseif outcome.kind == "transfer" and items.count > 1 then
    self:release(items)
    return self:launch_each(items)
  end
  local landed = succeeded and outcome or { errors = {}, packs = {} }
  for i = 1, succeeded and 0 or self.plan.keep_going and items.count or 1 do
    landed.errors[i] = chunk.copy_error(core.capture_error(outcome))
  end
  landed.first, landed.count, landed.values = items.first, items.count, values
  return landed
end

---On a worker, runs one of the chunks rather than wait for them. Returns whether it did.
---@return boolean
function Batch:help()
  local oldest = math.huge
  for first, flying in pairs(core.worker() and self.flying or {}) do
    oldest = flying.future:status() == "pending" and math.min(oldest, first) or oldest
  end
  local flying = self.flying[oldest]
  if flying then
    core.help(flying.future)
  end
  return flying ~= nil and flying.future:status() ~= "pending"
end

function Batch:wait()
  local can_widen = self.width < self.workers and not self.source.is_exhausted
  if not self:help() and self.mailbox:wait(can_widen and LULL_SECONDS or nil) == 0 then
    self.width = math.min(self.workers, 2 * self.width)
    self:fill()
  end
end

---The next chunk to finish, or nil if none is left or none finishes in time.
---@param timeout? number
---@return luapool.Chunk?
function Batch:take(timeout)
  local landed = table.remove(self.landed, 1)
  while not landed and next(self.flying) do
    local first = self.mailbox:take()
    local flying = self.flying[first]
    if flying then
      self.flying[flying.items.first] = nil
      landed = self:open(flying.items, flying.future) or table.remove(self.landed, 1)
    elseif not timeout then
      self:wait()
    elseif self.mailbox:wait(timeout) == 0 then
      return nil
    end
  end
  for position, err in pairs(landed and landed.errors or {}) do
    err.index = landed.first + position - 1
  end
  return landed
end

---The chunk has been used, so more items may be taken.
---@param used { count: integer }
function Batch:release(used)
  self.held, self.outstanding = self.held - 1, self.outstanding - used.count
end

---Stops the chunks that start after `index`.
---@param index integer
function Batch:stop_after(index)
  self.is_stopped = true
  for _, method in ipairs({ "cancel", "interrupt" }) do -- so that no worker moves on to another
    for first, flying in pairs(self.flying) do
      if first > index then
        flying.future[method](flying.future)
      end
    end
  end
end

function Batch:close()
  self.mailbox:close()
  self.is_stopped, self.flying, self.landed = true, {}, {}
end

Batch.__close = Batch.close

return Batch

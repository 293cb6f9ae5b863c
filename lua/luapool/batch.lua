--- The submitter's side of map and imap: cuts items into chunks, keeps a bounded number of them in
--- the pool, and hands them back as they finish.
local chunk = require("luapool.chunk")
local core = require("luapool.core")

-- Long enough to hide the cost of a task, short enough to share work out evenly.
local CHUNK_SECONDS = 0.001
local LARGEST_CHUNK = 8192
local MOST_IN_FLIGHT = 2048

---@class luapool.Chunk: luapool.ChunkOutcome
---@field first integer the index of its first item
---@field count integer
---@field future luapool.Future?
---@field is_fatal boolean? its error ends the whole batch, even with `keep_going`

---@class luapool.Batch
---@field target luapool.View
---@field plan luapool.ChunkPlan
---@field source table|function
---@field total integer? unknown for an iterator
---@field taken integer items taken from the source
---@field outstanding integer items taken and not yet released
---@field is_exhausted boolean?
---@field workers integer
---@field size integer of the next chunk, by measured time
---@field fixed_size integer?
---@field window number
---@field flying table<integer, luapool.Chunk> by first index
---@field held integer chunks taken and not yet released
---@field landed luapool.Chunk[] finished without reaching the pool
---@field mailbox luapool.Mailbox
local Batch = {}
Batch.__index = Batch

---@param target luapool.Submitter
---@param task luapool.Task
---@param source table|function
---@param options luapool.MapOptions
---@param keeps_all boolean
---@return luapool.Batch
function Batch.new(target, task, source, options, keeps_all)
  local pool, settings = core.view_parts(target)
  local name = core.describe_task(task)
  local sealed, label = core.seal(task, "the task", pool)
  local limits = core.settings(pool)
  settings = settings or {}
  -- A limit stops a whole task, so each item has to be one.
  local is_limited = limits.memory_limit > 0 or (settings.time_limit or math.huge) < math.huge
  return setmetatable({
    target = target:with({ name = settings.name or label or name:sub(1, 200) }),
    plan = { task = sealed, keep_going = options.keep_going, keeps_all = keeps_all },
    source = source,
    total = type(source) == "table" and (math.tointeger(rawget(source, "n")) or #source) or nil,
    taken = 0,
    outstanding = 0,
    workers = math.min(math.max(limits.max, limits.autosize[2]), MOST_IN_FLIGHT // 2),
    size = 1,
    fixed_size = is_limited and 1 or options.chunk,
    window = options.window or math.huge,
    flying = {},
    held = 0,
    landed = {},
    mailbox = core.mailbox(),
  }, Batch)
end

---Chunks shrink towards the end of a list, so that dear items there are shared out too.
---@return integer
function Batch:next_size()
  local size = self.fixed_size
  if not size then
    local share = self.total and (self.total - self.taken) // (4 * self.workers) or self.size
    size =
      math.max(1, math.min(self.size, share, math.min(self.window, 1 << 30) // (2 * self.workers)))
  end
  return math.tointeger(math.min(size, self.window, (self.total or math.huge) - self.taken)) or 1
end

---@param first integer
---@param err luapool.Error
---@param is_fatal? boolean
function Batch:land_failure(first, err, is_fatal)
  self.held = self.held + 1
  self.outstanding = self.outstanding + 1
  self.is_exhausted = self.is_exhausted or is_fatal or not self.plan.keep_going
  local failed =
    { first = first, count = 1, values = {}, packs = {}, errors = { err }, is_fatal = is_fatal }
  table.insert(self.landed, failed)
end

---@param items table
---@param size integer
---@return integer count
---@return luapool.Error? err
function Batch:pull(items, size)
  local source, count = self.source, 0
  if type(source) == "table" then
    table.move(source, self.taken + 1, self.taken + size, 1, items)
    return size
  end
  local succeeded, err = xpcall(function()
    for item in source do
      count = count + 1
      items[count] = item
      if count == size then
        return
      end
    end
    self.is_exhausted = true
  end, core.capture_error)
  return count, not succeeded and core.capture_error(err) or nil
end

---@param first integer
---@param items table
---@param count integer
function Batch:launch(first, items, count)
  local future = core.submit_waiting(self.target, chunk.run, self.plan, items, count)
  self.flying[first] = { first = first, count = count, future = future }
  self.held = self.held + 1
  self.outstanding = self.outstanding + count
  self.mailbox:watch(future, first)
end

---Sends the items one by one, so that only those that cannot cross fail.
---@param first integer
---@param items table
---@param count integer
function Batch:launch_each(first, items, count)
  for i = 1, count do
    local crosses, err = pcall(core.seal, items[i], ("item #%d"):format(first + i - 1))
    if crosses then
      self:launch(first + i - 1, { items[i] }, 1)
    else
      self:land_failure(first + i - 1, core.capture_error(err))
      if not self.plan.keep_going then
        return
      end
    end
  end
end

---@param size integer
function Batch:send(size)
  local first, items = self.taken + 1, {}
  local count, source_error = self:pull(items, size)
  self.taken = self.taken + count
  if count > 0 then
    local launched, err = pcall(self.launch, self, first, items, count)
    if not launched and core.is_error(err) and err.kind == "transfer" then
      self:launch_each(first, items, count)
    elseif not launched then
      error(err, 0)
    end
  end
  if source_error then
    self:land_failure(first + count, source_error, true)
  end
end

function Batch:fill()
  while not self.is_exhausted and self.taken ~= self.total do
    local size = self:next_size()
    local most_held = self.window < math.huge and math.huge or 2 * self.workers + 2
    if self.held >= most_held or self.outstanding + size > self.window then
      return
    end
    self:send(size)
  end
end

---@param landed luapool.Chunk
---@param seconds_per_item number
---@param seconds_to_start number
function Batch:learn(landed, seconds_per_item, seconds_to_start)
  local fitting = math.max(CHUNK_SECONDS, 10 * seconds_to_start) // (seconds_per_item + 1e-9)
  local grown = math.max(self.size, 4 * landed.count)
  self.size = math.tointeger(math.max(1, math.min(fitting, grown, LARGEST_CHUNK))) or 1
end

---@param err luapool.Error
---@return luapool.Error
local function copy_error(err)
  return core.unseal((core.seal(err, "the error")))
end

---@param landed luapool.Chunk
function Batch:open(landed)
  local succeeded, outcome, seconds_per_item, seconds_to_start = landed.future:result()
  if succeeded then
    self:learn(landed, seconds_per_item, seconds_to_start)
    succeeded, outcome = pcall(core.unseal, outcome)
  end
  if succeeded then
    landed.values, landed.errors, landed.packs = outcome.values, outcome.errors, outcome.packs
    return
  end
  landed.values, landed.errors, landed.packs = {}, {}, {}
  for i = 1, self.plan.keep_going and landed.count or 1 do
    landed.errors[i] = copy_error(core.capture_error(outcome))
  end
end

---On a worker, runs one of the chunks rather than wait for them.
function Batch:help()
  local oldest
  for first, flying in pairs(self.flying) do
    if flying.future:status() == "pending" and (not oldest or first < oldest.first) then
      oldest = flying
    end
  end
  if oldest then
    core.help(oldest.future)
  end
  return oldest and oldest.future:status() ~= "pending"
end

---The next chunk to finish, or nil if none is left or none finishes in time.
---@param timeout? number
---@return luapool.Chunk?
function Batch:take(timeout)
  local landed = table.remove(self.landed, 1)
  while not landed and next(self.flying) do
    local first = self.mailbox:take()
    if first then
      landed, self.flying[first] = self.flying[first], nil
      self:open(landed)
    elseif
      not (not timeout and core.worker() and self:help()) and self.mailbox:wait(timeout) == 0
    then
      return nil
    end
  end
  for position, err in pairs(landed and landed.errors or {}) do
    err.index = landed.first + position - 1
  end
  return landed
end

---The chunk has been used, so more items may be taken.
---@param landed luapool.Chunk
function Batch:release(landed)
  self.held = self.held - 1
  self.outstanding = self.outstanding - landed.count
end

---Stops the chunks that start after `index`.
---@param index integer
function Batch:stop_after(index)
  self.is_exhausted = true
  for _, method in ipairs({ "cancel", "interrupt" }) do -- so that no worker moves on to another
    for first, flying in pairs(self.flying) do
      if first > index then
        flying.future[method](flying.future)
      end
    end
  end
end

function Batch:close()
  self:stop_after(0)
  for first, flying in pairs(self.flying) do
    flying.future:result() -- it has settled, and its caller has another error or wants none
    self.flying[first] = nil
  end
  self.landed = {}
  self.mailbox:close()
end

Batch.__close = Batch.close

return Batch

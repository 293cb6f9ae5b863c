--- The submitter's side of map and imap: cuts items into chunks, keeps a bounded number of them in
--- the pool, and hands them back as they finish.
local Pacing = require("luapool.pacing")
local Source = require("luapool.source")
local check = require("luapool.check")
local core = require("luapool.core")
local landing = require("luapool.landing")
local recall = require("luapool.recall")

-- When no chunk finishes for this long, a pool that can grow is given more of them.
local LULL_SECONDS = 0.004

-- A source that is only busy hardly stalls, and is best read while the workers are busy too.
local PATIENT_SHARE_OF_STALL = 1 / 16

local NOTHING = {}

---@class luapool.Flight
---@field items luapool.Items
---@field future luapool.Future
---@field sending_seconds number
---@field cursor luapool.Counter? the position of the last item that the worker has claimed
---@field log luapool.Channel? gets each item's outcome as it ends, under a time limit
---@field is_recalled boolean? so it has carried more items than are its own

---A finished chunk. Its tables are indexed by position in it.
---@class luapool.Chunk
---@field first integer the index of its first item
---@field count integer
---@field values table<integer, any>
---@field errors table<integer, luapool.Error>? if it has any
---@field packs table<integer, table>? all results of the items that did not return exactly one
---@field is_fatal boolean? its error ends the whole batch, even with `keep_going`

---@class luapool.Batch
---@field target luapool.Submitter
---@field unexpiring_target luapool.Submitter? for the rest of a chunk that started in time
---@field task luapool.Task|luapool.Share
---@field is_lazy boolean its task is a share, and every result of an item is kept
---@field keep_going boolean?
---@field source luapool.Source
---@field outstanding integer items taken and not yet released
---@field held integer chunks taken and not yet released
---@field is_stopped boolean?
---@field pool luapool.Pool
---@field pacing luapool.Pacing
---@field lulls integer in a row, in which nothing finished and nothing could be recalled
---@field flying table<integer, luapool.Flight> by first index
---@field landed luapool.Chunk[] finished without reaching the pool
---@field results table? takes the values by index, instead of each chunk by position
---@field mailbox luapool.Mailbox watches the flying chunks
---@field widening luapool.Widening?
local Batch = {}
Batch.__index = Batch

---@param call string
---@param task luapool.Task
---@param pool luapool.Pool
---@return luapool.Share
---@return { name: string, copy_seconds: number }
local function seal_task(call, task, pool)
  local name = type(task) ~= "function" and check.on_behalf_of(call, core.describe_task, task)
  local began = core.now()
  local sealed, label = core.seal(task, "the task", pool)
  local seconds = core.now() - began
  name = label or (name or core.describe_task(task)):sub(1, 200)
  return sealed, { name = name, copy_seconds = seconds }
end

---The last one for each target, since chunks from one view are cheaper to address.
---@type table<luapool.Submitter, { name: string, view: luapool.View }>
local named_views = setmetatable({}, { __mode = "k" })

---@param target luapool.Submitter
---@param name string
---@return luapool.View
local function named_view(target, name)
  local last = named_views[target]
  if not last or last.name ~= name then
    last = { name = name, view = target:with({ name = name }) }
    named_views[target] = last
  end
  return last.view
end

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
  local sealed, known = seal_task(call, task, pool)
  if not (settings and settings.name) then
    target = named_view(target, known.name)
  end
  return setmetatable({
    pool = pool,
    pacing = Pacing.new(pool, settings or NOTHING, options, source.total, known),
    lulls = 0,
    target = target,
    unexpiring_target = settings and settings.expires and target:with({ expires = math.huge }),
    task = call == "imap" and sealed or task,
    is_lazy = call == "imap",
    keep_going = options.keep_going,
    source = source,
    outstanding = 0,
    held = 0,
    flying = {},
    landed = {},
    mailbox = core.mailbox(true),
  }, Batch)
end

---@param first integer
---@param err luapool.Error
---@param is_fatal? boolean
function Batch:land_failure(first, err, is_fatal)
  self.held, self.outstanding = self.held + 1, self.outstanding + 1
  self.is_stopped = self.is_stopped or not self.keep_going
  local failed = { first = first, count = 1, values = {}, errors = { err }, is_fatal = is_fatal }
  table.insert(self.landed, failed)
end

---Returns the error if the items cannot cross.
---@param items luapool.Items
---@param is_resent? boolean
---@return luapool.Error?
function Batch:launch(items, is_resent)
  local began, pacing, has_several = core.now(), self.pacing, items.count > 1
  local cursor = has_several and pacing.can_recall and core.counter(1) or nil
  local log = has_several and pacing.is_timed and core.channel(math.huge) or nil
  local launched, future = pcall(
    is_resent and core.resubmit_watched or core.submit_watched,
    is_resent and self.unexpiring_target or self.target,
    self.mailbox,
    items.first,
    "luapool.core.run_chunk",
    self.task,
    cursor,
    log,
    self.is_lazy,
    self.keep_going,
    core.slice(items.values, items.from, items.count)
  )
  if not launched then
    return check.only_transfer(future)
  end
  self.flying[items.first] = {
    items = items,
    future = future,
    cursor = cursor,
    log = log,
    sending_seconds = core.now() - began,
  }
  self.held, self.outstanding = self.held + 1, self.outstanding + items.count
end

---Sends the items one by one, so that only those that cannot cross fail.
---@param items luapool.Items
function Batch:launch_each(items)
  for i = 1, items.count do
    local item = Source.part_of(items, i - 1, 1)
    local index, value, err = item.first, item.values[item.from], self:launch(item)
    if err then
      local crosses, refusal = pcall(core.seal, value, ("item #%d"):format(index))
      self:land_failure(index, crosses and err or core.capture_error(refusal))
      if not self.keep_going then
        return
      end
    end
  end
end

---@param items luapool.Items
---@param is_resent? boolean
function Batch:send(items, is_resent)
  if items.count > 0 and self:launch(items, is_resent) then
    self:launch_each(items)
  end
end

---Before asking a slow source for more, gives what is under way a moment to come back.
---@return boolean
function Batch:has_results_to_show()
  local stall = self.source.stall
  if not stall or self.held == 0 then
    return false
  end
  local patience = math.min(LULL_SECONDS, PATIENT_SHARE_OF_STALL * stall)
  return not next(self.flying) or self.mailbox:wait(patience) > 0
end

---One worker keeps the items' order, so nothing may queue behind a chunk that might go out again.
---@return boolean
function Batch:must_keep_order()
  for _, flight in pairs(self.pacing.workers == 1 and self.flying or NOTHING) do
    if flight.log then
      return true
    end
  end
  return false
end

function Batch:fill()
  local pacing, source = self.pacing, self.source
  while
    not (self.is_stopped or source.is_exhausted) and pacing:has_room(#self.mailbox, self.held)
  do
    local size = pacing:next_size(source.taken)
    local is_full = self.outstanding + size > pacing.window
    if is_full or pacing.is_timed and self:must_keep_order() or self:has_results_to_show() then
      return
    end
    local items, source_error = source:take(size, self.pool)
    self:send(items)
    if source_error then
      self:land_failure(items.first + items.count, source_error, true)
    end
  end
end

---For a worker: runs one of the chunks rather than wait for them. Returns whether it did.
---@return boolean
function Batch:help()
  local oldest = math.huge
  for first, flying in pairs(self.flying) do
    oldest = flying.future:status() == "pending" and math.min(oldest, first) or oldest
  end
  local flying = self.flying[oldest]
  if flying then
    core.help(flying.future)
  end
  return flying ~= nil and flying.future:status() ~= "pending"
end

function Batch:heed_advice()
  self.widening = self.widening or require("luapool.widening").new(self.pool)
  if self.widening:wants_more_than(self.pacing.width) then
    self.pacing:widen()
  end
end

---Items are only recalled for a worker that has no chunk.
function Batch:wait()
  local pacing, recallable = self.pacing, recall.candidates(self)
  local can_widen = pacing:can_widen() and (#recallable > 0 or not self.source.is_exhausted)
  local may_recall = #recallable > 0
    and #self.mailbox < pacing.width
    and recall.is_worth_waking_for(self.lulls)
  local timeout = may_recall and recall.patience(self.lulls, pacing.copy_seconds)
    or can_widen and LULL_SECONDS
    or nil
  if (core.worker() and self:help()) or self.mailbox:wait(timeout) > 0 then
    self.lulls = 0
    return can_widen and self:heed_advice()
  elseif may_recall then
    self.lulls = recall.from_running(self, recallable) and 0 or self.lulls + 1
  else
    pacing:widen()
  end
  self:fill()
end

---The next chunk to finish, or nil if none is left or none finishes in time.
---@param timeout? number
---@return luapool.Chunk?
function Batch:take(timeout)
  local landed = self.landed[1] and table.remove(self.landed, 1)
  while not landed and next(self.flying) do
    local first = self.mailbox:take()
    local flying = self.flying[first]
    if flying then
      self.flying[flying.items.first] = nil
      landed = landing.open(self, flying) or table.remove(self.landed, 1)
    elseif not timeout then
      self:wait()
    elseif self.mailbox:wait(timeout) == 0 then
      return nil
    end
  end
  if landed and landed.errors then
    for position, err in pairs(landed.errors) do
      err.index = landed.first + position - 1
    end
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
  self.is_stopped = true
  if self.held > 0 then
    self.flying, self.landed = {}, {}
  end
end

Batch.__close = Batch.close

return Batch

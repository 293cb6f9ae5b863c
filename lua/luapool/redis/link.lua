--- The background job of a Redis pool. It sends tasks, settles their futures, and notices when the
--- server has lost one. Everything reaches it through one channel.
local Ledger = require("luapool.redis.ledger")
local Server = require("luapool.redis.server")
local backstage = require("luapool.backstage")
local core = require("luapool.core")
local format = require("luapool.redis.format")
local luapool = require("luapool")
local native = require("luapool.redis.native")

local BUSY_TICK, IDLE_TICK = 0.02, 0.05
local LARGEST_BATCH = 256
local AUDIT_SECONDS, AUDIT_SIZE = 1, 1000

-- A task that no worker has taken is not pending. With "any", one that a worker has is taken away
-- too, which the worker notices when it next renews its claim.
local WITHDRAW = [[
if ARGV[3] ~= 'any' and #redis.call('XPENDING', KEYS[1], ARGV[1], ARGV[2], ARGV[2], 1) > 0 then
  return 0
end
redis.call('XACK', KEYS[1], ARGV[1], ARGV[2])
return redis.call('XDEL', KEYS[1], ARGV[2])]]

-- An entry that was delivered and is not pending has lost its worker's claim, and nobody would
-- get it.
local FIND_MISSING = [[
local function split(entry)
  local time, sequence = entry:match('(%d+)-(%d+)')
  return tonumber(time), tonumber(sequence)
end
local last_time, last_sequence = 0, 0
for _, group in ipairs(redis.call('XINFO', 'GROUPS', KEYS[1])) do
  if group[2] == ARGV[1] then last_time, last_sequence = split(group[8]) end
end
local missing = {}
for i = 2, #ARGV do
  local entry = ARGV[i]
  local time, sequence = split(entry)
  local was_delivered = time < last_time or (time == last_time and sequence <= last_sequence)
  if was_delivered and #redis.call('XPENDING', KEYS[1], ARGV[1], entry, entry, 1) == 0 then
    redis.call('XDEL', KEYS[1], entry)
  end
  if #redis.call('XRANGE', KEYS[1], entry, entry) == 0 then missing[#missing + 1] = i - 1 end
end
return missing]]

---@class luapool.redis.Link
---@field shared luapool.redis.Shared
---@field server luapool.redis.Server
---@field replies string
---@field ledger luapool.redis.Ledger
---@field unsent luapool.redis.Outstanding[]
---@field doubtful luapool.redis.Outstanding[] being sent, with no word from the server yet
---@field withdrawals { id: integer, interrupts: boolean, answer: luapool.Future }[]
---@field abandoned string[] entries of interrupted tasks, to be taken out of the stream
---@field arrived string[] batches of replies
---@field last_arrived string? the id of their last entry
---@field waiting integer the stream's backlog as `shared.load` has it
---@field audit_at number
---@field unaudited luapool.redis.Outstanding[]
local Link = {}
Link.__index = Link

---An event is a new task's id with its particulars, a request to withdraw one, or replies.
---@param event any
---@param bytes? string
---@param task? string
---@param expires_at? number
---@param unattended? boolean
---@return boolean was_event
function Link:accept(event, bytes, task, expires_at, unattended)
  if task then
    local record, unsent = { id = event, bytes = bytes, task = task, entry = false }, self.unsent
    self.ledger.outstanding[event], unsent[#unsent + 1] = record, record
    if expires_at or unattended then
      record.expires_at, record.unattended, self.ledger.expiring[record] =
        expires_at, unattended, expires_at and true
    end
  elseif event and event.answer then
    self:withdraw_at_once(event)
  elseif event and event.last then
    self.last_arrived = event.last
    table.insert(self.arrived, event.replies)
  end
  return event ~= nil
end

---Only cancelling a task that has been sent needs the server's word.
---@param request { id: integer, interrupts: boolean, answer: luapool.Future }
function Link:withdraw_at_once(request)
  local record = self.ledger.outstanding[request.id]
  if record and not request.interrupts and (record.entry or record.may_be_sent) then
    table.insert(self.withdrawals, request)
    return
  elseif record then
    self.abandoned[#self.abandoned + 1] = record.entry or nil
    self.ledger:cancel(record, request.interrupts and "interrupted" or "cancelled")
  end
  request.answer:resolve(record ~= nil)
end

---@param timeout number
function Link:take_events(timeout)
  local events = self.shared.events
  if self:accept(events:receive(timeout)) then
    for _ = 1, math.min(#events, LARGEST_BATCH) do
      self:accept(events:receive())
    end
  end
end

---A batch whose replies are lost is sent again, so a task can be in the stream twice.
function Link:begin_sending()
  local unsent, batch, messages, count = self.unsent, {}, {}, 0
  for i = 1, #unsent do
    local record = unsent[i]
    if record.bytes then
      count = count + 1
      batch[count], messages[count] = record, record.bytes
      if record.may_be_sent then
        record.may_be_twice = true
      end
    end
  end
  self.doubtful = batch
  self.server.connection:append({ "XADD", self.shared.stream, "*", "task" }, messages)
end

function Link:end_sending()
  local connection, batch = self.server.connection, self.doubtful
  for i = 1, #batch do
    local record, entry, refusal = batch[i], connection:reply()
    if not record.bytes then -- the result of an earlier attempt has come meanwhile
      self.abandoned[#self.abandoned + 1] = entry
    elseif entry then
      record.entry, record.bytes, self.waiting = entry, nil, self.waiting + 1
    elseif refusal:find("^LOADING") then
      error(refusal, 0)
    else
      self.ledger:fail(
        record,
        { kind = "rejected", message = "the server refused it: " .. refusal }
      )
    end
  end
  self.unsent, self.doubtful = {}, {}
end

function Link:ask_for_backlog()
  self.server.connection:append({ "XLEN", self.shared.stream })
  self.server.connection:append({ "XPENDING", self.shared.stream, format.GROUP })
end

---@return string? refusal
function Link:read_backlog()
  local connection, shared = self.server.connection, self.shared
  local length, first_refusal = connection:reply()
  local summary, refusal = connection:reply()
  if not (length and summary) then
    return first_refusal or refusal
  end
  local pending = summary[1]
  local waiting = math.max(0, length - pending)
  shared.active:set(pending)
  if shared.load:add(waiting - self.waiting) < shared.capacity then
    shared.room:send(true, 0)
  end
  self.waiting = waiting
end

function Link:measure_backlog()
  self:ask_for_backlog()
  local refusal = self:read_backlog()
  if refusal then
    error(refusal, 0)
  end
end

---One round trip, in which the server adds tasks while results are delivered here. The backlog
---comes first, so that whoever sees a result also finds the room that it made.
function Link:exchange()
  local server, arrived, last = self.server, self.arrived, self.last_arrived
  self:ask_for_backlog()
  self:begin_sending()
  if last then
    server.connection:append({ "XTRIM", self.replies, "MINID", last })
    server.connection:append({ "XDEL", self.replies, last })
  end
  local refusal = self:read_backlog()
  self.arrived, self.last_arrived = {}, nil
  self.ledger:deliver_all(arrived)
  self:end_sending()
  if refusal then -- only now, or the tasks would be sent again
    error(refusal, 0)
  end
  for _ = 1, last and 2 or 0 do
    server:reply()
  end
end

---@param entry string
---@param reach "any"|"untaken"
---@return boolean
function Link:withdraw(entry, reach)
  return self.server:call({ "EVAL", WITHDRAW, 1, self.shared.stream, format.GROUP, entry, reach })
    == 1
end

function Link:answer_withdrawals()
  for i = #self.abandoned, 1, -1 do
    self:withdraw(self.abandoned[i], "any")
    self.abandoned[i] = nil
  end
  while self.withdrawals[1] do
    local record = self.ledger.outstanding[self.withdrawals[1].id]
    local is_withdrawn = record ~= nil
      and not record.may_be_twice
      and self:withdraw(record.entry, "untaken")
    if record and is_withdrawn then
      self:measure_backlog()
      self.ledger:cancel(record, "cancelled")
    end
    table.remove(self.withdrawals, 1).answer:resolve(is_withdrawn)
  end
end

---Once a worker has taken a task, that worker judges whether it is late.
function Link:expire()
  local now = luapool.now()
  for record in pairs(self.ledger.expiring) do
    if now >= record.expires_at and (record.bytes or self.server.is_open) then
      if record.bytes or self:withdraw(record.entry, "untaken") then
        self.ledger:fail(record, { kind = "expired", message = "not started in time" })
      end
      self.ledger.expiring[record] = nil
    end
  end
end

---A worker deletes a task in the step that stores its result. So a task that is gone from
---the stream, and has no result once the replies have been read, is lost.
function Link:audit()
  local command, records = { "EVAL", FIND_MISSING, 1, self.shared.stream, format.GROUP }, {}
  while #records < AUDIT_SIZE and #self.unaudited > 0 do
    local record = table.remove(self.unaudited)
    if self.ledger.outstanding[record.id] then
      records[#records + 1], command[#command + 1] = record, record.entry
    end
  end
  local missing, has_lost = #records > 0 and self.server:call(command) or {}, false
  if #missing > 0 then
    self.server.connection:append({ "XREAD", "STREAMS", self.replies, 0 })
    self.ledger:deliver_all({ select(2, self.server:entries()) })
  end
  for _, i in ipairs(missing) do
    if self.ledger.outstanding[records[i].id] then
      has_lost = true
      self.ledger:fail(
        records[i],
        { message = "the Redis server has lost this task or its result" }
      )
    end
  end
  -- Tasks are listed one audit ahead, by when the quick ones have ended.
  for _, record in pairs(#self.unaudited == 0 and self.ledger.outstanding or {}) do
    self.unaudited[#self.unaudited + 1] = record.entry and record or nil
  end
  self.audit_at = has_lost and 0 or luapool.now() + AUDIT_SECONDS
end

function Link:step()
  self:exchange()
  self:answer_withdrawals()
  self:expire()
  if luapool.now() >= self.audit_at then
    self:audit()
  end
end

---@param reason string
function Link:endure_outage(reason)
  for _, record in ipairs(self.doubtful) do
    record.may_be_sent = true
  end
  self.ledger:deliver_all(self.arrived)
  self.arrived, self.last_arrived, self.doubtful = {}, nil, {}
  self:expire()
  while self.withdrawals[1] do
    table.remove(self.withdrawals).answer:resolve(false)
  end
  local patience = self.shared.give_up_after
  if luapool.now() - self.server.down_since >= patience then
    local message = ("gave up after %g s; the task may yet run: %s"):format(patience, reason)
    for _, record in pairs(self.ledger.outstanding) do
      self.ledger:fail(record, { message = message })
    end
    self.shared.load:add(-self.waiting)
    self.unsent, self.waiting = {}, 0
  end
end

---When the program ends, what it has submitted still goes to the server.
function Link:__close()
  self.shared.events:close()
  while #self.shared.events > 0 do
    self:take_events(0)
  end
  local is_sent, reason = self.server:try(function()
    self:exchange()
    self:answer_withdrawals()
  end)
  for _, record in pairs(self.ledger.outstanding) do
    if record.bytes then
      self.ledger:fail(record, { message = "it could not be sent: " .. tostring(reason) })
    else
      self.ledger:take_future(record) -- which is cancelled once nobody else has it
    end
  end
  if is_sent and not next(self.ledger.outstanding) then
    pcall(self.server.call, self.server, { "DEL", self.replies })
  end
  self.server:close()
end

---@return boolean
function Link:is_finished()
  local shared = self.shared
  local counts = shared.counts
  local ended = counts.done:get() + counts.failed:get() + counts.cancelled:get()
  return shared.closing:get() > 0
    and ended >= counts.submitted:get()
    and not next(self.ledger.outstanding)
    and #shared.events == 0
end

local link = {}

---@param shared luapool.redis.Shared
---@param address luapool.redis.Address
---@param connected luapool.Future resolves to whether it did, and the reason
---@param dropped luapool.Future settles once the program has no handle to the pool
function link.run(shared, address, connected, dropped)
  local self = setmetatable({
    shared = shared,
    server = Server.new(address, shared.stream),
    replies = format.replies_key(shared.stream, shared.client),
    ledger = Ledger.new(shared),
    unsent = {},
    doubtful = {},
    withdrawals = {},
    abandoned = {},
    arrived = {},
    unaudited = {},
    waiting = 0,
    audit_at = 0,
  }, Link)
  connected:resolve(self.server:try(self.measure_backlog, self))
  if not connected:get() then
    return
  end
  local _ <close> = self
  local is_listening, listener =
    pcall(backstage.start, "replies", "luapool.redis.link.listen", shared, address)
  if not is_listening then
    return core.is_exiting() or error(listener, 0)
  end
  local _ <close> = setmetatable({}, {
    __close = function()
      listener.pool:shutdown_now()
    end,
  })
  while not self:is_finished() and not core.is_exiting() do
    self:take_events(
      (next(self.ledger.outstanding) or shared.load:get() > 0) and BUSY_TICK or IDLE_TICK
    )
    local succeeded, reason = self.server:persist(self.step, self)
    if not succeeded then
      self:endure_outage(reason --[[@as string]])
    end
    if dropped:wait(0) then
      shared.closing:compare_and_set(0, 1)
    end
    for _, record in pairs(shared.closing:get() > 1 and self.ledger.outstanding or {}) do
      self.abandoned[#self.abandoned + 1] = record.entry or nil
      self.ledger:cancel(record, "interrupted as its pool closed")
    end
  end
end

---A second job, since waiting for replies takes a connection of its own. It waits in poll, which
---an interrupt ends.
---@param shared luapool.redis.Shared
---@param address luapool.redis.Address
function link.listen(shared, address)
  local server, last = Server.new(address, shared.stream), "0"
  local key = format.replies_key(shared.stream, shared.client)
  local function read()
    server.connection:append({ "XREAD", "COUNT", 64, "BLOCK", 1000, "STREAMS", key, last })
    server.connection:flush()
    native.await_readable(2, server.connection:descriptor(), -1)
    local ids, replies = server:entries()
    if #ids > 0 then
      last = ids[#ids]
      shared.events:send({ replies = replies, last = last })
    end
  end
  while true do
    if not server:try(read) then
      last = "0" -- a server that has lost its data starts its ids again
      luapool.sleep(0.1)
    end
  end
end

return link

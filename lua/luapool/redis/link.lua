--- The background job of a Redis pool. It sends tasks, settles their futures, and notices when the
--- server has lost one. Everything reaches it through one channel.
local Server = require("luapool.redis.server")
local backstage = require("luapool.backstage")
local core = require("luapool.core")
local format = require("luapool.redis.format")
local luapool = require("luapool")
local native = require("luapool.redis.native")

local BUSY_TICK, IDLE_TICK = 0.02, 0.05
local LARGEST_BATCH = 1024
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

local KINDS = {
  error = true,
  rejected = true,
  cancelled = true,
  timeout = true,
  expired = true,
  time_limit = true,
  memory_limit = true,
  transfer = true,
  closed = true,
}

---@class luapool.redis.Outstanding
---@field id integer
---@field future luapool.Future
---@field task string
---@field bytes string? until it is sent
---@field entry string|false its id in the stream, once it is sent
---@field expires_at number?
---@field may_be_sent boolean?
---@field may_be_twice boolean? in the stream, so that withdrawing one entry proves nothing
---@field unattended boolean?

---@class luapool.redis.Link
---@field shared luapool.redis.Shared
---@field server luapool.redis.Server
---@field replies string
---@field outstanding table<integer, luapool.redis.Outstanding>
---@field unsent luapool.redis.Outstanding[]
---@field expiring table<luapool.redis.Outstanding, true>
---@field withdrawals { id: integer, interrupts: boolean, answer: luapool.Future }[]
---@field abandoned string[] entries of interrupted tasks, to be taken out of the stream
---@field arrived table[] entries of the reply stream
---@field waiting integer the stream's backlog as `shared.load` has it
---@field audit_at number
---@field unaudited luapool.redis.Outstanding[]
local Link = {}
Link.__index = Link

---@param record luapool.redis.Outstanding
---@param outcome "done"|"failed"|"cancelled"
function Link:forget(record, outcome)
  self.outstanding[record.id] = nil
  if record.expires_at then
    self.expiring[record] = nil
  end
  if record.bytes then
    record.bytes = nil
    self.shared.load:add(-1)
  end
  self.shared.counts[outcome]:add()
end

---@param record luapool.redis.Outstanding
---@param fields table of the error, from anyone
function Link:fail(record, fields)
  local err =
    core.new_error(KINDS[fields.kind] and fields.kind or "error", tostring(fields.message))
  for _, name in ipairs({ "traceback", "thread", "host" }) do
    err[name] = type(fields[name]) == "string" and fields[name] or nil
  end
  err.value, err.pool, err.task = fields.value, self.shared.name, record.task
  self:forget(record, "failed")
  record.future:fail(err)
  if record.unattended then
    core.report(record.future)
  end
end

---@param record luapool.redis.Outstanding
---@param message string
function Link:cancel(record, message)
  self:forget(record, "cancelled")
  core.cancel_relay(record.future, "cancelled", message)
end

---A result that comes twice finds no record.
---@param bytes string
function Link:deliver(bytes)
  local result, problem = format.unpack_result(bytes)
  local record = result and self.outstanding[result.id]
  if problem and record then
    self:fail(record, { kind = "transfer", message = "its result was refused: " .. problem })
  elseif problem then
    luapool.log.error("pool %s: refused a result: %s", self.shared.name, problem)
  elseif result and record and result.error then
    self:fail(record, result.error)
  elseif result and record then
    self:forget(record, "done")
    record.future:resolve(table.unpack(result.results, 1, result.results.n))
  end
end

---@param entries table[]
function Link:deliver_entries(entries)
  for _, entry in ipairs(entries) do
    for i = 2, #entry[2], 2 do
      self:deliver(entry[2][i])
    end
  end
end

---An event is a new task with its particulars, a request to withdraw one, or a list of replies.
---@param event luapool.Future|table|nil
---@param id? integer
---@param bytes? string
---@param task? string
---@param expires_at? number
---@param unattended? boolean
---@return boolean was_event
function Link:accept(event, id, bytes, task, expires_at, unattended)
  if id and bytes then
    local record = {
      id = id,
      future = event,
      bytes = bytes,
      task = task,
      entry = false,
      may_be_sent = false,
      expires_at = expires_at,
      unattended = unattended,
    }
    self.outstanding[id], self.unsent[#self.unsent + 1] = record, record
    if expires_at then
      self.expiring[record] = true
    end
  elseif event and event.answer then
    self:withdraw_at_once(event)
  elseif event then
    table.move(event, 1, #event, #self.arrived + 1, self.arrived)
  end
  return event ~= nil
end

---Only cancelling a task that has been sent needs the server's word.
---@param request { id: integer, interrupts: boolean, answer: luapool.Future }
function Link:withdraw_at_once(request)
  local record = self.outstanding[request.id]
  if record and not request.interrupts and (record.entry or record.may_be_sent) then
    table.insert(self.withdrawals, request)
    return
  elseif record then
    self.abandoned[#self.abandoned + 1] = record.entry or nil
    self:cancel(record, request.interrupts and "interrupted" or "cancelled")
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
function Link:send()
  local connection, command, batch =
    self.server.connection, { "XADD", self.shared.stream, "*", "task", "" }, {}
  for _, record in ipairs(self.unsent) do
    if record.bytes then
      command[5], batch[#batch + 1] = record.bytes, record
      if record.may_be_sent then
        record.may_be_twice = true
      end
      record.may_be_sent = true
      connection:append(command)
    end
  end
  for _, record in ipairs(batch) do
    local entry, refusal = connection:reply()
    if entry then
      record.entry, record.bytes, self.waiting = entry, nil, self.waiting + 1
    elseif refusal:find("^LOADING") then
      error(refusal, 0)
    else
      self:fail(record, { kind = "rejected", message = "the server refused it: " .. refusal })
    end
  end
  self.unsent = {}
end

---Comes before results are delivered, so that whoever sees one also finds the room that it made.
function Link:measure_backlog()
  local server, shared = self.server, self.shared
  server.connection:append({ "XLEN", shared.stream })
  server.connection:append({ "XPENDING", shared.stream, format.GROUP })
  local length, pending = server:reply(), server:reply()[1]
  local waiting = math.max(0, length - pending)
  shared.active:set(pending)
  if shared.load:add(waiting - self.waiting) < shared.capacity then
    shared.room:send(true, 0)
  end
  self.waiting = waiting
end

function Link:deliver_arrived()
  local arrived = self.arrived
  if #arrived > 0 then
    self.arrived = {}
    self:deliver_entries(arrived)
    local last = arrived[#arrived][1]
    self.server.connection:append({ "XTRIM", self.replies, "MINID", last })
    self.server.connection:append({ "XDEL", self.replies, last })
    self.server:reply()
    self.server:reply()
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
    local record = self.outstanding[self.withdrawals[1].id]
    local is_withdrawn = record ~= nil
      and not record.may_be_twice
      and self:withdraw(record.entry, "untaken")
    if record and is_withdrawn then
      self:measure_backlog()
      self:cancel(record, "cancelled")
    end
    table.remove(self.withdrawals, 1).answer:resolve(is_withdrawn)
  end
end

---Once a worker has taken a task, that worker judges whether it is late.
function Link:expire()
  local now = luapool.now()
  for record in pairs(self.expiring) do
    if now >= record.expires_at and (record.bytes or self.server.is_open) then
      if record.bytes or self:withdraw(record.entry, "untaken") then
        self:fail(record, { kind = "expired", message = "not started in time" })
      end
      self.expiring[record] = nil
    end
  end
end

---A worker deletes a task in the step that stores its result. So a task that is gone from
---the stream, and has no result once the replies have been read, is lost.
function Link:audit()
  if #self.unaudited == 0 then
    for _, record in pairs(self.outstanding) do
      self.unaudited[#self.unaudited + 1] = record.entry and record or nil
    end
  end
  local command, records = { "EVAL", FIND_MISSING, 1, self.shared.stream, format.GROUP }, {}
  while #records < AUDIT_SIZE and #self.unaudited > 0 do
    local record = table.remove(self.unaudited)
    if self.outstanding[record.id] then
      records[#records + 1], command[#command + 1] = record, record.entry
    end
  end
  local missing, has_lost = #records > 0 and self.server:call(command) or {}, false
  if #missing > 0 then
    self:deliver_entries(self.server:call({ "XRANGE", self.replies, "-", "+" }))
  end
  for _, i in ipairs(missing) do
    if self.outstanding[records[i].id] then
      has_lost = true
      self:fail(records[i], { message = "the Redis server has lost this task or its result" })
    end
  end
  self.audit_at = has_lost and 0 or luapool.now() + AUDIT_SECONDS
end

function Link:step()
  self:send()
  self:answer_withdrawals()
  self:expire()
  self:measure_backlog()
  self:deliver_arrived()
  if luapool.now() >= self.audit_at then
    self:audit()
  end
end

---@param reason string
function Link:endure_outage(reason)
  self:deliver_entries(self.arrived)
  self.arrived = {}
  self:expire()
  while self.withdrawals[1] do
    table.remove(self.withdrawals).answer:resolve(false)
  end
  local patience = self.shared.give_up_after
  if luapool.now() - self.server.down_since >= patience then
    local message = ("gave up after %g s; the task may yet run: %s"):format(patience, reason)
    for _, record in pairs(self.outstanding) do
      self:fail(record, { message = message })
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
    self:send()
    self:answer_withdrawals()
  end)
  for _, record in pairs(self.outstanding) do
    if record.bytes then
      self:fail(record, { message = "it could not be sent: " .. tostring(reason) })
    end
  end
  if is_sent and not next(self.outstanding) then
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
    and not next(self.outstanding)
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
    outstanding = {},
    unsent = {},
    expiring = {},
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
    self:take_events((next(self.outstanding) or shared.load:get() > 0) and BUSY_TICK or IDLE_TICK)
    local succeeded, reason = self.server:persist(self.step, self)
    if not succeeded then
      self:endure_outage(reason --[[@as string]])
    end
    if dropped:wait(0) then
      shared.closing:compare_and_set(0, 1)
    end
    for _, record in pairs(shared.closing:get() > 1 and self.outstanding or {}) do
      self.abandoned[#self.abandoned + 1] = record.entry or nil
      self:cancel(record, "interrupted as its pool closed")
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
    local streams = server:reply()
    if streams then
      local entries = streams[1][2]
      last = entries[#entries][1]
      shared.events:send(entries)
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

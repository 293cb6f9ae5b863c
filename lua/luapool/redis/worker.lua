--- The loop of `luapool worker`: from the stream to a local pool, and results back.
local Claims = require("luapool.redis.claims")
local Kind = require("luapool.redis.kind")
local Server = require("luapool.redis.server")
local core = require("luapool.core")
local format = require("luapool.redis.format")
local luapool = require("luapool")
local native = require("luapool.redis.native")
local runner = require("luapool.redis.runner")

local RENEW_SECONDS, FRESH_SECONDS = 0.1, 0.01
local LONG_TASK_SECONDS = 5
local SILENCE_SECONDS = 5 -- a read answers within a second unless the connection is dead

-- Beyond one task a thread, a worker has room for what it can start within this time.
local LOOKAHEAD_SECONDS = 0.002
local MOST_LOOKAHEAD = 640
local LARGEST_READ = 256 -- so that the server and this process have work at the same time

-- A task dies with its neighbours, so its last chance is one that it has to itself.
local DELIVERIES_IN_COMPANY, MOST_DELIVERIES = 2, 3

---@class luapool.redis.WorkerOptions
---@field address luapool.redis.Address
---@field stream string
---@field modules table<string, true>
---@field threads integer
---@field reclaim_after number

---@class luapool.redis.Held: luapool.redis.Ending
---@field id integer|string|nil
---@field message string
---@field future luapool.Future
---@field since number
---@field deliveries integer before this one

---@class luapool.redis.Worker
---@field options luapool.redis.WorkerOptions
---@field pool luapool.Pool
---@field claims luapool.redis.Claims
---@field mailbox luapool.Mailbox
---@field held table<integer, luapool.redis.Held> by ticket
---@field held_count integer
---@field last_ticket integer
---@field endings luapool.redis.Ending[] not yet stored
---@field last_kind luapool.redis.Kind?
---@field lookahead integer
---@field stuck integer threads that are still inside a task that has been stopped
---@field may_have_missed boolean? entries, on a connection that broke
---@field reading_since number?
---@field woke_at number
---@field renew_at number
---@field clock_offset number the server's clock less this process's
---@field is_solitary boolean? it is running a suspect task, and takes no other
---@field should_take_over boolean? it must look for abandoned tasks before it reads new ones
---@field is_draining boolean?
local Worker = {}
Worker.__index = Worker

---@param ending luapool.redis.Ending
---@param result string?
function Worker:finish(ending, result)
  local endings = self.endings
  ending.result, endings[#endings + 1] = result, ending
end

---@param held luapool.redis.Held|table
---@param kind luapool.ErrorKind
---@param reason string
function Worker:refuse(held, kind, reason)
  local dead_key = format.dead_key(self.options.stream)
  luapool.log.error("entry %s goes to %s: %s", held.entry, dead_key, reason)
  held.dead = { reason, held.message }
  self:finish(
    held,
    held.task.reply and runner.pack_error(held.id, { kind = kind, message = reason })
  )
end

---Returns nil, having refused the entry, if it is no task that this worker may run.
---@param entry string
---@param message string|string[]
---@param deliveries integer before this one
---@return luapool.redis.Kind?
function Worker:examine(entry, message, deliveries)
  local task, problem = format.unpack_task(message)
  local kind = task and not problem and Kind.of(task, self.options.modules)
  local bytes = type(message) == "table" and (message[2] or "") or message
  local refused = { entry = entry, message = bytes, task = task or {}, id = task and task.id }
  if problem or not task then
    self:refuse(refused, "transfer", "the message was refused: " .. problem)
  elseif deliveries >= MOST_DELIVERIES then
    self:refuse(refused, "error", ("%d workers died while they ran this task"):format(deliveries))
  elseif not kind then
    self:refuse(
      refused,
      "transfer",
      ("%s is not a function of this worker's modules"):format(task.task)
    )
  else
    return kind
  end
end

---@param entry string
---@param message string|string[] the entry's fields, if its first is no task
---@param deliveries integer before this one
function Worker:start(entry, message, deliveries)
  local kind = self.last_kind
  ---@type any
  local id = kind and deliveries == 0 and native.match(message, kind.head, "arguments")
  if not id then
    kind = self:examine(entry, message, deliveries)
    self.last_kind, id = kind and kind.head and kind, kind and kind.task.reply and kind.task.id
  end
  if not kind then
    return
  end
  local target = kind.target
    or kind:find_target(self.pool, deliveries == 0 and entry or nil, self.clock_offset)
  local ticket = self.last_ticket + 1
  self.held[ticket] = {
    future = core.submit_watched(
      target,
      self.mailbox,
      ticket,
      runner.run,
      id,
      kind.module,
      kind.field,
      message
    ),
    entry = entry,
    message = message --[[@as string]],
    id = id,
    task = kind.task,
    since = self.woke_at,
    deliveries = deliveries,
  }
  self.last_ticket, self.held_count = ticket, self.held_count + 1
end

---@param ticket integer
function Worker:release(ticket)
  self.held[ticket], self.held_count = nil, self.held_count - 1
end

---@param held luapool.redis.Held
---@param err luapool.Error|{ is_refusal: boolean? }
function Worker:finish_failed(held, err)
  if self.pool:state() ~= "running" then
    return -- the process is ending and has stopped it, so it stays for another worker
  elseif err.is_refusal then
    return self:refuse(held, err.kind, err.message)
  elseif held.task.unattended or not held.task.reply then
    luapool.log.error("task %s failed: %s", held.task.name or held.task.task, err.message)
  end
  self:finish(held, runner.pack_error(held.id, err))
end

function Worker:collect()
  local quick, by_ticket, recently = 0, self.held, luapool.now() - 4 * LOOKAHEAD_SECONDS
  for ticket in self.mailbox.take, self.mailbox do
    local held = by_ticket[ticket]
    if held then
      local succeeded, result = held.future:result()
      if succeeded then
        self:finish(held, result)
      else
        self:finish_failed(held, result)
      end
      self:release(ticket)
      quick = quick + (held.since > recently and 1 or -2)
    end
  end
  self.lookahead = math.max(0, math.min(MOST_LOOKAHEAD, self.lookahead + quick))
end

---Tasks that have waited here for long are better off with another worker.
function Worker:give_back_unstarted()
  local now = luapool.now()
  for ticket, held in pairs(self.held) do
    if now - held.since > RENEW_SECONDS and held.future:cancel() then
      self.lookahead = 0
      self:release(ticket)
      self.claims:give_back(held.entry, held.deliveries)
    end
  end
end

---A claim that has only just been made is left for the next time.
function Worker:renew()
  local entries, made_by = {}, self.may_have_missed and math.huge or luapool.now() - FRESH_SECONDS
  for _, list in ipairs({ self.held, self.endings }) do
    for _, item in pairs(list) do
      entries[#entries + 1] = (item.since or 0) < made_by and item.entry or nil
    end
  end
  local kept = #entries > 0 and self.claims:renew(entries) or {}
  for ticket, held in pairs(self.held) do
    if held.since < made_by and not kept[held.entry] then -- its submitter has interrupted it
      held.future:interrupt()
      self:release(ticket)
    end
  end
  if self.may_have_missed then
    self.claims:give_back_all_but(kept)
    self.may_have_missed = false
  end
end

---@return integer
function Worker:room()
  return self.options.threads - self.stuck + self.lookahead - self.held_count
end

---Emptying itself for a suspect task is only worth it if that will not take long.
---@return boolean
function Worker:has_long_task()
  for _, held in pairs(self.held) do
    if luapool.now() - held.since > LONG_TASK_SECONDS then
      return true
    end
  end
  return false
end

---@return boolean has_left_some
function Worker:take_over()
  local idle = self.options.reclaim_after
  local rows = self.claims:find_abandoned(idle, math.max(1, self:room()))
  for _, row in ipairs(rows) do
    local is_suspect = row[4] >= DELIVERIES_IN_COMPANY and row[4] < MOST_DELIVERIES
    local must_wait = is_suspect and self.held_count > 0
    if self:room() <= 0 or self.is_solitary or (must_wait and not self:has_long_task()) then
      return true
    end
    local message = not must_wait and self.claims:take_over(row[1], idle)
    if message then
      self:start(row[1], message, row[4])
      self.is_solitary = is_suspect
    end
  end
  return false
end

function Worker:tend()
  self:give_back_unstarted()
  self.stuck = math.max(0, self.pool:stats().active - self.held_count)
  self:renew()
  self.clock_offset = self.claims:server_time() - luapool.now()
  self.renew_at = luapool.now() + math.min(RENEW_SECONDS, self.options.reclaim_after / 4)
  self.should_take_over = true
end

---@param arriving integer tasks that have been read, and are not yet held
function Worker:read_if_room(arriving)
  local room, lookahead = self:room() - arriving, self.lookahead
  local is_worth_it = room > 0 and (lookahead < 16 or room > math.min(lookahead // 2, LARGEST_READ))
  if is_worth_it and not (self.should_take_over or self.is_solitary or self.is_draining) then
    self.claims:begin_read(math.min(room, LARGEST_READ))
    self.reading_since = luapool.now()
  end
end

function Worker:ask_for_tasks()
  self.is_solitary = self.is_solitary and self.held_count > 0
  if self.is_draining or self.reading_since or self.is_solitary then
    return
  end
  if self.should_take_over and self:room() > 0 then
    self.should_take_over = self:take_over()
  end
  self:read_if_room(0)
end

function Worker:wait()
  local reader = self.reading_since and self.claims.reader.connection:descriptor() or -1
  local is_done = self.is_draining and self.held_count == 0 and not self.reading_since
  local is_readable = native.await_readable(
    is_done and 0 or self.renew_at - luapool.now(),
    reader,
    self.mailbox:descriptor()
  )
  self.woke_at = luapool.now()
  if is_readable then
    self.reading_since = nil
    local entries, messages = self.claims.reader:entries("task")
    if #entries == LARGEST_READ then
      self:read_if_room(#entries)
    end
    for i = 1, #entries do
      self:start(entries[i], messages[i], 0)
    end
  elseif self.reading_since and luapool.now() - self.reading_since > SILENCE_SECONDS then
    error("no answer in time", 0)
  end
end

---The server stores results while `meanwhile` runs.
---@param meanwhile fun(self: luapool.redis.Worker)
function Worker:store(meanwhile)
  local count = #self.endings
  if count > 0 then
    self.claims:begin_store(self.endings)
  end
  meanwhile(self)
  if count > 0 then
    self.claims.server:reply()
    self.endings = table.move(self.endings, count + 1, #self.endings, 1, {})
  end
end

function Worker:step()
  self.woke_at = luapool.now()
  if self.woke_at >= self.renew_at then
    self:tend()
  end
  if self.should_take_over then
    self:store(function() end) -- first, since a task that is taken over may kill this process
  end
  self:ask_for_tasks()
  self:store(self.wait)
  self:collect()
end

---@param options luapool.redis.WorkerOptions
---@param pool luapool.Pool
---@return luapool.redis.Worker
local function new_worker(options, pool)
  local claims = setmetatable({
    server = Server.new(options.address, options.stream),
    reader = Server.new(options.address, options.stream),
    stream = options.stream,
    consumer = ("%s-%08x"):format(native.host_name(), math.random(0, 0xFFFFFFFF)),
  }, Claims)
  return setmetatable({
    options = options,
    pool = pool,
    claims = claims,
    mailbox = core.mailbox(true),
    held = {},
    held_count = 0,
    last_ticket = 0,
    endings = {},
    lookahead = 0,
    stuck = 0,
    renew_at = 0,
    woke_at = luapool.now(),
    clock_offset = 0,
  }, Worker)
end

local worker = {}

---Serves until `stop` settles and what it holds is done. Raises if it cannot connect at the start.
---@param options luapool.redis.WorkerOptions
---@param pool luapool.Pool
---@param stop luapool.Future
function worker.serve(options, pool, stop)
  local self = new_worker(options, pool)
  local claims = self.claims
  local is_connected, reason = claims.server:try(claims.forget_idle_consumers, claims)
  if not is_connected then
    error(reason, 0)
  end
  luapool.log.info(
    "serving stream %s at %s on %d threads",
    options.stream,
    options.address.shown,
    options.threads
  )
  while
    not (
      self.is_draining
      and self.held_count == 0
      and #self.endings == 0
      and not self.reading_since
    )
  do
    if not claims.server:persist(self.step, self) then
      claims.reader:close()
      self.reading_since, self.may_have_missed = nil, true
    end
    self.is_draining = stop:wait(0)
  end
  claims.server:try(claims.forget_idle_consumers, claims)
end

return worker

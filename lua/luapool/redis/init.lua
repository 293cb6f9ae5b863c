--- A pool whose workers are other processes, reached through a Redis Stream.
local backstage = require("luapool.backstage")
local check = require("luapool.check")
local core = require("luapool.core")
local format = require("luapool.redis.format")
local native = require("luapool.redis.native")
local pool_options = require("luapool.options")
local url = require("luapool.redis.url")
local view = require("luapool.view")

local redis = {}

local ROOM_POLL_SECONDS = 0.05
local INTERRUPT_PATIENCE = 0.04
local PATIENCE_ON_ERROR = 5

---What a pool's handles and its jobs have in common. All of it can cross to other states.
---@class luapool.redis.Shared
---@field name string
---@field stream string
---@field client string
---@field modules table<string, true>
---@field capacity number
---@field give_up_after number
---@field events luapool.Channel
---@field futures luapool.Store of the tasks that have not ended, by id
---@field room luapool.Channel a token whenever there is room
---@field load luapool.Counter tasks that wait, in the stream or to be sent
---@field active luapool.Counter
---@field ids luapool.Counter
---@field closing luapool.Counter 1 once it accepts no more, 2 once it stops what is left
---@field counts table<"submitted"|"done"|"failed"|"cancelled"|"rejected", luapool.Counter>

---@class luapool.redis.Pool
---@field package shared luapool.redis.Shared
---@field package canceller luapool.Share
---@field package on_reject luapool.Policy|luapool.Handler
---@field package settings luapool.TaskOptions
---@field package unattended luapool.TaskOptions the settings for `execute`
---@field package link luapool.Job
---@field package last_name string? that was found to be a listed module's
---@field package token luapool.Future
local Pool = { __name = "luapool.redis.pool" }
Pool.__index = Pool

---@param call string
---@param self any
local function check_self(call, self)
  if getmetatable(self) ~= Pool then
    check.raise(
      "%s: expected a pool before the call, got %s; write pool:%s(...) with a colon",
      call,
      check.describe(self),
      call
    )
  end
end

---@param kind luapool.ErrorKind
---@param self luapool.redis.Pool
---@param message string
---@return any never
local function raise(kind, self, message)
  local err = core.new_error(kind, message)
  err.pool = self.shared.name
  error(err)
end

---@param self luapool.redis.Pool
---@param call string
---@param task any
---@return string
local function name_of(self, call, task)
  if task and task == self.last_name then
    return task
  end
  local name = type(task) == "string" and task or check.on_behalf_of(call, core.describe_task, task)
  if name ~= self.last_name and not format.split_name(name, self.shared.modules) then
    local modules = table.concat(check.sorted_keys(self.shared.modules), ", ")
    local what = name:find(".", 1, true) and name or "this " .. name
    raise(
      "transfer",
      self,
      ("cannot send %s to another machine: only a function of a listed module travels (%s)"):format(
        what,
        modules
      )
    )
  end
  self.last_name = name
  return name
end

---Takes a place in the backlog.
---@param self luapool.redis.Pool
---@param waits boolean
---@return boolean
local function take_place(self, waits)
  local shared = self.shared
  while shared.closing:get() == 0 do
    if shared.load:add() <= shared.capacity then
      return true
    end
    shared.load:add(-1)
    if not waits then
      return false
    end
    shared.room:receive(ROOM_POLL_SECONDS)
  end
  return raise(
    "rejected",
    self,
    ("pool %s has been closed, and accepts no more tasks"):format(shared.name)
  )
end

---@param self luapool.redis.Pool
---@param settings luapool.TaskOptions
---@param name string
---@param ... any
---@return luapool.Future
local function reject(self, settings, name, ...)
  local shared, policy = self.shared, self.on_reject
  if policy == "abort" then
    local message = "pool %s is full: %d tasks are queued; raise queue, start more workers, or set "
      .. 'on_reject to "block"'
    raise("rejected", self, message:format(shared.name, shared.load:get()))
  end
  local carrier = self.link.pool:with({
    name = settings.name,
    expires = settings.expires,
    time_limit = settings.time_limit,
    context = settings.context,
  })
  return core.hand_over(carrier, function(task)
    if type(policy) == "string" then
      core.apply_policy(task, policy)
    else
      policy(task, self --[[@as luapool.Pool]], "full")
    end
  end, name, ...)
end

-- Settings never change, so their identity tells whether the last head still fits.
local last = {}

---@param shared luapool.redis.Shared
---@param settings luapool.TaskOptions|{ unattended: any }
---@param name string
---@return string? head
---@return string? refusal
local function head_for(shared, settings, name)
  local inherited = core.context()
  if settings == last.settings and name == last.name and not inherited then
    return last.head
  end
  local context = inherited and view.overlay(inherited, settings.context) or settings.context
  local head, refusal = format.pack_head({
    task = name,
    reply = shared.client,
    name = settings.name,
    expires = settings.expires ~= math.huge and settings.expires or nil,
    time_limit = settings.time_limit,
    context = context and next(context) and context,
    unattended = settings.unattended and true,
  })
  last.settings, last.name, last.head = head and not inherited and settings, name, head
  return head, refusal
end

---@param self luapool.redis.Pool
---@param settings luapool.TaskOptions|{ unattended: any, waits: boolean? } of this pool alone
---@param name string
---@param ... any
---@return luapool.Future
local function send(self, settings, name, ...)
  local shared = self.shared
  local id, expires = shared.ids:add(), settings.expires ~= math.huge and settings.expires or nil
  local bytes, refusal = head_for(shared, settings, name)
  if bytes then
    bytes, refusal = native.pack_list(bytes, id, "arguments", ...)
  end
  if not bytes then
    raise("transfer", self, format.explain(refusal))
  elseif not take_place(self, settings.waits or false) then
    shared.counts.rejected:add()
    if self.on_reject ~= "block" then
      return reject(self, settings, name, ...)
    end
    take_place(self, true)
  end
  local expires_at = expires and core.now() + expires
  local future = core.relay(
    self.canceller,
    shared.futures,
    shared.events,
    id,
    bytes,
    settings.name or name,
    expires_at,
    settings.unattended
  )
  shared.counts.submitted:add()
  return future
end

---@param task string|function a function of a listed module, or its name
---@param ... any plain data
---@return luapool.Future
function Pool:submit(task, ...)
  check_self("submit", self)
  return send(self, self.settings, name_of(self, "submit", task), ...)
end

---Like `submit`, without a future. A failure is logged here and by the worker.
---@param task string|function
---@param ... any
function Pool:execute(task, ...)
  check_self("execute", self)
  send(self, self.unattended, name_of(self, "execute", task), ...)
end

---@param task string|function
---@param ... any
---@return any ...
function Pool:invoke(task, ...)
  check_self("invoke", self)
  return send(self, self.settings, name_of(self, "invoke", task), ...):get()
end

local NO_PRIORITY = "priority cannot be kept across machines: a stream is first in, first out"

---@param settings luapool.TaskOptions
---@param task any
---@param ... any
---@return luapool.Future
function Pool:__forward(settings, task, ...)
  if settings.priority then
    raise("rejected", self, NO_PRIORITY)
  end
  return send(self, settings, name_of(self, "forward", task), ...)
end

---@param options luapool.TaskOptions
---@return luapool.redis.Pool
function Pool:with(options)
  check_self("with", self)
  local settings = view.settings(self.settings, options)
  if (settings.priority or 0) ~= 0 then
    check.raise("with: %s", NO_PRIORITY)
  end
  return setmetatable(
    view.overlay(
      self,
      { settings = settings, unattended = view.overlay(settings, { unattended = true }) }
    ),
    Pool
  )
end

---@param task string|function
---@param list any[]
---@param options? luapool.MapOptions
---@return any[] results
---@return table<integer, luapool.Error>? errors
function Pool:map(task, list, options)
  check_self("map", self)
  local name, settings = name_of(self, "map", task), view.overlay(self.settings, { waits = true })
  return require("luapool.redis.map")(function(item)
    return send(self, settings, name, item)
  end, list, options)
end

---`queued` and `active` are the whole stream's; the totals are this pool's own.
---@return table
function Pool:stats()
  check_self("stats", self)
  local shared = self.shared
  local stats = {
    name = shared.name,
    capacity = shared.capacity,
    queued = shared.load:get(),
    active = shared.active:get(),
  }
  for _, name in ipairs({ "done", "failed", "cancelled", "submitted", "rejected" }) do
    stats[name] = shared.counts[name]:get()
  end
  local has_ended = self.link.pool:state() == "terminated"
  stats.state = has_ended and "terminated" or shared.closing:get() > 0 and "shutdown" or "running"
  return stats
end

---Accepts no more tasks, and waits for this pool's own. After `timeout` it interrupts them.
---@param timeout? number
---@return boolean terminated
function Pool:close(timeout)
  check_self("close", self)
  check.value("close", "the timeout", timeout == nil and 0 or timeout, check.seconds)
  local shared, link = self.shared, self.link.pool
  for phase = 1, 2 do
    shared.closing:compare_and_set(phase - 1, phase)
    pcall(shared.events.send, shared.events, {}) -- wakes the link, unless it has ended
    if link:await_termination(phase == 1 and timeout or timeout and math.max(timeout, 1)) then
      return true
    end
  end
  return false
end

---@param err any
function Pool:__close(err)
  self:close(err ~= nil and (core.note_ctrl_c(err) and 0 or PATIENCE_ON_ERROR) or nil)
end

function Pool:__tostring()
  local stats = self:stats()
  return ("luapool.redis.pool %s (%s, %d active, %d queued)"):format(
    stats.name,
    stats.state,
    stats.active,
    stats.queued
  )
end

---@param other luapool.redis.Pool
---@return boolean
function Pool:__eq(other)
  return getmetatable(other) == getmetatable(self) and self.shared.client == other.shared.client
end

local module_list = check.rule("a list of module names", function(modules)
  for _, name in ipairs(type(modules) == "table" and modules or {}) do
    if type(name) ~= "string" then
      return false
    end
  end
  return type(modules) == "table" and #modules > 0
end)

local rules = {
  url = check.string,
  stream = check.text(200),
  name = pool_options.rules.name,
  modules = module_list,
  queue = check.or_huge(check.integer(1)),
  give_up_after = check.positive,
  on_reject = function(policy)
    if policy == "discard_oldest" then
      return "another policy, since the oldest task may be another program's"
    end
    return pool_options.policy(policy)
  end,
}

---@return string
local function random_name()
  local source <close> = assert(io.open("/dev/urandom", "rb"))
  return ("%016x%016x"):format(string.unpack("jj", source:read(16)))
end

---@param given table
---@return luapool.redis.Shared
local function new_shared(given)
  local shared = {
    name = given.name or given.stream,
    stream = given.stream,
    client = random_name(),
    modules = {},
    capacity = given.queue or 1024,
    give_up_after = given.give_up_after or 30,
    events = core.channel(math.huge), -- `load` bounds the tasks in it
    futures = core.store(),
    room = core.channel(1),
    counts = {},
  }
  for _, name in ipairs(given.modules) do
    shared.modules[name] = true
  end
  for _, name in ipairs({ "load", "active", "ids", "closing" }) do
    shared[name] = core.counter()
  end
  for _, name in ipairs({ "submitted", "done", "failed", "cancelled", "rejected" }) do
    shared.counts[name] = core.counter()
  end
  return shared
end

---@param events luapool.Channel
---@return luapool.Share
local function new_canceller(events)
  return core.share(function(id, interrupts)
    local answer = core.promise()
    local is_asked =
      pcall(events.send, events, { id = id, interrupts = interrupts, answer = answer })
    return is_asked and select(2, answer:result(interrupts and INTERRUPT_PATIENCE or nil)) == true
  end)
end

---@class luapool.redis.Options
---@field url? string LUAPOOL_REDIS_URL by default
---@field stream string
---@field modules string[] whose functions may be tasks
---@field name? string
---@field queue? number most tasks that may wait in the stream
---@field on_reject? luapool.Policy|luapool.Handler
---@field give_up_after? number seconds without a server after which futures fail

---@param options luapool.redis.Options
---@return luapool.redis.Pool
function redis.pool(options)
  if type(options) ~= "table" then -- which may be a URL, and is not to be repeated
    check.raise("redis.pool: the options must be a table, got a %s", type(options))
  end
  local given = check.options("redis.pool", options, rules)
  check.value("redis.pool", "stream", given.stream, rules.stream)
  check.value("redis.pool", "modules", given.modules, rules.modules)
  local address, problem = url.parse(given.url)
  if not address then
    check.raise("redis.pool: %s", problem)
  end
  local shared, connected = new_shared(given), core.promise()
  local token = core.promise() -- cancelled once the last copy of this pool is collected
  local link = backstage.start_uninterrupted(
    "redis",
    "luapool.redis.link.run",
    shared,
    address,
    connected,
    core.race({ token })
  )
  local is_connected, reason = connected:get()
  if not is_connected then
    check.raise("redis.pool: %s", reason)
  end
  return setmetatable({
    shared = shared,
    canceller = new_canceller(shared.events),
    on_reject = given.on_reject or "abort",
    settings = {},
    unattended = { unattended = true },
    link = link,
    token = token,
  }, Pool)
end

return redis

--- Hearing of futures in the caller's own state: callbacks, coroutines and event loops.
local check = require("luapool.check")
local core = require("luapool.core")

local events = {}

-- Lua does not shrink a table that has been emptied.
local MOST_IDLE_TICKETS = 4096

---Callbacks that wait for futures. It is also what an event loop polls.
---@class luapool.Pollable
---@field package mailbox luapool.Mailbox
---@field package callbacks table<integer, fun(future: luapool.Future)>
---@field package futures table<integer, luapool.Future>
---@field package waiting integer
---@field package free_tickets integer[] used again, so that the two tables stay arrays
---@field package generation integer
local Watcher = { __name = "luapool.pollable" }
Watcher.__index = Watcher

---@return luapool.Pollable
local function new_watcher()
  local fields =
    { mailbox = core.mailbox(), callbacks = {}, futures = {}, waiting = 0, free_tickets = {} }
  fields.generation = core.generation()
  return setmetatable(fields, Watcher)
end

---@package
---@param future luapool.Future
---@param callback fun(future: luapool.Future)
function Watcher:add(future, callback)
  local free, waiting = self.free_tickets, self.waiting + 1
  local ticket = free[waiting] or waiting
  self.callbacks[ticket], self.futures[ticket] = callback, future
  self.mailbox:watch(future, ticket)
  self.waiting = waiting
end

---@package
function Watcher:shrink()
  local callbacks, futures, free_tickets = {}, {}, {}
  if self.waiting == 0 then -- making those may have run a finalizer that added a callback
    self.callbacks, self.futures, self.free_tickets = callbacks, futures, free_tickets
  end
end

---Runs only what was due at the start, so callbacks that add callbacks cannot starve a loop.
---@package
---@param timeout number
function Watcher:dispatch(timeout)
  local mailbox = self.mailbox
  for _ = 1, self.waiting > 0 and mailbox:wait(timeout) or 0 do
    local ticket = mailbox:take()
    if not ticket then
      return -- a callback has dispatched the rest
    end
    local callbacks, futures, waiting = self.callbacks, self.futures, self.waiting
    local callback, future = callbacks[ticket], futures[ticket]
    callbacks[ticket], futures[ticket] = nil, nil
    self.free_tickets[waiting], self.waiting = ticket, waiting - 1
    if waiting == 1 and #self.free_tickets > MOST_IDLE_TICKETS then
      self:shrink()
    end
    callback(future)
  end
end

---The descriptor, which is readable while `luapool.dispatch` has something to run.
---@return integer
function Watcher:getfd()
  return self.mailbox:descriptor()
end

Watcher.pollfd = Watcher.getfd

---@return "r"
function Watcher.events()
  return "r"
end

function Watcher:__tostring()
  return ("luapool.pollable (%d waiting)"):format(self.waiting)
end

---@return luapool.Pollable
function events.pollable()
  local scope = core.scope() -- so that no task runs what an earlier one left behind
  local watcher = scope.watcher
  if not watcher or watcher.generation ~= core.generation() then
    watcher = new_watcher()
    scope.watcher = watcher
  end
  return watcher
end

---Runs the callbacks and coroutines that are due, after waiting up to `timeout` for the first.
---@param timeout? number 0 by default
---@return integer still_waiting
function events.dispatch(timeout)
  check.value("dispatch", "the timeout", timeout == nil and 0 or timeout, check.seconds)
  local watcher = events.pollable()
  watcher:dispatch(timeout or 0)
  return watcher.waiting
end

---@class luapool.Future
local Future = core.methods.future

---Has `luapool.dispatch` call `callback(future)` in this state, once the future has settled.
---@param callback fun(future: luapool.Future)
---@return luapool.Future self
function Future:on_done(callback)
  check.receiver("on_done", self, "future")
  if type(callback) ~= "function" then
    check.value("on_done", "the callback", callback, check.callable)
  end
  events.pollable():add(self, callback)
  return self
end

---@param future luapool.Future
local function suspend_until(future)
  local suspended = coroutine.running()
  local is_waiting = true
  events.pollable():add(future, function()
    if is_waiting and coroutine.status(suspended) == "suspended" then
      local resumed, err = coroutine.resume(suspended)
      if not resumed then
        coroutine.close(suspended)
        error(err, 0)
      end
    end
  end)
  repeat
    coroutine.yield()
  until future:wait(0)
  is_waiting = false
end

local watcher_of_controller = setmetatable({}, { __mode = "k" })

---cqueues resumes its coroutines itself. One of them polls for all that await, while any does.
---@param future luapool.Future
---@param cqueues table
---@param controller table
local function suspend_in_cqueues(future, cqueues, controller)
  local watcher = watcher_of_controller[controller] or new_watcher()
  watcher_of_controller[controller] = watcher
  local settled = require("cqueues.condition").new()
  watcher:add(future, function()
    settled:signal()
  end)
  if watcher.waiting == 1 then
    controller:wrap(function()
      while watcher.waiting > 0 do
        cqueues.poll(watcher)
        watcher:dispatch(0)
      end
    end)
  end
  while not future:wait(0) do
    settled:wait()
  end
end

---@param future luapool.Future
local function suspend(future)
  local cqueues = package.loaded.cqueues
  local controller = cqueues and cqueues.running()
  if controller then
    suspend_in_cqueues(future, cqueues, controller)
  else
    suspend_until(future)
  end
end

---Like `get`, but suspends the running coroutine instead of blocking the thread.
---@param timeout? number
---@return any ...
function Future:await(timeout)
  check.receiver("await", self, "future")
  check.value("await", "the timeout", timeout == nil and 0 or timeout, check.seconds)
  if not coroutine.isyieldable() or timeout == 0 or self:wait(0) then
    return self:get(timeout)
  end
  local limited = self:timeout(timeout or math.huge)
  suspend(limited)
  return limited:get()
end

---Iterates over `index, future` as they settle, and raises `timeout` if that takes too long in all.
---@param futures luapool.Future[]
---@param timeout? number
---@return fun(): integer?, luapool.Future?
function events.as_completed(futures, timeout)
  local total = check.on_behalf_of("as_completed", core.check_futures, futures)
  check.value("as_completed", "the timeout", timeout == nil and 0 or timeout, check.seconds)
  local deadline = core.now() + (timeout or math.huge)
  local mailbox, left, helped = core.mailbox(), total, 0
  futures = table.move(futures, 1, total, 1, {})
  for index, future in ipairs(futures) do
    mailbox:watch(future, index)
  end
  return function()
    while left > 0 do
      local index = mailbox:take()
      if index then
        left = left - 1
        return index, futures[index]
      elseif deadline == math.huge and helped < total and core.worker() then
        helped = helped + 1
        core.help(futures[helped])
      elseif mailbox:wait(math.max(0, deadline - core.now())) == 0 then
        local message = ("%d of %d futures did not settle within %g s"):format(left, total, timeout)
        error(core.new_error("timeout", message))
      end
    end
  end
end

return events

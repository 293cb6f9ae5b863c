--- Hearing of futures in the caller's own state: callbacks, coroutines and event loops.
local check = require("luapool.check")
local core = require("luapool.core")

local events = {}

---Runs only what was due at the start, so callbacks that add callbacks cannot starve a loop.
---@param mailbox luapool.Mailbox whose tags are callbacks
---@param timeout number
local function run_due(mailbox, timeout)
  local take = mailbox.take
  for _ = 1, #mailbox > 0 and mailbox:wait(timeout) or 0 do
    local callback, future = take(mailbox)
    if not callback then
      return -- a callback has dispatched the rest
    end
    callback(future)
  end
end

---What an event loop polls.
---@class luapool.Pollable
---@field package mailbox luapool.Mailbox
local Pollable = { __name = "luapool.pollable" }
Pollable.__index = Pollable

local pollable_of_mailbox = setmetatable({}, { __mode = "k" })

---@param mailbox luapool.Mailbox
---@return luapool.Pollable
local function pollable_for(mailbox)
  local pollable = pollable_of_mailbox[mailbox] or setmetatable({ mailbox = mailbox }, Pollable)
  pollable_of_mailbox[mailbox] = pollable
  return pollable
end

---The descriptor, which is readable while `luapool.dispatch` has something to run.
---@return integer
function Pollable:getfd()
  return self.mailbox:descriptor()
end

Pollable.pollfd = Pollable.getfd

---@return "r"
function Pollable.events()
  return "r"
end

function Pollable:__tostring()
  return ("luapool.pollable (%d waiting)"):format(#self.mailbox)
end

---@return luapool.Pollable
function events.pollable()
  return pollable_for(core.callbacks())
end

---Runs the callbacks and coroutines that are due, after waiting up to `timeout` for the first.
---@param timeout? number 0 by default
---@return integer still_waiting
function events.dispatch(timeout)
  check.value("dispatch", "the timeout", timeout == nil and 0 or timeout, check.seconds)
  local mailbox = core.callbacks()
  run_due(mailbox, timeout or 0)
  return #mailbox
end

---@class luapool.Future
local Future = core.methods.future

---@param future luapool.Future
---@return any ...
local function await_plainly(future)
  local suspended = coroutine.running()
  local is_waiting = true
  future:on_done(function()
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
  return future:get()
end

local mailbox_of_controller = setmetatable({}, { __mode = "k" })

---cqueues resumes its coroutines itself. One of them polls for all that await, while any does.
---@param future luapool.Future
---@param cqueues table
---@param controller table
---@return any ...
local function await_in_cqueues(future, cqueues, controller)
  local mailbox = mailbox_of_controller[controller] or core.mailbox()
  mailbox_of_controller[controller] = mailbox
  local settled = require("cqueues.condition").new()
  mailbox:watch(future, function()
    settled:signal()
  end)
  if #mailbox == 1 then
    controller:wrap(function()
      while #mailbox > 0 do
        cqueues.poll(pollable_for(mailbox))
        run_due(mailbox, 0)
      end
    end)
  end
  while not future:wait(0) do
    settled:wait()
  end
  return future:get()
end

---Like `get`, but suspends the running coroutine instead of blocking the thread.
---@param timeout? number
---@return any ...
function Future:await(timeout)
  check.receiver("await", self, "future")
  if timeout ~= nil then
    check.value("await", "the timeout", timeout, check.seconds)
  end
  if not coroutine.isyieldable() or timeout == 0 or self:wait(0) then
    return self:get(timeout)
  end
  local limited = timeout and self:timeout(timeout) or self
  local cqueues = package.loaded.cqueues
  local controller = cqueues and cqueues.running()
  -- Tail calls, since a new coroutine has to allocate for each level that it goes deeper.
  if controller then
    return await_in_cqueues(limited, cqueues, controller)
  end
  return await_plainly(limited)
end

---Iterates over `index, future` as they settle, and raises `timeout` if that takes too long in all.
---@param futures luapool.Future[]
---@param timeout? number
---@return fun(): integer?, luapool.Future?
function events.as_completed(futures, timeout)
  local mailbox = check.on_behalf_of("as_completed", core.watch_all, futures)
  check.value("as_completed", "the timeout", timeout == nil and 0 or timeout, check.seconds)
  local deadline = core.now() + (timeout or math.huge)
  local take, total, helped = mailbox.take, #mailbox, 0
  local to_help = deadline == math.huge and core.worker() and table.move(futures, 1, total, 1, {})
  return function()
    while true do
      local index, future = take(mailbox)
      if index then
        return index, future
      elseif #mailbox == 0 then
        return
      elseif to_help and helped < total then
        helped = helped + 1
        core.help(to_help[helped])
      elseif mailbox:wait(math.max(0, deadline - core.now())) == 0 then
        local message = ("%d of %d futures did not settle within %g s"):format(
          #mailbox,
          total,
          timeout
        )
        error(core.new_error("timeout", message))
      end
    end
  end
end

return events

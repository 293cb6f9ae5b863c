--- Hearing of futures in the caller's own state: callbacks, coroutines and event loops.
local check = require("luapool.check")
local core = require("luapool.core")

local events = {}

---@param awaiting thread
local function resume(awaiting)
  if coroutine.status(awaiting) == "suspended" then
    local resumed, err = coroutine.resume(awaiting)
    if not resumed then
      coroutine.close(awaiting)
      error(err, 0)
    end
  end
end

---Runs only what was due at the start, so callbacks that add callbacks cannot starve a loop.
---@param mailbox luapool.Mailbox whose tags are callbacks and coroutines
---@param timeout number
local function run_due(mailbox, timeout)
  local take = mailbox.take
  for _ = 1, #mailbox > 0 and mailbox:wait(timeout) or 0 do
    local tag, future, is_coroutine = take(mailbox)
    if is_coroutine then
      resume(tag)
    elseif tag then
      tag(future)
    else
      return -- a callback has dispatched the rest
    end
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

local mailbox_of_controller = setmetatable({}, { __mode = "k" })

---cqueues resumes its coroutines itself. One of them polls for all that await, while any does.
---@param future luapool.Future
function events.wait_if_in_cqueues(future)
  local cqueues = package.loaded.cqueues
  local controller = cqueues.running()
  if not controller then
    return
  end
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

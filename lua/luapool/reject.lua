--- Ready-made rejection handlers.
local check = require("luapool.check")
local core = require("luapool.core")
local options = require("luapool.options")

local reject = {}

local takes_tasks = check.rule("a pool", function(value)
  return core.type(value) == "pool" or (debug.getmetatable(value) or {}).__forward
end)

---Passes each refused task to another pool, whose own policy then applies.
---@param target luapool.Pool|luapool.redis.Pool
---@return luapool.Handler
function reject.forward(target)
  check.value("reject.forward", "the target", target, takes_tasks)
  return function(task)
    task:forward(target)
  end
end

---Logs refusals, at most a line a second and with their number, and then applies `next`.
---@param next? luapool.Policy|luapool.Handler "abort" by default
---@return luapool.Handler
function reject.log(next)
  if next == nil then
    next = "abort"
  end
  check.value("reject.log", "the next policy", next, options.policy)
  return function(task, pool, reason)
    core.log_rejection(task)
    if type(next) == "string" then
      core.apply_policy(task, next)
    else
      next(task, pool, reason)
    end
  end
end

return reject

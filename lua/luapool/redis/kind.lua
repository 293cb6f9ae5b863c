--- What the tasks with one head have in common, so that a worker checks and prepares it once.
local format = require("luapool.redis.format")
local luapool = require("luapool")

---@class luapool.redis.Kind
---@field task luapool.redis.Task the first of them
---@field module string
---@field field string
---@field head string? none without a reply
---@field target luapool.Submitter? once it is known to serve them all
local Kind = {}
Kind.__index = Kind

---Returns nil if the task is no function of those modules.
---@param task luapool.redis.Task
---@param modules table<string, true>
---@return luapool.redis.Kind?
function Kind.of(task, modules)
  local module, field = format.split_name(task.task, modules)
  if module then
    local head = task.reply and format.pack_head(task)
    task.arguments = nil -- the thread that runs it reads them
    return setmetatable({ task = task, module = module, field = field, head = head }, Kind)
  end
end

---@param pool luapool.Pool
---@param entry string? unless the task has started on an earlier worker, and so cannot expire
---@param clock_offset number the server's clock less this process's
---@return luapool.Submitter
function Kind:find_target(pool, entry, clock_offset)
  local task, expires = self.task, nil
  if entry and task.expires then
    local added_at = tonumber(entry:match("^%d+")) / 1000
    expires = math.max(0, added_at + task.expires - luapool.now() - clock_offset)
  end
  local settings =
    { expires = expires, time_limit = task.time_limit, context = task.context, name = task.name }
  local target = next(settings) and pool:with(settings) or pool
  self.target = not task.expires and target or nil
  return target
end

return Kind

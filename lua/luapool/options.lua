--- The options of a pool.
local check = require("luapool.check")
local core = require("luapool.core")

local options = {}

local LONGEST_NAME = 200
local LONGEST_NAME_FORMAT = 100
local SMALLEST_MEMORY_LIMIT = 64 * 1024

---@alias luapool.Policy "abort"|"block"|"caller_runs"|"discard"|"discard_oldest"
---@alias luapool.Handler fun(task: luapool.RejectedTask, pool: luapool.Pool, reason: "full"|"shutdown")

---@class luapool.ThreadPlan
---@field name? string
---@field stack_size? integer
---@field nice? integer
---@field cpus? integer[]
---@field init? fun(worker: luapool.Worker)
---@field on_error? fun(err: luapool.Error)

---@class luapool.Configuration
---@field core? integer workers kept when idle
---@field max? number most workers
---@field keep_alive? number seconds after which an idle worker above `core` retires
---@field core_timeout? boolean core workers retire too
---@field queue? number capacity; 0 is direct hand-off
---@field growth? "queue_first"|"eager"
---@field on_reject? luapool.Policy|luapool.Handler

---@class luapool.Options: luapool.Configuration
---@field name? string
---@field thread_factory? string|fun(info: { pool: string, index: integer, id: integer }): string|luapool.ThreadPlan
---@field daemon? boolean at exit, stop its tasks instead of finishing them
---@field init? fun(worker: luapool.Worker)
---@field on_exit? fun(worker: luapool.Worker)
---@field before? fun(task: luapool.TaskInfo)
---@field after? fun(task: luapool.TaskInfo, err: luapool.Error?)
---@field on_error? fun(err: luapool.Error)
---@field on_terminated? fun()
---@field memory_limit? number bytes of Lua heap per worker
---@field max_tasks? number replace a worker after so many tasks

local named_policy = check.one_of("abort", "block", "caller_runs", "discard", "discard_oldest")

---@type luapool.Rule
function options.policy(value)
  local wanted = not check.is_callable(value) and named_policy(value)
  return wanted and wanted .. ", or a function" or nil
end

---@param format string
---@return string? prefix
---@return integer? digits
---@return string? suffix
local function split_name_format(format)
  local escaped = format:gsub("%%%%", "\0")
  local prefix, width, suffix = escaped:match("^([^%%]*)%%(%d*)d([^%%]*)$")
  if not escaped:find("%", 1, true) then
    return (escaped:gsub("\0", "%%")), 0, ""
  elseif prefix and (width == "" or width:find("^0%d$")) then
    return prefix:gsub("\0", "%%"), math.max(1, tonumber(width) or 1), (suffix:gsub("\0", "%%"))
  end
end

local name_format = check.text(LONGEST_NAME_FORMAT)

local thread_factory = check.rule(
  ('a function, or a name of up to %d bytes with one %%d, such as "io-%%d"'):format(LONGEST_NAME_FORMAT),
  function(value)
    return check.is_callable(value) or (not name_format(value) and split_name_format(value))
  end
)

---@type table<string, luapool.Rule>
options.live_rules = {
  core = check.integer(0, core.max_threads),
  max = check.or_huge(check.integer(1, core.max_threads)),
  keep_alive = check.seconds,
  core_timeout = check.boolean,
  queue = check.or_huge(check.integer(0)),
  growth = check.one_of("queue_first", "eager"),
  on_reject = options.policy,
}

---@type table<string, luapool.Rule>
options.rules = {
  name = check.text(LONGEST_NAME),
  thread_factory = thread_factory,
  daemon = check.boolean,
  init = check.callable,
  on_exit = check.callable,
  before = check.callable,
  after = check.callable,
  on_error = check.callable,
  on_terminated = check.callable,
  memory_limit = check.or_huge(check.integer(SMALLEST_MEMORY_LIMIT)),
  max_tasks = check.or_huge(check.integer(1)),
}
for name, rule in pairs(options.live_rules) do
  options.rules[name] = rule
end

---Turns checked options into what `core.new_pool` takes, in place.
---@param checked table<string, any>
---@return table<string, any>
function options.for_core(checked)
  if type(checked.thread_factory) == "string" then
    checked.name_prefix, checked.name_digits, checked.name_suffix = split_name_format(checked.thread_factory)
    checked.thread_factory = nil
  end
  return checked
end

return options

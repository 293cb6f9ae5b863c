--- The options of a pool.
local check = require("luapool.check")
local core = require("luapool.core")

local options = {}

local LONGEST_NAME = 200
local LONGEST_NAME_FORMAT = 100
local SMALLEST_MEMORY_LIMIT = 64 * 1024

---@alias luapool.Policy "abort"|"block"|"caller_runs"|"discard"|"discard_oldest"
---@alias luapool.Refusal "full"|"shutdown"
---@alias luapool.Handler fun(task: luapool.RejectedTask, pool: luapool.Pool, why: luapool.Refusal)
---@alias luapool.ThreadInfo { pool: string, index: integer, id: integer }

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
---@field alerts? false|{ queue: number?, rejected: integer?, wait: number?, stuck: number? }
---@field autosize? false|{ min: integer?, max: integer }

---@class luapool.Options: luapool.Configuration
---@field name? string
---@field thread_factory? string|fun(info: luapool.ThreadInfo): string|luapool.ThreadPlan
---@field daemon? boolean at exit, stop its tasks instead of finishing them
---@field init? fun(worker: luapool.Worker)
---@field on_exit? fun(worker: luapool.Worker)
---@field before? fun(task: luapool.TaskInfo)
---@field after? fun(task: luapool.TaskInfo, err: luapool.Error?)
---@field on_error? fun(err: luapool.Error)
---@field on_terminated? fun()
---@field on_alert? fun(alert: luapool.Alert)
---@field memory_limit? number bytes of Lua heap per worker
---@field max_tasks? number replace a worker after so many tasks

local named_policy = check.one_of("abort", "block", "caller_runs", "discard", "discard_oldest")

---@type luapool.Rule
function options.policy(value)
  local ready_made = package.loaded["luapool.reject"]
  if ready_made and (value == ready_made.log or value == ready_made.forward) then
    return "a handler", "the function that makes one; call it, as in luapool.reject.log()"
  end
  local wanted = not core.is_callable(value) and named_policy(value)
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
  ('a function, or a name of up to %d bytes with one %%d, such as "io-%%d"'):format(
    LONGEST_NAME_FORMAT
  ),
  function(value)
    return core.is_callable(value) or (not name_format(value) and split_name_format(value))
  end
)

options.ALERT_KINDS = { "queue", "rejected", "wait", "stuck" }

local alerts = check.record({
  queue = check.positive,
  rejected = check.integer(1),
  wait = check.positive,
  stuck = check.positive,
})

local thread_count = check.integer(1, core.max_threads)
local autosize_fields =
  check.record({ min = thread_count, max = thread_count, thread_count, thread_count })

---@param given table
---@return integer least
---@return integer most
local function autosize_range(given)
  return given.min or given[1] or 1, given.max or given[2]
end

---@type luapool.Rule
local function autosize(value)
  local wanted, found = autosize_fields(value)
  if wanted or not value then
    return wanted, found
  end
  local least, most = autosize_range(value)
  if not most or least > most then
    return "{ min = least, max = most }", ("min = %s and max = %s"):format(least, most)
  end
end

---@type table<string, luapool.Rule>
options.live_rules = {
  core = check.integer(0, core.max_threads),
  max = check.or_huge(check.integer(1, core.max_threads)),
  keep_alive = check.seconds,
  core_timeout = check.boolean,
  queue = check.or_huge(check.integer(0)),
  growth = check.one_of("queue_first", "eager"),
  on_reject = options.policy,
  alerts = alerts,
  autosize = autosize,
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
  on_alert = check.callable,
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
    checked.name_prefix, checked.name_digits, checked.name_suffix =
      split_name_format(checked.thread_factory)
    checked.thread_factory = nil
  end
  if checked.alerts then
    local thresholds = {}
    for i, kind in ipairs(options.ALERT_KINDS) do
      thresholds[i] = checked.alerts[kind] or 0
    end
    checked.alerts = thresholds
  end
  if checked.autosize then
    checked.autosize = { autosize_range(checked.autosize) }
  end
  return checked
end

return options

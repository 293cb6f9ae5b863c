--- The keys and messages that docs/redis-format.md describes. They are stored data: a change to
--- them needs a new version, and the old one must stay readable.
local check = require("luapool.check")
local native = require("luapool.redis.native")
local view = require("luapool.view")

local format = { VERSION = 1, GROUP = "luapool" }

local MOST_VALUES = native.most_values
local OPTIONAL_FIELDS = { "name", "expires", "time_limit", "context", "unattended" }

-- A message's head is all that comes before its id. Messages come in runs with the same head, which
-- is therefore written, and checked, only once.
format.RESULT_HEAD = assert(native.pack_head(3, "version", format.VERSION, "id"))

---@class luapool.redis.Task: luapool.TaskOptions
---@field version integer
---@field task string
---@field arguments table
---@field id integer|string|nil
---@field reply string?
---@field unattended boolean?

---@class luapool.redis.Result
---@field version integer
---@field id integer|string
---@field results table?
---@field error table?

---@param stream string
---@param client string
---@return string
function format.replies_key(stream, client)
  return stream .. ":replies:" .. client
end

---@param stream string
---@return string
function format.dead_key(stream)
  return stream .. ":dead"
end

---The message for what `native` has refused to pack.
---@param refusal string?
---@return string
function format.explain(refusal)
  local path, problem = tostring(refusal):match("^(.-)\0(.*)$")
  path = (path or "the message"):gsub("^%.(%l+)s%[(%d+)%]", "%1 #%2"):gsub("^%.", "")
  return ("cannot send %s to another machine: %s; only plain data travels"):format(
    path:sub(1, 200),
    problem or refusal
  )
end

---@param task table the fields of a task, with a `reply`
---@return string? head
---@return string? refusal
function format.pack_head(task)
  local words = { "version", format.VERSION, "task", task.task, "reply", task.reply }
  for _, name in ipairs(OPTIONAL_FIELDS) do
    if task[name] then
      words[#words + 1], words[#words + 2] = name, task[name]
    end
  end
  words[#words + 1] = "id"
  return native.pack_head(#words // 2 + 2, table.unpack(words))
end

---@param id integer|string|nil
---@param fields table
---@return string? bytes
function format.pack_error(id, fields)
  return (native.pack_head(3, "version", format.VERSION, "id", id, "error", fields))
end

local values = check.rule(("an array of at most %d values"):format(MOST_VALUES), function(list)
  return type(list) == "table"
    and math.type(list.n) == "integer"
    and list.n >= 0
    and list.n <= MOST_VALUES
end)

local id = check.rule("an integer or a short string", function(value)
  return math.type(value) == "integer" or (type(value) == "string" and #value <= 200)
end)

local client = check.rule("up to 64 letters, digits, - and _", function(value)
  return type(value) == "string" and #value <= 64 and value:find("^[%w_-]+$")
end)

local task_rules = view.overlay(view.rules, {
  version = check.integer(1),
  task = check.text(400),
  arguments = values,
  id = id,
  reply = client,
  unattended = check.boolean,
})
task_rules.priority = nil

---@param bytes any
---@return table? message whatever could be read
---@return string? problem
local function unpack_versioned(bytes)
  if type(bytes) ~= "string" then
    return nil, "the entry has no message"
  end
  local message, problem = native.unpack(bytes)
  if message and message.version ~= format.VERSION then
    problem = ("its version is %s, and only %d is known"):format(
      check.describe(message.version),
      format.VERSION
    )
  end
  return message, problem
end

---A task that is refused comes back too if it says where to reply.
---@param bytes any
---@return luapool.redis.Task? task
---@return string? problem
function format.unpack_task(bytes)
  local task, problem = unpack_versioned(bytes)
  if not task then
    return nil, problem
  end
  for name, value in next, task do
    if not problem and name ~= "version" then
      problem = check.option_complaint(name, value, task_rules)
    end
  end
  if not problem and (not task.task or (task.reply and not task.id)) then
    problem = task.task and "it has a reply but no id" or "it names no task"
  end
  return (not problem or not (client(task.reply) or id(task.id))) and task or nil, problem
end

---@param bytes any
---@return luapool.redis.Result? result
---@return string? problem
function format.unpack_result(bytes)
  local result, problem = unpack_versioned(bytes)
  local has_error = result and type(result.error) == "table"
  if
    result
    and not problem
    and not has_error
    and (result.error ~= nil or values(result.results))
  then
    problem = "it has neither results nor an error"
  end
  return result, problem
end

---Splits "module.function" at a listed module. A deeper name could reach whatever the module holds.
---@param name string
---@param modules table<string, true>
---@return string? module
---@return string? field
function format.split_name(name, modules)
  local module, field = name:match("^(.*)%.([^.]+)$")
  if modules[module] then
    return module, field
  end
end

return format

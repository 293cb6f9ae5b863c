--- Runs one task from the stream, in a worker's local pool, and packs what comes of it.
local core = require("luapool.core")
local format = require("luapool.redis.format")
local native = require("luapool.redis.native")

local runner = {}

local HOST = native.host_name()
local LONGEST_TEXT = 1 << 16

---An error's value travels as text if it is not plain data.
---@param id integer|string|nil
---@param err luapool.Error|{ kind: string, message: string }
---@return string
function runner.pack_error(id, err)
  local fields = {
    kind = err.kind,
    message = err.message:sub(1, LONGEST_TEXT),
    value = err.value,
    traceback = err.traceback and err.traceback:sub(1, LONGEST_TEXT),
    thread = err.thread and err.thread .. " on " .. HOST or HOST,
    host = HOST,
  }
  local bytes = format.pack({ id = id, error = fields })
  fields.value = fields.message
  return bytes or assert(format.pack({ id = id, error = fields }))
end

---@param id integer|string|nil
---@param module string
---@param field string
---@param ... any
---@return string?
function runner.run(id, module, field, ...)
  local task = rawget(require(module), field)
  if type(task) ~= "function" then
    local err =
      core.new_error("transfer", ("module '%s' has no function '%s'"):format(module, field))
    error(rawset(err, "is_refusal", true))
  end
  local results = table.pack(task(...))
  if id == nil then
    return nil
  end
  local bytes, refusal = format.pack({ id = id, results = results })
  return bytes or error(core.new_error("transfer", refusal --[[@as string]]))
end

return runner

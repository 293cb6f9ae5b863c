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
  local bytes = format.pack_error(id, fields)
  fields.value = fields.message
  return bytes or assert(format.pack_error(id, fields))
end

---For what no worker would run.
---@param message string
local function refuse(message)
  error(rawset(core.new_error("transfer", message), "is_refusal", true))
end

---@param id integer|string|nil
---@param task function
---@param is_read true?
---@param ... any the arguments, or why they could not be read
---@return string?
local function call(id, task, is_read, ...)
  if not is_read then
    refuse("the message was refused: " .. ...)
  elseif id == nil then
    task(...)
    return nil
  end
  local bytes, refusal = native.pack_list(format.RESULT_HEAD, id, "results", task(...))
  return bytes or error(core.new_error("transfer", format.explain(refusal)))
end

---@param id integer|string|nil
---@param module string
---@param field string
---@param message string
---@return string?
function runner.run(id, module, field, message)
  local task = rawget(package.loaded[module] or require(module), field)
  if type(task) ~= "function" then
    refuse(("module '%s' has no function '%s'"):format(module, field))
  end
  return call(id, task, native.unpack_list(message, "arguments"))
end

return runner

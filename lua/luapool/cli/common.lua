--- What the commands share.
local core = require("luapool.core")

local common = { FAILED = 1, USAGE = 2, INTERRUPTED = 130 }

local Complaint = {}

---Writes one line to stderr, whatever the text holds.
---@param message string
function common.say(message)
  io.stderr:write("luapool: " .. core.printable(message) .. "\n")
end

---Ends the command with one line and no traceback.
---@param message string
---@param status? integer
function common.complain(message, status)
  error(setmetatable({ message = message, status = status or common.FAILED }, Complaint), 0)
end

---@param value any
---@return boolean
function common.is_complaint(value)
  return getmetatable(value) == Complaint
end

---Calls into the library, whose errors about its input become complaints.
---@param call function
---@param ... any
---@return any
function common.or_complain(call, ...)
  local succeeded, result = pcall(call, ...)
  if not succeeded and core.note_ctrl_c(result) then
    error(result, 0)
  elseif not succeeded then
    common.complain(
      core.is_error(result) and result.message or (tostring(result):gsub("^.-:%d+: %l+: ", ""))
    )
  end
  return result
end

---@param path string
---@return function
function common.load_script(path)
  local chunk, reason = loadfile(path)
  return chunk or common.complain(reason --[[@as string]]) --[[@as function]]
end

---Lets a script require the modules that lie next to it.
---@param path string
function common.search_beside(path)
  local directory = path:match("^(.*)/") or "."
  package.path = ("%s;%s/?.lua;%s/?/init.lua"):format(package.path, directory, directory)
end

---A converter for argparse.
---@param text string
---@return integer?
---@return string?
function common.worker_count(text)
  local count = math.tointeger(tonumber(text))
  if count and count >= 1 and count <= core.max_threads then
    return count
  end
  return nil,
    ("the number of workers must be from 1 to %d, got '%s'"):format(core.max_threads, text)
end

---A converter for argparse.
---@param text string
---@return number?
---@return string?
function common.seconds(text)
  local seconds = tonumber(text)
  if seconds and seconds > 0 then
    return seconds
  end
  return nil, ("expected a number of seconds above 0, got '%s'"):format(text)
end

---@param seconds number
---@return string
function common.duration(seconds)
  if seconds >= 100 then
    return ("%.0fs"):format(seconds)
  elseif seconds >= 0.9995 then
    return ("%.3gs"):format(seconds)
  elseif seconds >= 0.0009995 then
    return ("%.3gms"):format(seconds * 1e3)
  end
  return ("%.3gus"):format(seconds * 1e6)
end

return common

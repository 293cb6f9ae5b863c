--- What the commands share.
local core = require("luapool.core")
local text = require("luapool.text")

local common = { FAILED = 1, USAGE = 2, INTERRUPTED = 130 }

local LARGEST_SCRIPT = 256 << 20

local Complaint = {}

---One line for stderr, whatever the text holds.
---@param message string
---@return string
function common.line(message)
  return "luapool: " .. core.printable(message) .. "\n"
end

---@param message string
function common.say(message)
  io.stderr:write(common.line(message))
end

---Ends the command with one line and no traceback.
---@param message string
---@param status? integer
---@return any never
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

---`require` lists every path that it tried, on further lines.
---@param message string
---@return string
function common.first_line(message)
  return message:match("^(.-not found):\n") or message
end

---Reads the file only once, since it may be a pipe. A first line of `#!` is left out.
---@param path string
---@return string source
function common.read_script(path)
  local source, reason = text.read_file(path, LARGEST_SCRIPT)
  return source and (source:gsub("^#[^\n]*", "")) or common.complain("cannot open " .. reason)
end

---Complains with the reason why a pool's `init`, or the like, has failed.
---@param future luapool.Future
---@param subject? string what to name if the reason is no text
function common.check_started(future, subject)
  local succeeded, err = future:result()
  if not succeeded then
    local is_text = type(err.value) == "string"
    common.complain(
      common.first_line(
        is_text and err.value or ("%s: %s"):format(subject or "failed", err.message)
      )
    )
  end
end

---Results go out at once, and a failure to write them is the command's.
---@param output string
function common.write(output)
  local _, write_failure = io.stdout:write(output)
  local _, flush_failure = io.stdout:flush()
  if write_failure or flush_failure then
    common.complain("cannot write the results: " .. (write_failure or flush_failure))
  end
end

---@param words string[] the command's `arg`, whose lowest index has the interpreter
---@return string
function common.interpreter(words)
  local lowest = -1
  while words[lowest - 1] do
    lowest = lowest - 1
  end
  return words[lowest]
end

---Lets a script require the modules that lie next to it.
---@param path string
function common.search_beside(path)
  local directory = path:match("^(.*)/") or "."
  package.path = ("%s;%s/?.lua;%s/?/init.lua"):format(package.path, directory, directory)
end

---A converter for argparse.
---@param word string
---@return integer?
---@return string?
function common.worker_count(word)
  local count = math.tointeger(tonumber(word))
  if count and count >= 1 and count <= core.max_threads then
    return count
  end
  return nil,
    ("the number of workers must be from 1 to %d, got '%s'"):format(core.max_threads, word)
end

---A converter for argparse.
---@param word string
---@return number?
---@return string?
function common.seconds(word)
  local seconds = tonumber(word)
  if seconds and seconds > 0 and seconds <= 1e9 then
    return seconds
  end
  return nil, ("expected a number of seconds above 0, got '%s'"):format(word)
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

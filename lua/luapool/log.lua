--- The process's log: one whole line per call, from any thread.
local check = require("luapool.check")
local core = require("luapool.core")

local log = {}

---@alias luapool.LogLevel "debug"|"info"|"warn"|"error"

---@param level luapool.LogLevel
---@return fun(format: any, ...: any)
local function writer(level)
  return function(format, ...)
    if not core.is_logged(level) then
      return
    end
    core.check_dot(format, level)
    if select("#", ...) == 0 then
      return core.write_log(level, tostring(format))
    end
    local formatted, text = pcall(string.format, format, ...)
    if not formatted then
      check.raise("%s: %s", level, text)
    end
    core.write_log(level, text)
  end
end

log.debug = writer("debug")
log.info = writer("info")
log.warn = writer("warn")
log.error = writer("error")

local rules = {
  level = check.one_of("debug", "info", "warn", "error"),
  file = check.rule("a path, or false for stderr", function(file)
    return file == false or file == io.stderr or not check.path(file)
  end),
}

---@param options { level: luapool.LogLevel?, file: string|false|nil }
function log.configure(options)
  local checked = check.options("log.configure", options, rules)
  if checked.file ~= nil then
    local opened, reason = core.set_log_file(type(checked.file) == "string" and checked.file or nil)
    if not opened then
      check.raise("log.configure: cannot open %s", reason)
    end
  end
  if checked.level then
    core.set_log_level(checked.level)
  end
end

return log

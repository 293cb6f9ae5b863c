--- Checks of arguments and options. Every error points at the caller's line.
local core = require("luapool.core")

local check = {}

---A rule returns nothing for a good value, and otherwise what the value must be.
---@alias luapool.Rule fun(value: any): string?

---@param value any
---@return string
function check.describe(value)
  if type(value) == "string" and #value <= 40 then
    return ('the string "%s"'):format(core.printable(value))
  elseif value == nil or type(value) == "number" or type(value) == "boolean" then
    return tostring(value)
  end
  return "a " .. (core.type(value) or type(value))
end

---@param format string
---@param ... any
function check.raise(format, ...)
  core.raise(format:format(...))
end

---@param call string
---@param what string
---@param value any
---@param rule luapool.Rule
function check.value(call, what, value, rule)
  local wanted = rule(value)
  if wanted then
    check.raise("%s: %s must be %s, got %s", call, what, wanted, check.describe(value))
  end
end

---@param call string
---@param self any
---@param ... string the kinds of handle that have the method
function check.receiver(call, self, kind, ...)
  local actual = core.type(self)
  if actual ~= kind and (actual == nil or actual ~= ...) then
    local format = "%s: expected a %s before the call, got %s; write %s:%s(...) with a colon"
    check.raise(format, call, kind, check.describe(self), kind, call)
  end
end

---@param keyed table<string, any>
---@return string[]
function check.sorted_keys(keyed)
  local keys = {}
  for key in pairs(keyed) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

---Returns a checked copy; nil stands for no options.
---@param call string
---@param options any
---@param rules table<string, luapool.Rule>
---@return table<string, any>
function check.options(call, options, rules)
  if options ~= nil then
    check.value(call, "the options", options, check.table)
  end
  if options and rawequal(options, package.loaded.luapool) then
    check.raise("%s: write luapool.%s(...) with a dot, not a colon", call, call)
  end
  local copy = {}
  for name, value in pairs(options or copy) do
    if not rules[name] then
      local known = table.concat(check.sorted_keys(rules), ", ")
      check.raise("%s: unknown option '%s' (known: %s)", call, core.printable(tostring(name)), known)
    end
    check.value(call, name, value, rules[name])
    copy[name] = value
  end
  return copy
end

---@param wanted string
---@param accepts fun(value: any): any
---@return luapool.Rule
function check.rule(wanted, accepts)
  return function(value)
    return not accepts(value) and wanted or nil
  end
end

---@param value any
---@return boolean
function check.is_callable(value)
  local metatable = debug.getmetatable(value)
  return type(value) == "function" or (metatable ~= nil and rawget(metatable, "__call") ~= nil)
end

---@param least integer
---@param most? integer
---@return luapool.Rule
function check.integer(least, most)
  local wanted = most and ("an integer from %d to %d"):format(least, most)
    or ("an integer, %d or more"):format(least)
  return check.rule(wanted, function(value)
    local integer = math.type(value) and math.tointeger(value)
    return integer and integer >= least and integer <= (most or integer)
  end)
end

---@param rule luapool.Rule
---@return luapool.Rule
function check.or_huge(rule)
  return function(value)
    local wanted = value ~= math.huge and rule(value)
    return wanted and wanted .. ", or math.huge" or nil
  end
end

---@param ... string
---@return luapool.Rule
function check.one_of(...)
  local names = { ... }
  return check.rule('one of "' .. table.concat(names, '", "') .. '"', function(value)
    for _, name in ipairs(names) do
      if value == name then
        return true
      end
    end
  end)
end

---@param longest integer
---@return luapool.Rule
function check.text(longest)
  return check.rule(("a string of 1 to %d bytes, none of them zero"):format(longest), function(value)
    return type(value) == "string" and #value >= 1 and #value <= longest and not value:find("\0")
  end)
end

---@param name type
---@return luapool.Rule
local function of_type(name)
  return check.rule("a " .. name, function(value)
    return type(value) == name
  end)
end

check.boolean = of_type("boolean")
check.table = of_type("table")
check.string = of_type("string")
check.path = check.text(4096)
check.callable = check.rule("a function", check.is_callable)

check.seconds = check.rule("a number of seconds, 0 or more", function(value)
  return math.type(value) and value >= 0
end)

check.positive = check.rule("a number above 0", function(value)
  return math.type(value) and value > 0
end)

return check

--- Checks of arguments and options. Every error points at the caller's line.
local core = require("luapool.core")

local check = {}

---A rule returns nothing for a good value, and otherwise what the value must be, and perhaps what
---was found instead.
---@alias luapool.Rule fun(value: any): string?, string?

---@param value any
---@return string
function check.describe(value)
  if type(value) == "string" and #value <= 40 then
    return ('the string "%s"'):format(core.printable(value))
  elseif type(value) == "string" then
    return ("a string of %d bytes"):format(#value)
  elseif value == nil or type(value) == "number" or type(value) == "boolean" then
    return tostring(value)
  end
  local kind = core.type(value) or type(value)
  return (kind == "array" and "an " or "a ") .. kind
end

---@param format string
---@param ... any
---@return any never
function check.raise(format, ...)
  return core.raise(format:format(...))
end

---@param what string
---@param value any
---@param rule luapool.Rule
---@return string?
function check.complaint(what, value, rule)
  local wanted, found = rule(value)
  return wanted and ("%s must be %s, got %s"):format(what, wanted, found or check.describe(value))
end

---@param call string
---@param what string
---@param value any
---@param rule luapool.Rule
function check.value(call, what, value, rule)
  if rule(value) then
    core.check_dot(value, call)
    check.raise("%s: %s", call, check.complaint(what, value, rule))
  end
end

---@param call string
---@param self any
---@param kind string
---@param ... string another kind of handle that has the method
function check.receiver(call, self, kind, ...)
  local actual = core.type(self)
  if actual ~= kind and (actual == nil or actual ~= ...) then
    local format = "%s: expected a %s before the call, got %s; write %s:%s(...) with a colon"
    check.raise(format, call, kind, check.describe(self), kind, call)
  end
end

---Makes a call into C whose complaints about its arguments are to name `call`.
---@generic T
---@param call string
---@param action fun(argument: any): T
---@param argument any
---@return T
function check.on_behalf_of(call, action, argument)
  local succeeded, result = pcall(action, argument)
  if not succeeded then
    error(type(result) == "string" and result:gsub("%f[%S]%l+_%l+: ", call .. ": ", 1) or result, 0)
  end
  return result
end

---Returns a `transfer` error, and raises anything else again.
---@param err any
---@return luapool.Error
function check.only_transfer(err)
  if not core.is_error(err) or err.kind ~= "transfer" then
    error(err, 0)
  end
  return err
end

---The keys that are strings.
---@param keyed table
---@return string[]
function check.sorted_keys(keyed)
  local keys = {}
  for key in pairs(keyed) do
    keys[#keys + 1] = type(key) == "string" and key or nil
  end
  table.sort(keys)
  return keys
end

---@param name any
---@param value any
---@param rules table<any, luapool.Rule>
---@return string?
function check.option_complaint(name, value, rules)
  if rules[name] then
    return check.complaint(name, value, rules[name])
  end
  local known = table.concat(check.sorted_keys(rules), ", ")
  return ("unknown option '%s' (known: %s)"):format(core.printable(tostring(name)), known)
end

---Returns a checked copy.
---@param call string
---@param options any
---@param rules table<string, luapool.Rule>
---@param on_unknown? fun(name: any) may raise a better error for an option that has no rule
---@return table<string, any>
function check.given_options(call, options, rules, on_unknown)
  local copy = {}
  if type(options) ~= "table" then
    check.value(call, "the options", options, check.table)
  end
  for name, value in pairs(options) do
    local rule = rules[name]
    if not rule or rule(value) then
      core.check_dot(options, call)
      if not rule and on_unknown then
        on_unknown(name)
      end
      check.raise("%s: %s", call, check.option_complaint(name, value, rules))
    end
    copy[name] = value
  end
  return copy
end

---The same, where nil stands for no options.
---@param call string
---@param options any
---@param rules table<string, luapool.Rule>
---@return table<string, any>
function check.options(call, options, rules)
  return options == nil and {} or check.given_options(call, options, rules)
end

---A table of options within an option, or false for none.
---@param rules table<any, luapool.Rule>
---@return luapool.Rule
function check.record(rules)
  return function(value)
    if value ~= false and type(value) ~= "table" then
      return "a table or false"
    end
    for name, field in pairs(value or {}) do
      local complaint = check.option_complaint(name, field, rules)
      if complaint then
        return "a table of valid options", "one with this fault: " .. complaint
      end
    end
  end
end

---@param wanted string
---@param accepts fun(value: any): any
---@return luapool.Rule
function check.rule(wanted, accepts)
  return function(value)
    return not accepts(value) and wanted or nil
  end
end

---@param least integer
---@param most? integer
---@return luapool.Rule
function check.integer(least, most)
  local wanted = most and ("an integer from %d to %d"):format(least, most)
    or ("an integer, %d or more"):format(least)
  return function(value)
    local kind = math.type(value)
    local integer = kind == "integer" and value or kind and math.tointeger(value)
    return not (integer and integer >= least and integer <= (most or integer)) and wanted or nil
  end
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
  local wanted = ("a string of 1 to %d bytes, none of them zero"):format(longest)
  return function(value)
    local fits = type(value) == "string" and #value >= 1 and #value <= longest
    return (not fits or value:find("\0", 1, true)) and wanted or nil
  end
end

---@param name type
---@return luapool.Rule
local function of_type(name)
  local wanted = "a " .. name
  return function(value)
    return type(value) ~= name and wanted or nil
  end
end

check.boolean = of_type("boolean")
check.table = of_type("table")
check.string = of_type("string")
check.path = check.text(4096)
check.callable = check.rule("a function", core.is_callable)

check.seconds = check.rule("a number of seconds, 0 or more", function(value)
  return math.type(value) and value >= 0
end)

check.positive = check.rule("a number above 0", function(value)
  return math.type(value) and value > 0
end)

return check

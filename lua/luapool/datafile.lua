--- Reads a Lua data file of pools, and checks it without touching any pool.
local check = require("luapool.check")
local options = require("luapool.options")

local datafile = {}

local MOST_STEPS = 200000
local MOST_MEMORY_KIB = 64 * 1024
local CHUNK_NAME = "data"

local rules = {}
for name, rule in pairs(options.rules) do
  rules[name] = rule ~= check.callable and name ~= "name" and rule or nil
end

---Runs in a coroutine of its own, so that the program's hooks stay as they are. Strings reach
---their methods without any global, so calls into C are refused here.
---@param source string
---@return boolean succeeded
---@return any result
local function evaluate(source)
  local steps, heap, is_failing = 0, collectgarbage("count"), false
  local function only(prefix, fields)
    return setmetatable(fields, {
      __index = function(_, name)
        is_failing = true
        error(
          ("'%s%s' is not defined; a data file sees only math.huge, and text needs quotes"):format(
            prefix,
            name
          ),
          2
        )
      end,
    })
  end
  local chunk, problem =
    load(source, "=" .. CHUNK_NAME, "t", only("", { math = only("math.", { huge = math.huge }) }))
  if not chunk then
    return false, problem
  end
  local evaluation = coroutine.create(chunk)
  debug.sethook(evaluation, function(event)
    steps = steps + 1
    if is_failing then
      return
    elseif event ~= "count" and debug.getinfo(2, "S").what == "C" then
      error("it calls a function; a data file sees only math.huge", 3)
    elseif steps > MOST_STEPS then
      error("it runs for too long; is there an endless loop?", 2)
    elseif collectgarbage("count") - heap > MOST_MEMORY_KIB then
      error("it needs too much memory", 2)
    end
  end, "c", 4)
  return coroutine.resume(evaluation)
end

---@param source string
---@param at integer
---@return integer? end of the comment, the word or the string that starts there
local function skip_text(source, at)
  return select(2, source:find("^%-?%-?%[(=*)%[.-%]%1%]", at))
    or select(2, source:find("^%-%-[^\n]*", at))
    or select(2, source:find("^[%w_]+", at))
    or select(2, source:find("^([\"'])[^\n]-%1", at))
end

---The line of a key of the outermost table, or of a key within that, as far as the text can tell.
---@param source string
---@param pool any
---@param option any
---@return integer?
local function line_of(source, pool, option)
  local depth, at, found, is_inside = 0, source:find("%S"), nil, false
  while at do
    local _, last, key = source:find("^([%a_][%w_]*)%s*=[^=]", at)
    if not key then
      _, last, key = source:find("^%[%s*[\"']([^\n]-)[\"']%s*%]%s*=[^=]", at)
    end
    if key and depth == 1 then
      is_inside = key == pool
    end
    found = key and is_inside and (depth == 1 or depth == 2 and key == option) and at or found
    depth = depth + (({ ["{"] = 1, ["}"] = -1 })[source:sub(at, at)] or 0)
    at = source:find("[%w_{}%[\"'-]", key and last or (skip_text(source, at) or at) + 1)
  end
  return found and select(2, source:sub(1, found):gsub("\n", "")) + 1
end

---@param path string
---@param source string
---@param complaint string
---@param pool? any
---@param option? any
---@return string
function datafile.locate(path, source, complaint, pool, option)
  local line = pool and line_of(source, pool, option)
  local where = pool and ("pool %s: "):format(pool) or ""
  return ("%s%s: %s%s"):format(path, line and ":" .. line or "", where, complaint)
end

---@param name any
---@param given any
---@return string? complaint
---@return any? option
local function check_pool(name, given)
  local complaint = check.complaint("its name", name, options.rules.name)
    or check.complaint("its options", given, check.table)
  if complaint then
    return complaint
  end
  for option, value in pairs(given) do
    local is_refused = type(value) == "function" or (options.rules[option] and not rules[option])
    complaint = is_refused
        and (
          type(value) == "function" and "%s cannot be a function in a data file"
          or "%s cannot be set in a data file"
        ):format(option)
      or check.option_complaint(option, value, rules)
    if complaint then
      return complaint, option
    end
  end
end

---Returns the options by pool, or nil and a complaint that names the file and the line.
---@param path string
---@param source string
---@return table<string, luapool.Options>?
---@return string?
function datafile.parse(path, source)
  source = source:gsub("\r\n?", "\n")
  local succeeded, result = evaluate(source)
  if not succeeded then
    return nil,
      path .. (tostring(result):match("^" .. CHUNK_NAME .. "(:.*)") or (": " .. tostring(result)))
  elseif type(result) ~= "table" then
    local format =
      "%s: it must return a table of pools, as in return { reads = { core = 4 } }; got %s"
    return nil, format:format(path, check.describe(result))
  end
  for name, given in pairs(result) do
    local complaint, option = check_pool(name, given)
    if complaint then
      return nil, datafile.locate(path, source, complaint, name, option)
    end
  end
  return result
end

return datafile

--- Values as a person would write them.
local core = require("luapool.core")

local DEEPEST = 8

---@param left any
---@param right any
---@return boolean
local function comes_before(left, right)
  local kind = type(left)
  if kind == type(right) and (kind == "number" or kind == "string") then
    return left < right
  end
  return kind .. tostring(left) < type(right) .. tostring(right)
end

---@class luapool.Inspection
---@field width number of a line; longer tables get a line for each field
---@field most_fields number
---@field open table<table, boolean> the tables that are being shown

local show

---@param value table
---@param inspection luapool.Inspection
---@param depth integer
---@return string[]
local function show_fields(value, inspection, depth)
  local length, keys, fields = 0, {}, {}
  while rawget(value, length + 1) ~= nil do
    length = length + 1
  end
  for key in next, value do
    local is_item = math.type(key) == "integer" and key >= 1 and key <= length
    keys[#keys + 1] = not is_item and { key } or nil
  end
  table.sort(keys, function(left, right)
    return comes_before(left[1], right[1])
  end)
  for i = 1, math.min(length + #keys, inspection.most_fields) do
    local key, label = i, ""
    if i > length then
      key = keys[i - length][1]
      local is_name = type(key) == "string" and key:find("^[%a_][%w_]*$")
      label = (is_name and key or "[" .. show(key, inspection, depth + 1) .. "]") .. " = "
    end
    fields[i] = label .. show(rawget(value, key), inspection, depth + 1)
  end
  fields[#fields + 1] = length + #keys > #fields
      and ("... %d more"):format(length + #keys - #fields)
    or nil
  return fields
end

---@param value any
---@param inspection luapool.Inspection
---@param depth integer
---@return string
function show(value, inspection, depth)
  if type(value) == "string" then
    return '"' .. core.printable((value:gsub('["\\]', "\\%0"))) .. '"'
  elseif type(value) ~= "table" or (debug.getmetatable(value) or {}).__tostring then
    return tostring(value)
  elseif inspection.open[value] or depth > DEEPEST then
    return "{...}"
  end
  inspection.open[value] = true
  local fields = show_fields(value, inspection, depth)
  inspection.open[value] = nil
  local line, indent = table.concat(fields, ", "), "\n" .. ("  "):rep(depth)
  if #line + 2 * depth + 4 <= inspection.width then
    return #fields == 0 and "{}" or "{ " .. line .. " }"
  end
  return "{" .. indent .. "  " .. table.concat(fields, "," .. indent .. "  ") .. indent .. "}"
end

---@param value any
---@param width number
---@param most_fields? number
---@return string
return function(value, width, most_fields)
  return show(value, { width = width, most_fields = most_fields or math.huge, open = {} }, 0)
end

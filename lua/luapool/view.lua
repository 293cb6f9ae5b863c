--- pool:with(options).
local check = require("luapool.check")
local core = require("luapool.core")

local view = {}

---@class luapool.TaskOptions
---@field name? string
---@field priority? integer higher starts first
---@field expires? number seconds within which the task must start
---@field time_limit? number seconds that it may run
---@field context? table<string, string|number|boolean>

local FLAT = { string = true, number = true, boolean = true }

---@type luapool.Rule
local function flat_table(context)
  local wanted = "a table from names to strings, numbers and booleans"
  if type(context) ~= "table" then
    return wanted
  end
  for key, value in pairs(context) do
    if type(key) ~= "string" or not FLAT[type(value)] then
      return wanted, ("%s at key '%s'"):format(check.describe(value), core.printable(tostring(key)))
    end
  end
end

---@type table<string, luapool.Rule>
view.rules = {
  name = check.text(200),
  priority = check.rule("an integer", function(value)
    return math.type(value) and math.tointeger(value)
  end),
  expires = check.seconds,
  time_limit = check.seconds,
  context = flat_table,
}

---@param target table
---@param layer? table
---@return table target
local function lay_over(target, layer)
  if layer then
    for key, value in pairs(layer) do
      target[key] = value
    end
  end
  return target
end

---@param under? table
---@param over? table
---@return table
function view.overlay(under, over)
  return lay_over(lay_over({}, under), over)
end

---Checks options, and lays them over those of an earlier view.
---@param earlier? luapool.TaskOptions
---@param options luapool.TaskOptions
---@return luapool.TaskOptions
function view.settings(earlier, options)
  local checked = check.given_options("with", options, view.rules)
  local settings = earlier and view.overlay(earlier, checked) or checked
  if options.context then
    settings.context = view.overlay(earlier and earlier.context, options.context)
  end
  return settings
end

---@class luapool.Submitter
local Submitter = {}

---A view with the same submitting methods, whose tasks have these options.
---@param options luapool.TaskOptions
---@return luapool.View
function Submitter:with(options)
  check.receiver("with", self, "pool", "view")
  local pool, earlier = core.view_parts(self)
  return core.view(pool, view.settings(earlier, options))
end

---The view that a task really submits through, when both have a context.
---@param self luapool.View
---@return luapool.View
function core.methods.view.inheriting(self)
  local _, settings = core.view_parts(self)
  return self:with({ context = view.overlay(core.context(), settings and settings.context) })
end

core.methods.pool.with = Submitter.with
core.methods.view.with = Submitter.with

return view

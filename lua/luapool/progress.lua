--- Tells of a map's progress: to a function, or as a bar on stderr if that is a terminal.
local check = require("luapool.check")
local core = require("luapool.core")

local progress = {}

local STDOUT, STDERR = 1, 2
local REDRAW_SECONDS = 0.1
local WIDEST_BAR = 30

progress.rule = check.rule("true, false or a function", function(value)
  return type(value) == "boolean" or core.is_callable(value)
end)

---@class luapool.Meter
---@field report (fun(done: integer, total: integer?))?
---@field has_bar boolean
---@field shares_terminal boolean
---@field is_drawn boolean?
---@field done integer
---@field total integer?
---@field began number
---@field redraw_at number
local Meter = {}
Meter.__index = Meter

---@param seconds number
---@return string
local function clock(seconds)
  local whole = math.ceil(seconds)
  if whole >= 3600 then
    return ("%d:%02d:%02d"):format(whole // 3600, whole // 60 % 60, whole % 60)
  end
  return ("%d:%02d"):format(whole // 60, whole % 60)
end

---@param columns integer
---@return string
function Meter:line(columns)
  local rate = self.done / math.max(core.now() - self.began, 1e-6)
  local speed = (rate < 100 and "%.1f/s" or "%.0f/s"):format(rate)
  if not self.total then
    return ("%d  %s"):format(self.done, speed)
  end
  local figures = ("%d/%d  %s  %s left"):format(
    self.done,
    self.total,
    speed,
    clock((self.total - self.done) / rate)
  )
  local width = math.min(WIDEST_BAR, columns - #figures - 4)
  local filled = width * self.done // self.total
  return width < 5 and figures
    or ("[%s%s] %s"):format(("#"):rep(filled), ("-"):rep(width - filled), figures)
end

function Meter:draw()
  local columns = core.terminal_size(STDERR) or 80
  io.stderr:write("\r" .. self:line(columns):sub(1, columns - 1) .. "\27[K")
  self.is_drawn, self.redraw_at = true, core.now() + REDRAW_SECONDS
end

---Takes the bar off its line, if what is printed next would land there.
---@param is_for_stderr? boolean
function Meter:make_way(is_for_stderr)
  if self.is_drawn and (self.shares_terminal or is_for_stderr) then
    io.stderr:write("\r\27[K")
    self.is_drawn = false
  end
end

function Meter:restore()
  if self.has_bar and self.done > 0 and not self.is_drawn then
    self:draw()
  end
end

---@param count integer
function Meter:add(count)
  self.done = self.done + count
  if self.report then
    self.report(self.done, self.total)
  elseif self.has_bar and self.done > 0 and core.now() >= self.redraw_at then
    self:draw()
  end
end

function Meter:close()
  if self.has_bar and self.done > 0 then
    self:draw()
    io.stderr:write("\n")
  end
  self.has_bar, self.is_drawn = false, false
end

Meter.__close = Meter.close

-- Nothing reads its count, so all who want no progress share it.
local silent = setmetatable({ done = 0, has_bar = false, is_drawn = false }, Meter)

---@param wanted? boolean|fun(done: integer, total: integer?)
---@param total? integer
---@return luapool.Meter
function progress.new(wanted, total)
  if not wanted then
    return silent
  end
  local has_bar = wanted == true and core.terminal_size(STDERR) ~= nil
  return setmetatable({
    report = type(wanted) ~= "boolean" and wanted or nil,
    has_bar = has_bar,
    shares_terminal = has_bar and core.terminal_size(STDOUT) ~= nil,
    done = 0,
    total = total,
    began = core.now(),
    redraw_at = 0,
  }, Meter)
end

return progress

--- Prints what the blocks of `luapool map` give: in the order of their items, or as they come.
local common = require("luapool.cli.common")
local core = require("luapool.core")

local LONGEST_SHOWN_ITEM = 100

-- Results wait in memory behind a slow item, so that the other workers can go on.
local MOST_WAITING_BYTES = 32 << 20
local BYTES_OF_ANY_REPORT = 512

---What is left to print of a block that has finished.
---@class luapool.Report
---@field count integer
---@field output string
---@field complaints string

---@class luapool.Printer
---@field arguments table
---@field meter luapool.Meter
---@field reports table<integer, luapool.Report> by first item
---@field waiting_bytes integer in those
---@field next_printed integer
---@field has_failed boolean? it has printed a failure
local Printer = {}
Printer.__index = Printer

---@param arguments table
---@param meter luapool.Meter
---@return luapool.Printer
function Printer.new(arguments, meter)
  local printer =
    { arguments = arguments, meter = meter, reports = {}, waiting_bytes = 0, next_printed = 1 }
  return setmetatable(printer, Printer)
end

---@return boolean
function Printer:is_stopped()
  return self.has_failed == true and not self.arguments.keep_going
end

---@return boolean
function Printer:has_room()
  return self.waiting_bytes < MOST_WAITING_BYTES
end

---@param block luapool.Block
---@param failures luapool.ItemFailure[]
---@return string
local function complaints_about(block, failures)
  local lines = {}
  for i, failure in ipairs(failures) do
    local number, shown = block.first + failure.position - 1, failure.item
    shown = #shown > LONGEST_SHOWN_ITEM and shown:sub(1, LONGEST_SHOWN_ITEM) .. "..." or shown
    shown = shown == "" and "an empty line" or shown
    lines[i] = common.line(("item %d (%s): %s"):format(number, shown, failure.message))
  end
  return table.concat(lines)
end

---@param report luapool.Report
---@return integer
local function bytes_of(report)
  return BYTES_OF_ANY_REPORT + #report.output + #report.complaints
end

---@param output string
function Printer:write(output)
  if output ~= "" then
    self.meter:make_way()
    common.write(output)
  end
end

---The complaints go in one write, since stderr has no buffer.
function Printer:print_next()
  local first = self.next_printed
  local report = self.reports[first]
  self.reports[first], self.waiting_bytes = nil, self.waiting_bytes - bytes_of(report)
  self.next_printed = first + report.count
  self:write(report.output)
  self.meter:make_way(report.complaints ~= "")
  if report.complaints ~= "" then
    io.stderr:write(report.complaints)
    self.has_failed = true
  end
  self.meter:add(report.count)
  self.meter:restore()
end

---@param block luapool.Block
---@param failures luapool.ItemFailure[]
function Printer:add_finished(block, failures)
  local output, complaints = core.take_lines(block.output), complaints_about(block, failures)
  local report = { count = block.count, output = output, complaints = complaints }
  self.reports[block.first], self.waiting_bytes = report, self.waiting_bytes + bytes_of(report)
  self.next_printed = self.arguments.unordered and block.first or self.next_printed
  while self.reports[self.next_printed] and not self:is_stopped() do
    self:print_next()
  end
end

---Blocks that are still running may have results too.
---@param blocks table<integer, luapool.Block>
function Printer:print_unfinished(blocks)
  for first, block in pairs(self:is_stopped() and {} or blocks) do
    if self.arguments.unordered or first == self.next_printed then
      self:write(core.take_lines(block.output))
    end
  end
end

return Printer

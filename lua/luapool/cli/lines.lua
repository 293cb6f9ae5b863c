--- The items of `luapool map`: its arguments, or the lines of stdin as they arrive.
local common = require("luapool.cli.common")
local core = require("luapool.core")
local text = require("luapool.text")

local LONGEST_LINE = 256 << 20

---@class luapool.Lines
---@field arguments string[]? items that may hold line breaks, instead of `text`
---@field text string whole lines, of which those from `at` on have not been taken
---@field at integer
---@field available integer items
---@field unfinished string[] the start of a line whose end has not arrived
---@field unfinished_size integer
---@field descriptor integer
---@field has_begun boolean?
---@field has_ended boolean
local Lines = {}
Lines.__index = Lines

---@param block string|string[] whole lines, or a list of items
---@param count integer
---@return luapool.Lines
function Lines.over(block, count)
  return setmetatable({
    arguments = type(block) == "table" and block or nil,
    text = type(block) == "string" and block or "",
    at = 1,
    available = count,
    unfinished = {},
    unfinished_size = 0,
    has_ended = true,
  }, Lines)
end

---@param is_null_separated boolean?
---@return luapool.Lines
function Lines.of_stdin(is_null_separated)
  local lines = Lines.over(is_null_separated and {} or "", 0)
  local descriptor, reason = core.claim_input()
  lines.has_ended, lines.descriptor = false, descriptor or common.complain(reason)
  return lines
end

---@param whole string items that each end in a zero byte, but for the very last
function Lines:set_items(whole)
  local items = {}
  for item in ((self.has_ended and whole ~= "") and whole .. "\0" or whole):gmatch("([^\0]*)\0") do
    items[#items + 1] = item
  end
  self.arguments, self.available = items, #items
end

---@param whole string
function Lines:set_lines(whole)
  if not self.has_begun and (whole:find("^\255\254") or whole:find("^\254\255")) then
    common.complain("stdin is UTF-16; convert it to UTF-8, for example with iconv")
  elseif not self.has_begun then
    whole = text.without_byte_order_mark(whole)
  end
  if not self.has_begun and whole:find("^[^\n]*\0$") then
    common.complain("stdin ends its items with zero bytes; pass -0")
  end
  if self.has_ended and whole ~= "" then
    whole = whole .. "\n"
  end
  self.text = whole:find("\r", 1, true) and whole:gsub("\r\n", "\n") or whole
  self.available = select(2, core.span_lines(self.text, 1, math.maxinteger))
end

---@param ending string the rest of the unfinished line, and any more whole lines
function Lines:complete(ending)
  local set = self.arguments and self.set_items or self.set_lines
  set(self, table.concat(self.unfinished) .. ending)
  self.at, self.has_begun, self.unfinished, self.unfinished_size = 1, true, {}, 0
end

---Call when no item is available. Returns early if `descriptor` becomes readable.
---@param descriptor integer
function Lines:read(descriptor)
  local bytes, reason = core.read_input(self.descriptor, descriptor)
  if not bytes then
    self.has_ended = true
    return reason and common.complain(reason) or self:complete("")
  end
  local ending = self.arguments and (bytes:match("^.*()\0") or 0)
    or core.span_lines(bytes, 1, math.maxinteger)
  if ending > 0 then
    self:complete(bytes:sub(1, ending))
  end
  self.unfinished[#self.unfinished + 1] = ending < #bytes and bytes:sub(ending + 1) or nil
  self.unfinished_size = self.unfinished_size + #bytes - ending
  if self.unfinished_size > LONGEST_LINE then
    common.complain(("a line of stdin is longer than %d MiB"):format(LONGEST_LINE >> 20))
  end
end

---@param count integer at most `available`
---@return string|string[] block
function Lines:take(count)
  local from = self.at
  self.available = self.available - count
  if self.arguments then
    self.at = from + count
    return table.move(self.arguments, from, self.at - 1, 1, {})
  end
  self.at = core.span_lines(self.text, from, count) + 1
  return self.text:sub(from, self.at - 1)
end

return Lines

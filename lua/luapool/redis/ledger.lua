--- The tasks of a Redis pool that have not ended, and how each comes to its end.
local core = require("luapool.core")
local format = require("luapool.redis.format")
local luapool = require("luapool")
local native = require("luapool.redis.native")

local KINDS = {
  error = true,
  rejected = true,
  cancelled = true,
  timeout = true,
  expired = true,
  time_limit = true,
  memory_limit = true,
  transfer = true,
  closed = true,
}

---@class luapool.redis.Outstanding
---@field id integer
---@field task string
---@field bytes string? until it is sent
---@field entry string|false its id in the stream, once it is sent
---@field expires_at number?
---@field may_be_sent boolean?
---@field may_be_twice boolean? in the stream, so that withdrawing one entry proves nothing
---@field unattended boolean?

---@class luapool.redis.Ledger
---@field shared luapool.redis.Shared
---@field outstanding table<integer, luapool.redis.Outstanding>
---@field expiring table<luapool.redis.Outstanding, true>
local Ledger = {}
Ledger.__index = Ledger

---@param shared luapool.redis.Shared
---@return luapool.redis.Ledger
function Ledger.new(shared)
  return setmetatable({ shared = shared, outstanding = {}, expiring = {} }, Ledger)
end

---@param record luapool.redis.Outstanding
---@param outcome "done"|"failed"|"cancelled"
function Ledger:forget(record, outcome)
  self.outstanding[record.id] = nil
  if record.expires_at then
    self.expiring[record] = nil
  end
  if record.bytes then
    record.bytes = nil
    self.shared.load:add(-1)
  end
  self.shared.counts[outcome]:add()
end

---@param record luapool.redis.Outstanding
---@return luapool.Future
function Ledger:take_future(record)
  local future = self.shared.futures:get(record.id)
  self.shared.futures:set(record.id, nil)
  return future
end

---@param record luapool.redis.Outstanding
---@param fields table of the error, from anyone
function Ledger:fail(record, fields)
  local err =
    core.new_error(KINDS[fields.kind] and fields.kind or "error", tostring(fields.message))
  for _, name in ipairs({ "traceback", "thread", "host" }) do
    err[name] = type(fields[name]) == "string" and fields[name] or nil
  end
  err.value, err.pool, err.task = fields.value, self.shared.name, record.task
  self:forget(record, "failed")
  local future = self:take_future(record)
  future:fail(err)
  if record.unattended then
    core.report(future)
  end
end

---@param record luapool.redis.Outstanding
---@param message string
function Ledger:cancel(record, message)
  self:forget(record, "cancelled")
  core.cancel_relay(self:take_future(record), "cancelled", message)
end

---@param record luapool.redis.Outstanding
---@param is_read true?
---@param ... any the results, or why they could not be read
function Ledger:resolve(record, is_read, ...)
  if is_read then
    self:forget(record, "done")
    core.resolve_relay(self.shared.futures, record.id, ...)
  else
    self:fail(record, { kind = "transfer", message = "its result was refused: " .. ... })
  end
end

---A result that comes twice finds no record.
---@param bytes string
function Ledger:deliver(bytes)
  local result, problem = format.unpack_result(bytes)
  local record = result and self.outstanding[result.id]
  if problem and record then
    self:resolve(record, nil, problem)
  elseif problem then
    luapool.log.error("pool %s: refused a result: %s", self.shared.name, problem)
  elseif result and record and result.error then
    self:fail(record, result.error)
  elseif result and record then
    self:resolve(record, true, table.unpack(result.results, 1, result.results.n))
  end
end

---@param batches string[] of replies, each packed as "s"
function Ledger:deliver_all(batches)
  for _, replies in ipairs(batches) do
    local at, size, outstanding = 1, #replies, self.outstanding
    while at <= size do
      local id, step = native.match(replies, format.RESULT_HEAD, "results", at)
      local record = outstanding[id]
      if record then
        self:resolve(record, native.unpack_list(replies, "results", at))
      else
        self:deliver((string.unpack("s", replies, at)))
      end
      at = at + step
    end
  end
end

return Ledger

--- A worker's dealings with the stream: taking entries, keeping them, and giving them up.
local format = require("luapool.redis.format")

local GROUP = format.GROUP
local REPLY_MILLISECONDS = 3600 * 1000
local DEAD_LETTERS = 10000
local LONGEST_DEAD_MESSAGE = 1 << 20
local READ_MILLISECONDS = 500
local LONG_AGO = 1 << 40
local MOST_PENDING = 4096

-- Deleting a consumer drops its pending entries, so the look and the deletion are one step.
local FORGET_CONSUMERS = [[
for _, consumer in ipairs(redis.call('XINFO', 'CONSUMERS', KEYS[1], ARGV[1])) do
  local name, pending, idle = consumer[2], consumer[4], consumer[6]
  if pending == 0 and (name == ARGV[2] or idle > 3600000) then
    redis.call('XGROUP', 'DELCONSUMER', KEYS[1], ARGV[1], name)
  end
end]]

-- Takes the group, a number of entries and those entries, then commands, each after its number of
-- words. It runs the commands and removes the entries, as one step. It is let past `maxmemory`,
-- since it frees the backlog. A reply that its key refuses goes to the dead letters, KEYS[2].
--
-- XDEL searches for each entry. So a long run at the stream's start is trimmed off instead, up to
-- the first entry that a worker still has; all before that have been delivered and acknowledged.
local STORE = [[#!lua flags=allow-oom
local last_entry = 2 + ARGV[2]
local at = last_entry + 1
while at <= #ARGV do
  local last = at + ARGV[at]
  local reply = redis.pcall(unpack(ARGV, at + 1, last))
  if type(reply) == 'table' and reply.err then
    if ARGV[at + 1] ~= 'XADD' or ARGV[at + 2] == KEYS[2] then return reply end
    redis.call('XADD', KEYS[2], '*', 'reason', reply.err, unpack(ARGV, at + 4, last))
  end
  at = last + 1
end
local left = redis.call('XACK', KEYS[1], ARGV[1], unpack(ARGV, 3, last_entry))
local function has_oldest()
  local oldest = redis.call('XRANGE', KEYS[1], '-', '+', 'COUNT', 1)[1]
  for i = 3, oldest and last_entry or 0 do
    if ARGV[i] == oldest[1] then return true end
  end
end
if left < 32 or left < last_entry - 2 or not has_oldest() then
  return redis.call('XDEL', KEYS[1], unpack(ARGV, 3, last_entry))
end
local first_kept = redis.call('XPENDING', KEYS[1], ARGV[1])[2] or ARGV[last_entry]
left = left - redis.call('XTRIM', KEYS[1], 'MINID', first_kept)
for i = last_entry, 3, -1 do
  if left <= 0 then break end
  left = left - redis.call('XDEL', KEYS[1], ARGV[i])
end]]

---@class luapool.redis.Ending
---@field entry string
---@field task luapool.redis.Task whose settings it has
---@field result string?
---@field dead string[]? fields for the dead-letter stream

---@class luapool.redis.Claims
---@field server luapool.redis.Server
---@field reader luapool.redis.Server a second connection, on which a read waits
---@field stream string
---@field consumer string
local Claims = {}
Claims.__index = Claims

---@param name string
---@param ... string|number
---@return (string|number)[]
function Claims:command(name, ...)
  return { name, self.stream, GROUP, ... }
end

---@param count integer
function Claims:begin_read(count)
  if not self.reader.is_open then
    self.reader:open()
  end
  local connection = self.reader.connection
  connection:append({
    "XREADGROUP",
    "GROUP",
    GROUP,
    self.consumer,
    "COUNT",
    count,
    "BLOCK",
    READ_MILLISECONDS,
    "STREAMS",
    self.stream,
    ">",
  })
  connection:flush()
end

---Resets the entries' idle time, and not their count of deliveries. Returns those that still exist.
---@param entries string[]
---@param ... string|number further options
---@return table<string, true>
function Claims:renew(entries, ...)
  local command = self:command("XCLAIM", self.consumer, 0)
  table.move(entries, 1, #entries, #command + 1, command)
  table.move({ "JUSTID", ... }, 1, 1 + select("#", ...), #command + 1, command)
  local kept = {}
  for _, entry in ipairs(self.server:call(command)) do
    kept[entry] = true
  end
  return kept
end

---Makes an entry that never started here look abandoned, so that any worker takes it at once.
---@param entry string
---@param deliveries integer before this one
function Claims:give_back(entry, deliveries)
  self:renew({ entry }, "IDLE", LONG_AGO, "RETRYCOUNT", deliveries)
end

---Gives back what the server has delivered here and the worker does not have: it was lost on the
---way.
---@param known table<string, true>
function Claims:give_back_all_but(known)
  for _, row in
    ipairs(self.server:call(self:command("XPENDING", "-", "+", MOST_PENDING, self.consumer)))
  do
    if not known[row[1]] and row[3] < LONG_AGO then
      self:give_back(row[1], row[4] - 1)
    end
  end
end

---Rows of an entry's id, its consumer, its idle time and its deliveries.
---@param idle_seconds number
---@param count integer
---@return table[]
function Claims:find_abandoned(idle_seconds, count)
  return self.server:call(
    self:command("XPENDING", "IDLE", math.ceil(idle_seconds * 1000), "-", "+", count)
  )
end

---Returns nil if another worker was quicker.
---@param entry string
---@param idle_seconds number
---@return string|string[]|nil message or the entry's fields, if its first is no task
function Claims:take_over(entry, idle_seconds)
  local taken = self.server:call(
    self:command("XCLAIM", self.consumer, math.ceil(idle_seconds * 1000), entry)
  )[1]
  return taken and (taken[2][1] == "task" and taken[2][2] or taken[2]) or nil
end

---@return number seconds on the clock that stamps entries
function Claims:server_time()
  local time = self.server:call({ "TIME" })
  return time[1] + time[2] / 1e6
end

---@param ending luapool.redis.Ending
---@return (string|number)[]
function Claims:command_to_bury(ending)
  local reason, message = table.unpack(ending.dead)
  local key = format.dead_key(self.stream)
  local kept = message:sub(1, LONGEST_DEAD_MESSAGE)
  return {
    "XADD",
    key,
    "MAXLEN",
    "~",
    DEAD_LETTERS,
    "*",
    "entry",
    ending.entry,
    "reason",
    reason,
    "task",
    kept,
  }
end

---@param endings luapool.redis.Ending[]
---@return (string|number)[][]
function Claims:commands_to_store(endings)
  local commands, replies = {}, {}
  for i = 1, #endings do
    local ending = endings[i]
    local client = ending.task.reply
    local reply = replies[client]
    if client and not reply then
      local key = format.replies_key(self.stream, client)
      reply = { "XADD", key, "*" }
      replies[client], commands[#commands + 1] = reply, reply
      commands[#commands + 1] = { "PEXPIRE", key, REPLY_MILLISECONDS }
    end
    if reply then
      local count = #reply
      reply[count + 1] = "result"
      reply[count + 2] = ending.result
    end
    if ending.dead then
      commands[#commands + 1] = self:command_to_bury(ending)
    end
  end
  return commands
end

---One script, so that a task is acknowledged only with its result stored. `server` gets a reply.
---@param endings luapool.redis.Ending[]
function Claims:begin_store(endings)
  local words = { "EVAL", STORE, 2, self.stream, format.dead_key(self.stream), GROUP, #endings }
  local before = #words
  for i = 1, #endings do
    words[before + i] = endings[i].entry
  end
  for _, command in ipairs(self:commands_to_store(endings)) do
    words[#words + 1] = #command
    table.move(command, 1, #command, #words + 1, words)
  end
  self.server.connection:append(words)
  self.server.connection:flush()
end

function Claims:forget_idle_consumers()
  self.server:call({ "EVAL", FORGET_CONSUMERS, 1, self.stream, GROUP, self.consumer })
end

return Claims

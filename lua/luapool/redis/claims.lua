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

-- Runs commands, each after its number of words, as one step. It is let past `maxmemory`, since
-- it is
-- what frees the backlog. A reply that its key refuses goes to the dead letters, KEYS[2].
local STORE = [[#!lua flags=allow-oom
local at = 1
while at <= #ARGV do
  local last = at + ARGV[at]
  local reply = redis.pcall(unpack(ARGV, at + 1, last))
  if type(reply) == 'table' and reply.err then
    if ARGV[at + 1] ~= 'XADD' or ARGV[at + 2] == KEYS[2] then return reply end
    redis.call('XADD', KEYS[2], '*', 'reason', reply.err, unpack(ARGV, at + 4, last))
  end
  at = last + 1
end]]

---@class luapool.redis.Ending
---@field entry string
---@field client string?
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

---@return table[] entries
function Claims:end_read()
  local streams = self.reader:reply()
  return streams and streams[1][2] or {}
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
---@return table? entry
function Claims:take_over(entry, idle_seconds)
  return self.server:call(
    self:command("XCLAIM", self.consumer, math.ceil(idle_seconds * 1000), entry)
  )[1] or nil
end

---@return number seconds on the clock that stamps entries
function Claims:server_time()
  local time = self.server:call({ "TIME" })
  return time[1] + time[2] / 1e6
end

---@param endings luapool.redis.Ending[]
---@return (string|number)[][]
function Claims:commands_to_store(endings)
  local commands, replies = {}, {}
  local acknowledge, delete = self:command("XACK"), { "XDEL", self.stream }
  for i, ending in ipairs(endings) do
    acknowledge[3 + i], delete[2 + i] = ending.entry, ending.entry
    if ending.client and not replies[ending.client] then
      local key = format.replies_key(self.stream, ending.client)
      replies[ending.client] = { "XADD", key, "*" }
      table.move(
        { replies[ending.client], { "PEXPIRE", key, REPLY_MILLISECONDS } },
        1,
        2,
        #commands + 1,
        commands
      )
    end
    local reply = replies[ending.client]
    if reply then
      reply[#reply + 1], reply[#reply + 2] = "result", ending.result
    end
    if ending.dead then
      local reason, message = table.unpack(ending.dead)
      commands[#commands + 1] = {
        "XADD",
        format.dead_key(self.stream),
        "MAXLEN",
        "~",
        DEAD_LETTERS,
        "*",
        "entry",
        ending.entry,
        "reason",
        reason,
        "task",
        message:sub(1, LONGEST_DEAD_MESSAGE),
      }
    end
  end
  return table.move({ acknowledge, delete }, 1, 2, #commands + 1, commands)
end

---One script, so that a task is acknowledged only with its result stored.
---@param endings luapool.redis.Ending[]
function Claims:store(endings)
  local words = { "EVAL", STORE, 2, self.stream, format.dead_key(self.stream) }
  for _, command in ipairs(self:commands_to_store(endings)) do
    words[#words + 1] = #command
    table.move(command, 1, #command, #words + 1, words)
  end
  self.server:call(words)
end

function Claims:forget_idle_consumers()
  self.server:call({ "EVAL", FORGET_CONSUMERS, 1, self.stream, GROUP, self.consumer })
end

return Claims

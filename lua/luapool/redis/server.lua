--- A connection to the stream's server, and what to do when it breaks.
local format = require("luapool.redis.format")
local luapool = require("luapool")
local native = require("luapool.redis.native")

local CONNECT_SECONDS, REPLY_SECONDS = 2, 4
local RETRY_SECONDS = 0.1

---@class luapool.redis.Server
---@field address luapool.redis.Address
---@field stream string
---@field connection luapool.redis.Connection
---@field is_open boolean?
---@field down_since number?
local Server = {}
Server.__index = Server

---@param address luapool.redis.Address
---@param stream string
---@return luapool.redis.Server
function Server.new(address, stream)
  return setmetatable({ address = address, stream = stream }, Server)
end

---@return any
function Server:reply()
  local reply, refusal = self.connection:reply()
  if refusal then
    error(refusal, 0)
  end
  return reply
end

---The reply to a read of one stream.
---@param name? string of the first field, if only that is wanted
---@return string[] ids
---@return any values as the connection's `entries` gives them
function Server:entries(name)
  local ids, values = self.connection:entries(name)
  return ids or error(values, 0), values
end

---@param command (string|number)[]
---@return any
function Server:call(command)
  self.connection:append(command)
  return self:reply()
end

---The server's own words could repeat what it was sent, so they are not passed on.
function Server:authenticate()
  local address = self.address
  self.connection:append({ "AUTH", address.user or "default", address.password })
  if not self.connection:reply() then
    error("the server refused the user or the password", 0)
  end
end

---Starting the group at 0 gives it the tasks that were added before it existed.
function Server:open()
  local address = self.address
  self.connection = native.connect(address.host, address.port, CONNECT_SECONDS, REPLY_SECONDS)
  if address.password then
    self:authenticate()
  end
  if address.database then
    self:call({ "SELECT", address.database })
  end
  self.connection:append({ "XGROUP", "CREATE", self.stream, format.GROUP, "0", "MKSTREAM" })
  local created, refusal = self.connection:reply()
  if not created and not refusal:find("^BUSYGROUP") and not refusal:find("^OOM") then
    error(refusal:find("^NOAUTH") and "the server wants a password" or refusal, 0)
  end
  self.is_open = true
end

function Server:close()
  if self.connection then
    self.connection:close()
  end
  self.is_open = false
end

---Calls `action` with the server open. Returns false and the reason if anything fails.
---@param action fun(argument: any)
---@param argument? any
---@return boolean
---@return string?
function Server:try(action, argument)
  local succeeded, reason = true, nil
  if not self.is_open then
    succeeded, reason = pcall(self.open, self)
  end
  if succeeded then
    succeeded, reason = pcall(action, argument)
  end
  if succeeded then
    return true
  end
  self:close()
  local is_timeout = tostring(reason):find("temporarily unavailable")
  return false,
    ("Redis at %s: %s"):format(self.address.shown, is_timeout and "no answer in time" or reason)
end

---The same for a loop: an outage is logged once, and a failure is followed by a pause.
---@param action fun(argument: any)
---@param argument? any
---@return boolean
---@return string?
function Server:persist(action, argument)
  local succeeded, reason = self:try(action, argument)
  if succeeded and self.down_since then
    luapool.log.info("Redis at %s is back", self.address.shown)
  elseif not succeeded and not self.down_since then
    luapool.log.warn("%s; trying again", reason)
  end
  self.down_since = not succeeded and (self.down_since or luapool.now()) or nil
  if not succeeded then
    luapool.sleep(RETRY_SECONDS)
  end
  return succeeded, reason
end

return Server

--- Redis URLs. No message here repeats one, since any part of a malformed URL may be a password.
local url = {}

local VARIABLE = "LUAPOOL_REDIS_URL"
local FORMS = "redis://[user:password@]host[:port][/db] or unix:///path"

---@class luapool.redis.Address
---@field host string or the socket's path
---@field port integer? nil for a Unix socket
---@field database integer?
---@field user string?
---@field password string?
---@field shown string safe to print

---@param text string?
---@return string?
local function decode(text)
  return text
      and text ~= ""
      and text:gsub("%%(%x%x)", function(digits)
        return string.char(tonumber(digits, 16))
      end)
    or nil
end

---@param rest string what follows "redis://"
---@return luapool.redis.Address?
local function parse_tcp(rest)
  local credentials, place = rest:match("^(.*)@(.*)$")
  local server, database = (place or rest):match("^([^/]*)/?(%d*)$")
  local host, port = (server or ""):match("^%[([%x:.]+)%]:?(%d*)$")
  if not host then
    host, port = (server or ""):match("^([%w._-]+)%f[:\0]:?(%d*)$")
  end
  port = host and math.tointeger(tonumber(port) or 6379)
  local user, password = (credentials or ":"):match("^([^:]*):(.*)$")
  if port and port >= 1 and port <= 65535 and user then
    local number = math.tointeger(tonumber(database))
    return {
      host = host,
      port = port,
      database = number,
      user = decode(user),
      password = decode(password),
      shown = "redis://" .. (place or rest),
    }
  end
end

---@param text? string the environment's by default
---@return luapool.redis.Address?
---@return string?
function url.parse(text)
  text = text or os.getenv(VARIABLE)
  if not text then
    return nil, "no Redis URL: give one, or set " .. VARIABLE
  end
  local path, rest = text:match("^unix://(/[^?\0]+)$"), text:match("^redis://(.+)$")
  local address = path and { host = decode(path), shown = text } or rest and parse_tcp(rest)
  return address, not address and "the Redis URL must be " .. FORMS or nil
end

return url

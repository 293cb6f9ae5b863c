---@meta luapool.redis.native

---@class luapool.redis.Connection
---@field append fun(self, command: (string|number)[])
---@field flush fun(self)
---@field reply fun(self): any, string nil and the server's error, if it refuses
---@field descriptor fun(self): integer
---@field close fun(self)

---@class luapool.redis.native
---@field connect fun(host_or_path: string, port: integer?, connect_seconds: integer, reply_seconds: integer): luapool.redis.Connection
---@field pack fun(message: table): string?, string?
---@field unpack fun(bytes: string): table?, string?
---@field host_name fun(): string
---@field await_readable fun(seconds: number, first: integer, second: integer): boolean
---@field await_stop_signal fun(seconds: number): boolean
local native = {}

return native

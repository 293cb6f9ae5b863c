---@meta luapool.redis.native

---@class luapool.redis.Connection
---@field append fun(self, command: (string|number)[], last_words?: string[])
---@field flush fun(self)
---@field reply fun(self): any, string nil and the server's error, if it refuses
---@field entries fun(self, name?: string): string[]?, any
---@field descriptor fun(self): integer
---@field close fun(self)

---@class luapool.redis.native
---@field connect fun(host_or_path: string, port: integer?, connect_seconds: integer, reply_seconds: integer): luapool.redis.Connection
---@field most_values integer
---@field pack_head fun(size: integer, ...: any): string?, string?
---@field pack_list fun(head: string, value: any, key: string, ...: any): string?, string?
---@field match fun(bytes: any, head: string, key: string, position?: integer): integer|false, integer
---@field unpack_list fun(bytes: string, key: string, position?: integer): true?, ...: any
---@field unpack fun(bytes: string): table?, string?
---@field host_name fun(): string
---@field await_readable fun(seconds: number, first: integer, second: integer): boolean
---@field await_stop_signal fun(seconds: number): boolean
local native = {}

return native

--- Pools in a known condition, for the specs of admission, rejection and shutdown.
local helpers = require("spec.support.helpers")
local luapool = require("luapool")

local pools = {}

--- A one-worker pool, the gate that its worker waits at, and the future of that wait.
function pools.busy(options)
  options = options or {}
  options.max = 1
  -- Required here because workers load this module too, and have no use for busted.
  local pool, gate = require("luapool.busted").pool(options), luapool.promise()
  return pool, gate, helpers.hold(pool, gate)
end

--- A pool that refuses every task until the gate is resolved.
function pools.full(on_reject, name)
  return pools.busy({ queue = 0, on_reject = on_reject, name = name })
end

function pools.echo(...)
  return ...
end

function pools.call(handle, method, ...)
  return handle[method](handle, ...)
end

function pools.wait_at(gate)
  return gate:get()
end

--- Polls until one of the pool's figures has that value.
function pools.await_stat(pool, key, value)
  helpers.eventually(function()
    return pool:stats()[key] == value
  end, ("%s to be %s"):format(key, value))
end

--- What a channel holds now, as a list.
function pools.drain(channel)
  local values = {}
  for i = 1, #channel do
    values[i] = channel:receive(0)
  end
  return values
end

function pools.count(text, pattern)
  return select(2, text:gsub(pattern, ""))
end

return pools

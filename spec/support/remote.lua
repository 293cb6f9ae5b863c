--- Tasks for the workers of Redis pools.
local luapool = require("luapool")

local remote = { not_a_function = 1, inner = { exit = os.exit } }

function remote.echo(...)
  return ...
end

function remote.double(n)
  return 2 * n
end

function remote.raise(value)
  error(value)
end

function remote.context()
  return luapool.context()
end

function remote.unsendable()
  return { callback = print }
end

function remote.repeated(text, count)
  return text:rep(count)
end

function remote.spin()
  while true do
    math.random()
  end
end

--- Leaves a mark at the gate, and returns the other arguments once it is open.
function remote.pass(gate, ...)
  assert(io.open(gate, "a")):write("x"):close()
  while not os.rename(gate .. ".open", gate .. ".open") do
    luapool.sleep(0.005)
  end
  return ...
end

--- Kills the process that runs it.
function remote.crash()
  local stat <close> = assert(io.open("/proc/self/stat"))
  os.execute("kill -KILL " .. stat:read("n"))
  luapool.sleep(math.huge)
end

return remote

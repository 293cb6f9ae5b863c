-- A server that counts primes on a pool, so that its one event loop is never held up.
-- It starts a few clients of its own, and stops when they have their answers.
local cqueues = require("cqueues")
local luapool = require("luapool")
local socket = require("cqueues.socket")

local function count_primes(limit)
  local is_composite, count = {}, 0
  for n = 2, limit do
    if not is_composite[n] then
      count = count + 1
      for multiple = n * n, limit, n do
        is_composite[multiple] = true
      end
    end
  end
  return count
end

local pool <close> = luapool.fixed()
local loop = cqueues.new()

local function answer(request)
  local limit = math.tointeger(tonumber(request))
  if not limit or limit > 10000000 then
    return "bad request"
  end
  -- On a full pool `submit` would block the whole loop; `try_submit` never does.
  local future = pool:try_submit(count_primes, limit)
  return future and future:await() or "busy"
end

local function serve(connection)
  for request in connection:lines() do
    connection:write(answer(request), "\n")
  end
  connection:close()
end

local listener = assert(socket.listen("127.0.0.1", 0):listen())
local _, host, port = listener:localname()

local cases = { { 1000000, "78498" }, { 100000, "9592" }, { 100, "25" }, { "many", "bad request" } }

loop:wrap(function()
  for _ = 1, #cases do
    loop:wrap(serve, assert(listener:accept()))
  end
  listener:close()
end)

for _, case in ipairs(cases) do
  loop:wrap(function()
    local request, expected = table.unpack(case)
    local connection = socket.connect(host, port)
    connection:write(request, "\n")
    local reply = connection:read()
    connection:close()
    print(("primes up to %s: %s"):format(request, reply))
    assert(reply == expected, "wrong answer")
  end)
end

assert(loop:loop())

-- A small local pool spills what it has no room for into a Redis Stream, where another process
-- runs it. Run it from the checkout's root. It starts a server and a worker, and stops both.
local luapool = require("luapool")
local redis = require("luapool.redis")

local folder = assert(io.popen("mktemp -d")):read("l")
local _ <close> = setmetatable({}, {
  __close = function()
    os.execute(("rm -r '%s'"):format(folder))
  end,
})

-- Returns once the process has logged `ready`. Closing the handle stops it.
local function start(command, ready)
  local output = assert(io.popen(("echo $$; exec %s 2>&1"):format(command)))
  local id = output:read("n")
  repeat
    local line = output:read("l") or error("could not start: " .. command)
  until line:lower():find(ready)
  return setmetatable({}, {
    __close = function()
      os.execute("kill " .. id)
      assert(output:read("a"))
      output:close()
    end,
  })
end

local socket = folder .. "/redis.socket"
local url = "unix://" .. socket
local _ <close> = start(
  ("redis-server --port 0 --save '' --dir '%s' --unixsocket '%s'"):format(folder, socket),
  "ready to accept"
)

-- Only a function's name and plain data travel, so both sides list the modules that hold the tasks.
-- Here that is Lua's `string`. List only modules that any writer to the stream may call.
local _ <close> = start(
  arg[-1] .. (" scripts/luapool worker --redis '%s' --stream words --modules string"):format(url),
  "serving stream"
)
local remote <close> = redis.pool({ url = url, stream = "words", modules = { "string" } })
local pool <close> = luapool.new({ max = 1, queue = 2, on_reject = luapool.reject.forward(remote) })

-- While the only local worker is busy, two tasks fit in the queue and the rest spill.
local busy <close> = luapool.channel()
pool:execute(function()
  busy:receive()
end)
local futures = {}
for i, word in ipairs({ "no", "task", "is", "lost", "when", "a", "pool", "fills" }) do
  futures[i] = pool:submit("string.upper", word)
end
busy:close()

-- The futures are alike, wherever their tasks ran.
local sentence = table.concat(luapool.all(futures):get(), " ")
assert(sentence == "NO TASK IS LOST WHEN A POOL FILLS" and remote:stats().done == 6)
print(("%s (%d of %d tasks went through Redis)"):format(sentence, remote:stats().done, #futures))

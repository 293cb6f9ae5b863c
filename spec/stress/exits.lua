--- usage: exits.lua COUNT. Ends that many processes in random states; none may crash or hang.
local helpers = require("spec.support.helpers")
local luapool = require("luapool")

local function nothing() end

local function churn()
  for i = 1, 2000 do
    local _ = { tostring(i) }
  end
end

local function spin()
  while true do
    pcall(churn)
  end
end

-- Each leaves something going on. The first five never end, so they are for daemon pools.
local STATES = {
  function(pool)
    pool:execute(spin)
  end,
  function(pool)
    pool:execute(luapool.sleep, 3600)
  end,
  function(pool)
    pool:execute(os.execute, "exec sleep 30")
  end,
  function(pool)
    pool:with({ time_limit = 3600 }):execute(spin)
  end,
  function(pool)
    pool:execute(function()
      for _ = 1, math.huge do
        luapool.fork(churn):get()
      end
    end)
  end,
  function(pool)
    pool:execute(churn)
  end,
  function(pool)
    pool:prestart()
  end,
  function(pool)
    pool:submit(error, "unobserved")
  end,
  function(pool)
    pool:submit(churn):and_then(churn):finally(churn)
  end,
  function(pool)
    pool:at_fixed_rate(0, 0.0005, churn)
  end,
  function(pool)
    pool:schedule(3600, churn)
  end,
  function(pool)
    pool:with({ time_limit = 0.002 }):execute(spin)
  end,
  function(pool)
    pool:execute(function(channel)
      channel:receive()
    end, luapool.channel())
  end,
  function(pool)
    pool:execute(function()
      luapool.fixed(1):execute(churn)
    end)
  end,
  function(pool)
    luapool.promise():and_then(churn, pool)
  end,
  function(pool)
    for _ = 1, 200 do
      pool:execute(nothing)
    end
  end,
}
local ENDLESS = 5

local ENDINGS = {
  { status = 0, run = nothing },
  {
    status = 1,
    run = function()
      error("the script fails")
    end,
  },
  {
    status = 3,
    run = function()
      os.exit(3)
    end,
  },
  {
    status = 4,
    run = function()
      os.exit(4, true)
    end,
  },
}

local function be_child(seed, ending)
  math.randomseed(seed)
  for _ = 1, math.random(3) do
    local daemon = math.random(2) == 1
    local pool = luapool.new({
      core = math.random(3),
      daemon = daemon,
      on_error = math.random(2) == 1 and nothing or nil,
      on_exit = math.random(2) == 1 and churn or nil,
      on_terminated = math.random(2) == 1 and churn or nil,
    })
    for _ = 1, math.random(4) do
      local state = math.random(daemon and 1 or ENDLESS + 1, #STATES)
      if not (state == 3 and ending.status == 3) then -- that would leave the child behind
        STATES[state](pool)
      end
    end
  end
  luapool.sleep(math.random() ^ 3 / 200)
  ending.run()
end

if arg[1] == "child" then
  return be_child(tonumber(arg[2]), ENDINGS[tonumber(arg[3])])
end

helpers.seed("exits")
local count, commands = assert(tonumber(arg[1]), "usage: exits.lua COUNT"), {}
for i = 1, count do
  local ending = math.random(#ENDINGS)
  local line = ("%s %s child %d %d"):format(helpers.LUA, arg[0], math.random(1 << 30), ending)
  commands[i] = { line = line, status = ENDINGS[ending].status }
end
local pool <close> = luapool.fixed()
pool:map(function(command)
  local child = assert(io.popen("timeout -s KILL 60 " .. command.line .. " 2>&1"))
  local output = child:read("a")
  local _, _, status = child:close()
  if status ~= command.status or output:find("Sanitizer") then
    error(("%s ended with %d:\n%s"):format(command.line, status, output))
  end
end, commands)
print(count .. " exits, no crash or hang")

--- A round trip through each way of waiting. A sample is a mean, so that rare stalls show.
local luapool = require("luapool")
local measure = require("scripts.bench.measure")

local ROUNDS, SAMPLE_SECONDS = 9, 0.02
local LONGER_THAN_A_SPIN = 0.0001

local channel = luapool.channel()
local other <close> = luapool.fixed(2)

local function increment(x)
  return x + 1
end

---@type [string, fun(pool: luapool.Pool): any][] each returns 2
local TRIPS = {
  {
    "get",
    function(pool)
      return pool:submit(increment, 1):get()
    end,
  },
  {
    "a stage",
    function(pool)
      return pool:submit(increment, 0):and_then(increment):get()
    end,
  },
  {
    "a stage on another pool",
    function(pool)
      return pool:submit(increment, 0):and_then(increment, other):get()
    end,
  },
  {
    "all, of two",
    function(pool)
      return luapool.all({ pool:submit(increment, 0), pool:submit(increment, 1) }):get()[2]
    end,
  },
  {
    "on_done and dispatch",
    function(pool)
      local future = pool:submit(increment, 1):on_done(type)
      luapool.dispatch(math.huge)
      return future:get(0)
    end,
  },
  {
    "a channel",
    function(pool)
      pool:execute(channel.send, channel, 2)
      return (channel:receive())
    end,
  },
}

---@param pool luapool.Pool
---@param trip fun(pool: luapool.Pool): any
---@param pause number spent computing before each trip
---@return number seconds
local function mean_time(pool, trip, pause)
  local stop_at, total, count = luapool.now() + SAMPLE_SECONDS, 0, 0
  repeat
    local began = measure.compute_for(pause)
    assert(trip(pool) == 2)
    total, count = total + luapool.now() - began, count + 1
  until began >= stop_at
  return total / count
end

---@param beside_long_task? boolean and with pauses, after which the other worker sleeps
---@return number[] seconds for each trip
local function time_trips(beside_long_task)
  local pool <close> = luapool.fixed(2)
  local gate = luapool.promise()
  if beside_long_task then
    pool:execute(gate.get, gate)
  end
  local times = measure.in_turns(TRIPS, ROUNDS, function(trip)
    return mean_time(pool, trip[2], beside_long_task and LONGER_THAN_A_SPIN or 0)
  end)
  gate:resolve()
  return times
end

---After enough short tasks for the pool to leave a worker asleep, and then one that is not short.
---@return number[] seconds for each trip
local function time_surprises()
  local pool <close> = luapool.fixed(2)
  return measure.in_turns(TRIPS, 5 * ROUNDS, function(trip)
    for _ = 1, 1500 do
      pool:invoke(increment, 1)
    end
    local long = pool:submit(luapool.sleep, 0.001)
    local seconds = measure.once(trip[2], pool)
    long:get()
    return seconds
  end)
end

if arg[1] == "alone" then
  return print(table.concat(time_trips(), " "))
end
local plain, beside, surprised = time_trips(), time_trips(true), time_surprises()
local next_alone = measure.shell(("taskset -c 0 %s %s alone"):format(arg[-1], arg[0])):gmatch("%S+")
for i, trip in ipairs(TRIPS) do
  measure.report(
    trip[1],
    ("%s; beside a long task %s; as that starts %s; on one CPU %s"):format(
      measure.time(plain[i]),
      measure.time(beside[i]),
      measure.time(surprised[i]),
      measure.time(assert(tonumber(next_alone())))
    )
  )
end

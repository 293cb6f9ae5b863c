--- Short batches with serial work between them, so that the workers have to be woken for each.
--- A task computes until its time is up, so that only the sharing out shows, and no core's speed.
local luapool = require("luapool")
local measure = require("scripts.bench.measure")

local ROUNDS, PAUSE_SECONDS = 101, 0.001

local pool <close> = luapool.fixed(2)
local channel = luapool.channel()
local compute_for = measure.compute_for

local function compute_and_send(seconds)
  channel:send(compute_for(seconds))
end

---@type (fun(list: number[]): number[])[] each returns when the tasks ended
local WAYS = {
  function(list)
    local futures = measure.list(#list, function(i)
      return pool:submit(compute_for, list[i])
    end)
    return measure.list(#list, function(i)
      return futures[i]:get()
    end)
  end,
  function(list)
    for _, seconds in ipairs(list) do
      pool:execute(compute_and_send, seconds)
    end
    return measure.list(#list, function()
      return (channel:receive())
    end)
  end,
  function(list)
    return (pool:map(compute_for, list))
  end,
}

for _, shape in ipairs({ { 8, 30e-6 }, { 100, 10e-6 }, { 100, 30e-6 }, { 8, 300e-6 } }) do
  local count, seconds = table.unpack(shape)
  local list = measure.list(count, function()
    return seconds
  end)
  local speed_ups = measure.in_turns(WAYS, ROUNDS, function(way)
    local began = compute_for(PAUSE_SECONDS)
    local endings = way(list)
    local elapsed = luapool.now() - began
    for i = 1, count do
      assert(endings[i] >= began + seconds)
    end
    return count * seconds / elapsed
  end)
  measure.report(
    ("%d tasks of %s"):format(count, measure.time(seconds)),
    ("times serial: get %.2f, a channel %.2f, map %.2f"):format(table.unpack(speed_ups))
  )
end

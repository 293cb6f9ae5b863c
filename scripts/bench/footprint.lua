--- What workers cost to start and to keep, and latency.
local bare_thread = require("bench.floors")
local luapool = require("luapool")
local measure = require("scripts.bench.measure")

local function increment(x)
  return x + 1
end

local function start_up()
  local ours, bare = {}, {}
  for i = 1, 300 do
    local pool, close = luapool.single(), error
    ours[i] = measure.once(pool.invoke, pool, increment, 1)
    pool:close()
    luapool.sleep(0.0005)
    bare[i] = measure.once(function()
      close = bare_thread()
    end)
    close()
    luapool.sleep(0.0005)
  end
  local first, floor = measure.percentile(ours, 0.5), measure.percentile(bare, 0.5)
  measure.report(
    "a worker and its first task",
    ("%s against a bare thread's %s"):format(measure.time(first), measure.time(floor)),
    first / floor,
    "<= 2"
  )
end

local function latency()
  local pool <close> = luapool.fixed(2)
  local times = measure.list(200000, function()
    return measure.once(pool.invoke, pool, increment, 1)
  end)
  measure.report(
    "round trip",
    ("p50 %s, p99 %s"):format(
      measure.time(measure.percentile(times, 0.5)),
      measure.time(measure.percentile(times, 0.99))
    )
  )

  local cpu, began = os.clock(), luapool.now()
  for _ = 1, 2000 do
    pool:execute(increment, 1)
    luapool.sleep(0.001)
  end
  measure.report(
    "a task a millisecond",
    "% of a core, the submitter included",
    100 * (os.clock() - cpu) / (luapool.now() - began),
    "<= 10"
  )

  luapool.sleep(0.5)
  cpu = os.clock()
  luapool.sleep(2)
  measure.report(
    "an idle pool",
    "% of a core, the sleeping script included",
    50 * (os.clock() - cpu),
    "<= 0.1"
  )
end

local function many_workers()
  local before = measure.resident_kib()
  local pool <close> = luapool.fixed(1000)
  measure.batch(pool, 1000, increment)()
  luapool.sleep(0.5)
  measure.report(
    "an idle worker",
    "KiB resident",
    (measure.resident_kib() - before) / 1000,
    "<= 512"
  )
  local function nap()
    luapool.sleep(0.01)
  end
  pool:broadcast(nap):get()
  local seconds = measure.once(function()
    for _ = 1, 150000 do
      pool:execute(nap)
    end
    pool:wait_idle()
  end)
  measure.report("1,000 workers on 10 ms sleeps", "thousand tasks a second", 150 / seconds, ">= 50")
end

start_up()
latency()
many_workers()

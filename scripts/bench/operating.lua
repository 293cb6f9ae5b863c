--- Automatic sizing, and what watching a pool costs.
local luapool = require("luapool")
local measure = require("scripts.bench.measure")

local MILLISECOND = measure.steps_for(0.001)

local function computing()
  return measure.burn(MILLISECOND)
end

local function sleeping()
  luapool.sleep(0.019)
  return measure.burn(MILLISECOND)
end

local FIXED_SIZES = { [computing] = { 2, 3, 8 }, [sleeping] = { 20, 40, 60, 120 } }

local function keep_full(pool, task, seconds)
  local deadline = luapool.now() + seconds
  while luapool.now() < deadline do
    pool:execute(task)
  end
end

---Tasks a second, once the queue is full.
local function throughput(pool, task)
  keep_full(pool, task, 0.1)
  local done_before = pool:stats().done
  local seconds = measure.once(keep_full, pool, task, 0.3)
  local done = pool:stats().done - done_before
  pool:wait_idle()
  return done / seconds
end

---The pool gets 5 s for each task. It then keeps its size, and takes turns with the fixed ones.
local function autosized(title, ...)
  local pool <close> = luapool.fixed({ queue = 64, autosize = { min = 1, max = 256 } })
  local task
  for _, next_task in ipairs({ ... }) do
    task = next_task
    keep_full(pool, task, 5)
  end
  pool:configure({ autosize = false })
  pool:wait_idle()
  local pools = { pool }
  for i, size in ipairs(FIXED_SIZES[task]) do
    pools[i + 1] = luapool.fixed(size, { queue = 64 })
  end
  local rates = measure.in_turns(pools, 5, function(contender)
    return throughput(contender, task)
  end)
  local best = math.max(table.unpack(rates, 2))
  measure.report(
    title,
    ("%.0f/s on %d threads; best fixed size %.0f/s"):format(rates[1], pool:stats().core, best),
    rates[1] / best,
    ">= 0.8"
  )
  for i = 2, #pools do
    pools[i]:close()
  end
end

autosized("autosize, computing", computing)
autosized("autosize, 95% sleeping", sleeping)
autosized("autosize, computing then sleeping", computing, sleeping)
autosized("autosize, sleeping then computing", sleeping, computing)

local function percentile_error()
  local pool <close> = luapool.single()
  local exact = luapool
    .all(measure.list(2000, function()
      return pool:submit(function(steps)
        return measure.once(measure.burn, steps)
      end, math.floor(MILLISECOND * 10 ^ (2 * math.random() - 1.3)))
    end))
    :get()
  local run, worst = pool:stats().run, 0
  for name, fraction in pairs({ p50 = 0.5, p95 = 0.95, p99 = 0.99 }) do
    worst = math.max(worst, math.abs(run[name] / measure.percentile(exact, fraction) - 1))
  end
  measure.report("percentiles", "% from the exact ones, at worst", 100 * worst, "<= 5")
end

local function increment(x)
  return x + 1
end

local function overhead(title, goal, options, watch)
  local times = { {}, {} }
  for round = 1, 21 do
    for i = 1, 2 do
      local pool <close> = i == 1 and luapool.fixed(2, options) or luapool.fixed(2)
      local _ <close> = i == 1 and watch() or nil
      local batch = measure.batch(pool, 1000, increment)
      local warm_at = luapool.now() + 0.1 -- by when the background jobs have loaded their modules
      repeat
        batch()
      until luapool.now() >= warm_at
      times[i][round] = measure.once(function()
        for _ = 1, 300 do
          batch()
        end
      end) / 300000
    end
  end
  local watched, unwatched = measure.percentile(times[1], 0.5), measure.percentile(times[2], 0.5)
  measure.report(
    title,
    ("%s against %s"):format(measure.time(watched), measure.time(unwatched)),
    watched / unwatched,
    goal
  )
end

---Counts every reading of the clock as statistics, even those that a spinning thread makes.
---@param folder string
local function statistics_share(folder)
  local script = measure.write(
    folder .. "/tiny.lua",
    [[
    local pool <close> = require("luapool").fixed(2)
    local batch = require("scripts.bench.measure").batch(pool, 1000, function(x) return x + 1 end)
    for _ = 1, 3000 do batch() end
  ]]
  )
  local command = "perf record -q -o %s.data %s %s && perf report -q -i %s.data --sort dso,symbol"
  local share = 0
  for percent, place in
    measure.shell(command:format(script, arg[-1], script, script)):gmatch("([%d.]+)%%([^\n]*)")
  do
    local is_statistics = place:find("vdso")
      or place:find("clock_gettime")
      or place:find("histogram")
      or place:find("tally")
      or place:find("platform_stamp")
    share = share + (is_statistics and tonumber(percent) or 0)
  end
  assert(share > 0, "perf has recorded no reading of the clock")
  measure.report("statistics in a tiny task", "% of the samples of perf", share, "<= 15")
end

percentile_error()
local scratch <close> = measure.scratch()
statistics_share(scratch.path)
overhead(
  "tiny tasks with monitor and alerts",
  "<= 1.05",
  { alerts = { wait = 5, stuck = 5 } },
  function()
    return luapool.monitor({ file = scratch.path .. "/metrics.prom", interval = 0.1 })
  end
)
overhead("tiny tasks with a trace", nil, nil, function()
  return luapool.trace(scratch.path .. "/trace.json")
end)

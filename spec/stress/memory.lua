--- Resident memory must stay within 10% over ten million tasks, and over 100,000 workers.
local luapool = require("luapool")

local function resident_kib()
  local status <close> = assert(io.open("/proc/self/status"))
  return tonumber(status:read("a"):match("VmRSS:%s*(%d+)"))
end

-- The collector makes memory a sawtooth, and threads that overlap as they end make spikes, so each
-- tenth is represented by its median.
local function check_flat(title, steps_per_tenth, step, most_growth)
  local medians = {}
  for tenth = 1, 10 do
    local samples = {}
    for i = 1, steps_per_tenth do
      step()
      samples[i] = resident_kib()
    end
    table.sort(samples)
    medians[tenth] = samples[#samples // 2]
  end
  print(
    ("%s: %d KiB in the first tenth, %d KiB in the last"):format(title, medians[1], medians[10])
  )
  assert(medians[10] <= (most_growth or 1.1) * medians[1], "memory has grown")
end

local function echo(value)
  return value
end

do
  local pool <close> = luapool.fixed(2, { max_tasks = 1 })
  check_flat("100,000 workers", 100, function()
    for i = 1, 100 do
      assert(pool:invoke(echo, i) == i)
    end
  end)
end

local pool <close> = luapool.fixed(2)
check_flat("10 million tasks", 1000, function()
  local futures = {}
  for i = 1, 1000 do
    futures[i] = pool:submit(echo, i % 10 == 0 and { i } or i)
  end
  for i = 1, 1000 do
    assert(futures[i]:get())
  end
end)

-- A worker with a large heap seldom collects, and so keeps its dead handles for long. Those may
-- double its heap, but must not keep anything for each item.
local roomy <close> = luapool.fixed(2, {
  init = function(worker)
    worker.state.ballast = ("x"):rep(20 << 20)
  end,
})
local limited, items = roomy:with({ time_limit = 600 }), {}
for i = 1, 10000 do
  items[i] = i
end
check_flat("10 million items under a time limit", 100, function()
  assert(limited:map(echo, items)[#items] == #items)
end, 2)

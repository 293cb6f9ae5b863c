--- Resident memory must stay within 10% over ten million tasks, and over 100,000 workers.
local luapool = require("luapool")

local function resident_kib()
  local status <close> = assert(io.open("/proc/self/status"))
  return tonumber(status:read("a"):match("VmRSS:%s*(%d+)"))
end

-- The collector makes memory a sawtooth, so each tenth is represented by its peak.
local function check_flat(title, steps_per_tenth, step)
  local peaks = {}
  for tenth = 1, 10 do
    peaks[tenth] = 0
    for _ = 1, steps_per_tenth do
      step()
      peaks[tenth] = math.max(peaks[tenth], resident_kib())
    end
  end
  print(("%s: %d KiB in the first tenth, %d KiB in the last"):format(title, peaks[1], peaks[10]))
  assert(peaks[10] <= 1.1 * peaks[1], "memory has grown")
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

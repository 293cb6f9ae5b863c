--- What it costs to send functions and values, and to share them.
-- luacheck: globals scale
local luapool = require("luapool")
local measure = require("scripts.bench.measure")

local pool <close> = luapool.fixed(2)

local function increment(x)
  return x + 1
end

local function echo(value)
  return value
end

---@diagnostic disable-next-line: lowercase-global
function scale(x)
  return 2 * x
end

local offset, factor = 1, 3
local function closure(x)
  return scale(x) * factor + offset
end

measure.ratio(
  "a closure against a bare function",
  { measure.batch(pool, 1000, closure), measure.batch(pool, 1000, increment) },
  "<= 2",
  1000
)

local function chain(depth)
  local link = {}
  for _ = 2, depth do
    link = { link }
  end
  return link
end

local function scaling(title, make, size)
  local small = make(10000)
  local each_small = measure.side_by_side({ measure.batch(pool, 1, echo, small) }) / 10000
  local each_large = measure.side_by_side({ measure.batch(pool, 1, echo, make(size)) }, 3) / size
  local figures = ("%s an element, against %s at 10,000"):format(
    measure.time(each_large),
    measure.time(each_small)
  )
  measure.report(title, figures, each_large / each_small, "<= 5")
end

local function distinct_functions()
  local function submit(from, to)
    for i = from, to do
      assert(pool:invoke(assert(load("return " .. i))) == i)
    end
    collectgarbage()
    return measure.resident_kib()
  end
  local early, late = submit(1, 100000), submit(100001, 1000000)
  measure.report(
    "a million distinct functions",
    ("%d KiB resident, against %d after a tenth"):format(late, early),
    late / early,
    "<= 1.5"
  )
end

local function channel_rate()
  local count = 1000000
  local through_channel, round_trip = measure.side_by_side({
    function()
      local channel = luapool.channel()
      pool:execute(function()
        for i = 1, count do
          channel:send(i)
        end
        channel:close()
      end)
      assert(pool:invoke(function()
        local sum = 0
        for value in channel:each() do
          sum = sum + value
        end
        return sum
      end) == count * (count + 1) // 2)
    end,
    measure.batch(pool, 1, increment),
  })
  local figures = ("%s each; a round trip by futures %s"):format(
    measure.time(through_channel / count),
    measure.time(round_trip)
  )
  measure.report("million integers/s by a channel", figures, 1 / through_channel, ">= 2")
end

local function passing(title, make)
  measure.ratio(title, {
    measure.batch(pool, 100, type, make(100 << 20)),
    measure.batch(pool, 100, type, make(1 << 10)),
  }, "<= 1.2", 100)
end

distinct_functions()
channel_rate()
scaling("100,000 deep", chain, 100000)
scaling("10 million wide", measure.list, 10000000)
passing("a share of 100 MiB against 1 KiB", function(bytes)
  return luapool.share(("x"):rep(bytes))
end)
passing("an array of 100 MiB against 1 KiB", function(bytes)
  return luapool.array("u8", bytes)
end)

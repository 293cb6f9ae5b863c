--- Tasks through a real server on a Unix socket, with persistence off.
local luapool = require("luapool")
local measure = require("scripts.bench.measure")
local new_site = require("spec.support.redis")
local redis = require("luapool.redis")

local site <close> = new_site()
site:start_server()
site.scratch.file(
  "work.lua",
  "return { increment = function(x) return x + 1 end, nap = function(s) "
    .. 'require("luapool").sleep(s) return true end }'
)

local function open(stream)
  return redis.pool({ url = site.url, stream = stream, modules = { "work" }, on_reject = "block" })
end

local function tiny_tasks()
  local worker = site:start_worker("--stream tiny --modules work -j 2")
  local pool <close> = open("tiny")
  local count, ours, theirs = 100000, {}, {}
  for round = 1, 5 do
    local output = measure.shell(
      ("redis-benchmark -s %s -P 16 -c 4 -n 500000 --csv XADD plain '*' task x"):format(site.socket)
    )
    theirs[round] = assert(tonumber(output:match('\n"[^"]*","([%d.]+)"')))
    site:cli("del plain")
    ours[round] = count / measure.once(measure.batch(pool, count, "work.increment"))
  end
  local rate, ceiling = measure.percentile(ours, 0.5), measure.percentile(theirs, 0.5)
  measure.report(
    "tiny tasks against XADD",
    ("%.0f/s against %.0f/s"):format(rate, ceiling),
    rate / ceiling,
    ">= 0.2"
  )
  local function server_seconds()
    local system, user = site:cli("info cpu"):match("used_cpu_sys:([%d.]+).-used_cpu_user:([%d.]+)")
    return system + user
  end
  local before = server_seconds()
  measure.batch(pool, count, "work.increment")()
  measure.report("the server's CPU for a task", measure.time((server_seconds() - before) / count))
  measure.report(
    "a round trip",
    measure.time(measure.side_by_side({ measure.batch(pool, 1, "work.increment") }))
  )
  worker:stop("TERM")
end

local function nap_rate(stream, workers)
  for _ = 1, workers do
    site:start_worker(("--stream %s --modules work -j 2"):format(stream))
  end
  local pool <close> = open(stream)
  luapool.sleep(0.2)
  return 160 / measure.once(measure.batch(pool, 160, "work.nap", 0.05))
end

tiny_tasks()
local one, four = nap_rate("one", 1), nap_rate("four", 4)
measure.report(
  "four workers against one, sleeping",
  ("%.0f/s against %.0f/s"):format(four, one),
  four / one,
  ">= 3.6"
)

local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local PATIENCE = helpers.PATIENCE

describe("stats", function()
  it("start at zero", function()
    local no_times = { count = 0, mean = 0, p50 = 0, p95 = 0, p99 = 0, max = 0 }
    local stats = testing.pool({ name = "fresh", core = 1, max = 2, queue = 3 }):stats()
    local expected = { name = "fresh", state = "running", core = 1, max = 2, capacity = 3 }
    expected.wait, expected.run, expected.workers = no_times, no_times, {}
    for key in ("threads active largest queued scheduled submitted"):gmatch("%a+") do
      expected[key] = 0
    end
    for key in ("done failed cancelled rejected steals"):gmatch("%a+") do
      expected[key] = 0
    end
    assert.same(expected, stats)
  end)

  it("show an unbounded max as math.huge", function()
    assert.equal(math.huge, testing.pool({ core = 0, max = math.huge }):stats().max)
  end)

  it("count each way that a task can end", function()
    local pool, gate = pools.busy({ queue = 3, on_reject = "discard" })
    pool:submit(pools.echo):cancel()
    local failing = pool:submit(error)
    pool:execute(pools.echo)
    pool:submit(pools.echo)
    pool:submit(pools.echo)
    assert.same({ 1, 3 }, { pool:stats().active, pool:stats().queued })
    gate:resolve()
    helpers.failure(failing)
    pool:wait_idle(PATIENCE)
    local stats = pool:stats()
    assert.same({ 5, 3, 1, 1 }, { stats.submitted, stats.done, stats.failed, stats.cancelled })
    assert.same({ 1, 0, 0 }, { stats.rejected, stats.active, stats.queued })
    assert.same({ 4, 4 }, { stats.wait.count, stats.run.count })
  end)

  it("hold a task as soon as get has returned, through changes of worker", function()
    local pool = testing.pool({ core = 2, max_tasks = 100 })
    for number = 1, 500 do
      pool:invoke(math.abs, number)
      local stats = pool:stats()
      assert.same({ number, number, 0 }, { stats.done, stats.run.count, stats.active })
    end
  end)

  it("never show more ended than submitted while the pool is busy", function()
    local pool = testing.pool({ core = 2, queue = 16, on_reject = "block" })
    local producer = testing.pool():submit(function()
      for _ = 1, 5000 do
        pool:execute(math.abs, 1)
      end
    end)
    repeat
      local stats = pool:stats()
      assert.is_true(stats.done + stats.queued <= stats.submitted)
      assert.is_true(stats.active <= stats.threads and stats.threads == #stats.workers)
    until producer:wait(0.0001)
  end)

  it("give times in seconds, with percentiles in order", function()
    local pool = testing.pool({ core = 1 })
    local start = luapool.now()
    pool:execute(luapool.sleep, 0.02)
    pool:invoke(luapool.sleep, 0.02)
    local stats, elapsed = pool:stats(), luapool.now() - start
    assert.is_true(stats.run.mean >= 0.02 and stats.run.p50 >= 0.015)
    for _, times in ipairs({ stats.wait, stats.run }) do
      assert.is_true(times.p50 <= times.p95 and times.p95 <= times.p99 and times.p99 <= times.max)
      assert.is_true(times.mean <= times.max and times.max <= elapsed)
    end
  end)

  it("show what each worker is doing, for how long and with how much heap", function()
    local pool = testing.pool({ core = 2, thread_factory = "w%d" })
    local started, gate = luapool.promise(), luapool.promise()
    pool:with({ name = "hoard" }):submit(function()
      local hoard = ("x"):rep(4 << 20)
      started:resolve()
      return gate:get(), #hoard
    end)
    pool:invoke(pools.echo)
    started:get(PATIENCE)
    luapool.sleep(0.01)
    local busy, idle = table.unpack(pool:stats().workers)
    assert.same({ "w1", "hoard", "w2" }, { busy.name, busy.task, idle.name, idle.task })
    assert.is_true(busy.elapsed >= 0.01)
    assert.is_true(busy.heap >= 4 << 20 and idle.heap > 0 and idle.heap < 4 << 20)
  end)
end)

describe("tostring", function()
  it("tells a pool's name and state", function()
    local pool = testing.pool({ name = "orders" })
    assert.matches("pool orders.*running", tostring(pool))
    pool:close()
    assert.matches("terminated", tostring(pool))
  end)

  it("tells a view's and a future's pool and task", function()
    local view = pools.busy({ name = "orders" }):with({ name = "charge" })
    assert.matches("view.*orders.*charge", tostring(view))
    assert.matches("future.*charge.*orders.*pending", tostring(view:submit(pools.echo)))
  end)

  it("tells where a promise was made", function()
    local promise = luapool.promise()
    assert.matches("promise.*stats_spec.lua:%d+.*pending", tostring(promise))
  end)

  it("tells a rejected task's name", function()
    local pool = pools.busy()
    pool:with({ name = "charge" }):submit(pools.echo)
    assert.matches("task charge", tostring(pool:shutdown_now()[1]))
  end)
end)

local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local function compute(seconds)
  local deadline = luapool.now() + seconds
  repeat
  until luapool.now() >= deadline
end

local function submit(pool, count, ...)
  for _ = 1, count do
    pool:submit(...)
  end
end

describe("luapool.size_for", function()
  it("gives 160 for 8 CPUs, 95 ms of waiting and 5 ms of computing, in any unit", function()
    assert.equal("160", tostring(luapool.size_for({ cpus = 8, wait = 95, compute = 5 })))
    assert.equal("160", tostring(luapool.size_for({ cpus = 8, wait = 0.095, compute = 0.005 })))
  end)

  it("scales by the utilization, and rounds up", function()
    assert.equal(80, luapool.size_for({ cpus = 8, utilization = 0.5, wait = 95, compute = 5 }))
    assert.equal(3, luapool.size_for({ cpus = 2, wait = 1, compute = 100 }))
    assert.equal(1, luapool.size_for({ cpus = 1, utilization = 0.01, wait = 0, compute = 1 }))
  end)

  it("takes this machine's CPUs by default", function()
    assert.equal(luapool.cpus(), luapool.size_for({ wait = 0, compute = 1 }))
  end)

  it("names a figure that is missing, unknown or out of range", function()
    for pattern, load in pairs({
      ["compute must be.*got 0"] = { wait = 1, compute = 0 },
      ["wait must be.*got nil"] = { compute = 1 },
      ["wait must be.*got %-1"] = { wait = -1, compute = 1 },
      ["utilization must be.*got 80"] = { wait = 1, compute = 1, utilization = 80 },
      ["'cores'"] = { wait = 1, compute = 1, cores = 4 },
      ["finite"] = { wait = math.huge, compute = 1 },
    }) do
      assert.matches(pattern, helpers.raised(luapool.size_for, load))
    end
  end)
end)

describe("pool:advise", function()
  it("keeps the size of a pool that has run nothing", function()
    assert.same(
      { threads = 3, wait = 0, compute = 0, reason = "no task has run yet" },
      testing.pool({ core = 3 }):advise()
    )
  end)

  it("advises many threads for tasks that sleep, and changes nothing", function()
    local pool = testing.pool({ core = 2 })
    submit(pool, 10, luapool.sleep, 0.03)
    pool:wait_idle()
    local advice = pool:advise()
    assert.is_true(advice.wait > 0.02 and advice.wait > advice.compute, advice.reason)
    assert.is_true(advice.threads > 2 * luapool.cpus(), advice.reason)
    assert.equal(2, pool:stats().core)
  end)

  it("allows for threads that wake in bunches, and reports the wait as measured", function()
    local observed = { busy = 6, computing = 1, starved = 1, runs = 100 }
    local advice = require("luapool.sizing").advice_between(observed)
    assert.same({ 9 * luapool.cpus(), 0.04, 0.01 }, { advice.threads, advice.wait, advice.compute })
  end)

  it("does not take waiting for a CPU as a need for threads", function()
    local pool = testing.pool({ core = 4 * luapool.cpus() })
    submit(pool, 40 * luapool.cpus(), compute, 0.03)
    pool:wait_idle()
    local advice = pool:advise()
    assert.is_true(advice.threads < 2 * luapool.cpus(), advice.reason)
  end)

  it("does not take idle time between tasks as waiting", function()
    local pool = testing.pool({ core = 1 })
    for _ = 1, 5 do
      pool:invoke(compute, 0.01)
      luapool.sleep(0.04)
    end
    local advice = pool:advise()
    assert.is_true(advice.wait < 0.02, advice.reason)
  end)
end)

describe("autosize", function()
  it("starts a pool within its range", function()
    assert.equal(3, testing.pool({ core = 1, autosize = { min = 3, max = 5 } }):stats().core)
    assert.equal(5, testing.pool({ core = 9, autosize = { min = 3, max = 5 } }):stats().max)
  end)

  it("grows for sleeping tasks to its max and no further, and shrinks for computing", function()
    local most = 3 * luapool.cpus()
    local pool = testing.pool({ core = 1, queue = math.huge, autosize = { min = 1, max = most } })
    local is_computing = luapool.counter()
    submit(pool, 1500 * most, function()
      (is_computing:get() == 1 and compute or luapool.sleep)(0.02)
    end)
    pools.await_stat(pool, "threads", most)
    is_computing:set(1)
    helpers.eventually(function()
      return pool:stats().threads < most
    end, "the pool to shrink")
    assert.equal(most, pool:stats().largest)
  end)

  it("grows while its only tasks are still waiting", function()
    local pool, gate = pools.busy({ autosize = { min = 1, max = 2 } })
    assert.resolves_to(pool:submit(pools.echo, "ran"), "ran")
    gate:resolve()
  end)

  it("grows a pool without a queue whose submitters block", function()
    local pool = pools.busy({ queue = 0, on_reject = "block", autosize = { min = 1, max = 2 } })
    assert.resolves_to(testing.pool():submit(pools.call, pool, "invoke", pools.echo, 1), 1)
  end)

  it("grows for a submitter that was blocked before it was switched on", function()
    local pool = pools.full("block")
    local blocked = testing.pool():submit(pools.call, pool, "invoke", pools.echo, 1)
    pools.await_stat(pool, "rejected", 1)
    pool:configure({ autosize = { min = 1, max = 2 } })
    assert.resolves_to(blocked, 1)
  end)

  it("does not grow a pool that is only short of CPU", function()
    local cpus = luapool.cpus()
    local pool = testing.pool({ core = cpus, autosize = { min = cpus, max = 16 * cpus } })
    submit(testing.pool({ core = cpus }), 80 * cpus, compute, 0.01)
    submit(pool, 80 * cpus, compute, 0.01)
    pool:wait_idle()
    assert.equal(cpus, pool:stats().largest)
  end)

  it("can be switched on and off while the pool runs", function()
    local pool = pools.busy()
    local queued = pool:submit(pools.echo, "ran")
    pool:configure({ autosize = { min = 2, max = 4 } })
    assert.resolves_to(queued, "ran")
    pool:configure({ autosize = false, core = 9, max = 9 })
    pool:invoke(luapool.sleep, 0.35)
    assert.equal(9, pool:stats().core)
  end)

  it("refuses a range that is empty or has no max", function()
    assert.matches(
      "autosize must",
      helpers.raised(luapool.new, { autosize = { min = 4, max = 2 } })
    )
    assert.matches("autosize must", helpers.raised(luapool.new, { autosize = { min = 4 } }))
  end)
end)

local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local PATIENCE = helpers.PATIENCE

local function sizes(pool)
  local stats = pool:stats()
  return { stats.core, stats.max, stats.capacity }
end

local function load_of(pool)
  local stats = pool:stats()
  return { threads = stats.threads, queued = stats.queued }
end

local function offer(pool, gate, count)
  local accepted = {}
  for _ = 1, count do
    accepted[#accepted + 1] = pool:try_submit(pools.wait_at, gate)
  end
  return accepted
end

describe("a new pool", function()
  it("has a worker per CPU and 1,024 slots, and starts no thread yet", function()
    local pool = testing.pool()
    assert.same({ luapool.cpus(), luapool.cpus(), 1024 }, sizes(pool))
    assert.equal(0, pool:stats().threads)
    assert.matches("^pool%-%d+$", pool:stats().name)
  end)

  it("takes core from max, and max from core but at least 1", function()
    assert.same({ 5, 5, 1024 }, sizes(testing.pool({ max = 5 })))
    assert.same({ 3, 3, 1024 }, sizes(testing.pool({ core = 3 })))
    assert.same({ 0, 1, 1024 }, sizes(testing.pool({ core = 0 })))
  end)

  it("keeps a core of one worker per CPU when max is endless", function()
    assert.equal(luapool.cpus(), testing.pool({ max = math.huge }):stats().core)
  end)

  it("gets a suffix while a running pool has its name", function()
    local first = testing.pool({ name = "twin" })
    assert.matches("^twin.+", testing.pool({ name = "twin" }):stats().name)
    first:close()
    assert.equal("twin", testing.pool({ name = "twin" }):stats().name)
  end)

  it("leaves its options table as it was", function()
    local options = { name = "untouched", thread_factory = "u-%d" }
    luapool.fixed(1, options):close()
    assert.same({ name = "untouched", thread_factory = "u-%d" }, options)
  end)

  it("warns when an unbounded queue puts max out of reach", function()
    assert.matches(
      "WARN.*growth",
      helpers.logged(function()
        testing.pool({ core = 1, max = 2, queue = math.huge })
      end)
    )
  end)

  it("does not warn when max is within reach of an unbounded queue", function()
    assert.equal(
      "",
      helpers.logged(function()
        testing.pool({ core = 1, max = 2, queue = math.huge, growth = "eager" })
        testing.pool({ core = 2, queue = math.huge })
        testing.pool({ core = 0, queue = math.huge })
      end)
    )
  end)
end)

describe("admission", function()
  it("accepts 14 of 20 held tasks with core 2, max 4 and queue 10", function()
    local pool, gate = testing.pool({ core = 2, max = 4, queue = 10 }), luapool.promise()
    local accepted = {}
    for number = 1, 20 do
      local succeeded, outcome = pcall(pool.submit, pool, pools.wait_at, gate)
      assert.equal(number <= 14, succeeded)
      accepted[number] = succeeded and outcome or nil
    end
    assert.same({ threads = 4, queued = 10 }, load_of(pool))
    assert.equal(6, pool:stats().rejected)
    gate:resolve("through")
    for _, future in ipairs(accepted) do
      assert.resolves_to(future, "through")
    end
  end)

  it("starts a worker below core even if another is idle", function()
    local pool = testing.pool({ core = 3 })
    for _, threads in ipairs({ 1, 2, 3, 3 }) do
      pool:invoke(pools.echo)
      assert.equal(threads, pool:stats().threads)
    end
  end)

  it("wakes every sleeping worker for a burst of tasks that all stay", function()
    local pool = testing.pool({ core = 100 })
    for _ = 1, 20 do
      local gate = luapool.promise()
      pool:prestart()
      assert.is_true(pool:wait_idle(PATIENCE))
      local arrived = luapool.channel(100)
      for _ = 1, 100 do
        pool:execute(function()
          arrived:send(true)
          gate:get()
        end)
      end
      for _ = 1, 100 do
        assert.is_true(arrived:receive(PATIENCE))
      end
      gate:resolve()
    end
  end)

  it("starts one worker for the queue when core is 0", function()
    local pool, gate = testing.pool({ core = 0, max = 3 }), luapool.promise()
    helpers.hold(pool, gate)
    offer(pool, gate, 3)
    assert.same({ threads = 1, queued = 3 }, load_of(pool))
  end)

  it("grows to max before it queues when eager", function()
    local pool, gate = testing.pool({ core = 1, max = 3, growth = "eager" }), luapool.promise()
    offer(pool, gate, 5)
    assert.same({ threads = 3, queued = 2 }, load_of(pool))
  end)

  it("prefers an idle worker to a new one when eager", function()
    local pool = testing.pool({ core = 1, max = 3, growth = "eager" })
    for _ = 1, 100 do
      pool:invoke(pools.echo)
    end
    assert.equal(1, pool:stats().largest)
  end)

  it("holds more than the default in an unbounded queue", function()
    local pool, gate = pools.busy({ queue = math.huge })
    assert.equal(2000, #offer(pool, gate, 2000))
    assert.equal(math.huge, pool:stats().capacity)
  end)

  for label, options in pairs({
    ["one worker"] = {},
    ["a worker that retires at once"] = { core = 0, keep_alive = 0 },
    ["a worker that is replaced after each task"] = { max_tasks = 1 },
    ["a worker with hooks"] = { before = pools.echo, after = pools.echo },
  }) do
    it("never rejects a submit-then-get loop with hand-off to " .. label, function()
      options.max, options.queue = 1, 0
      local pool = testing.pool(options)
      for number = 1, 100 do
        assert.equal(number, pool:invoke(pools.echo, number))
        assert.is_false((pool:submit(error, "on purpose"):result()))
      end
      assert.equal(1, pool:stats().largest)
    end)
  end

  it("answers try_submit on a full pool without calling the policy", function()
    local pool = pools.full("block")
    local future, err = pool:try_submit(pools.echo)
    assert.is_nil(future)
    assert.equal("rejected", err.kind)
    assert.equal(0, pool:stats().rejected)
  end)

  it("takes a callable table or the name of a module's function as the task", function()
    local pool = testing.pool()
    local adder = setmetatable({ base = 40 }, {
      __call = function(self, more)
        return self.base + more
      end,
    })
    assert.equal(42, pool:invoke(adder, 2))
    assert.equal("abab", pool:invoke("string.rep", "ab", 2))
    assert.equal(7, pool:invoke("spec.support.pools.echo", 7))
  end)

  it("takes a handle's method as the task", function()
    local counter = luapool.counter(1)
    assert.equal(3, testing.pool():invoke(counter.add, counter, 2))
  end)

  it("runs a task from execute and returns no future", function()
    local ran = luapool.promise()
    assert.is_nil(testing.pool():execute(pools.call, ran, "resolve", "ran"))
    assert.resolves_to(ran, "ran")
  end)

  it("starts the missing core workers on prestart, and says how many", function()
    local pool = testing.pool({ core = 3, max = 5 })
    pool:invoke(pools.echo)
    assert.equal(2, pool:prestart())
    assert.equal(0, pool:prestart())
    assert.equal(3, pool:stats().threads)
  end)

  it("is idle only once nothing is queued or running", function()
    local pool, gate = pools.busy()
    local queued = pool:submit(pools.echo)
    assert.is_false(pool:wait_idle(0))
    assert.is_false(pool:wait_idle(0.01))
    gate:resolve()
    assert.is_true(pool:wait_idle())
    assert.equal("done", queued:status())
  end)
end)

describe("keep-alive", function()
  local function grown(options)
    options.core, options.max, options.queue = 1, 3, 0
    local pool, gate = testing.pool(options), luapool.promise()
    assert.equal(3, #offer(pool, gate, 3))
    gate:resolve()
    assert.is_true(pool:wait_idle(PATIENCE))
    return pool
  end

  it("retires the workers above core, and no more", function()
    local pool = grown({ keep_alive = 0.01 })
    pools.await_stat(pool, "threads", 1)
    luapool.sleep(0.03)
    assert.same({ 1, 3 }, { pool:stats().threads, pool:stats().largest })
  end)

  it("takes 0 as at once", function()
    local pool = grown({ keep_alive = 0 })
    assert.eventually(function()
      return pool:stats().threads == 1
    end)
  end)

  it("takes math.huge as never", function()
    local pool = grown({ keep_alive = math.huge, core_timeout = true })
    luapool.sleep(0.03)
    assert.equal(3, pool:stats().threads)
  end)

  it("retires core workers with core_timeout, and starts afresh for the next task", function()
    local pool = grown({ keep_alive = 0.01, core_timeout = true })
    pools.await_stat(pool, "threads", 0)
    assert.matches("%-4$", pool:invoke(luapool.thread_name))
  end)

  it("lets a trickle of tasks keep one worker, not all", function()
    local pool = grown({ keep_alive = 0.05 })
    assert.eventually(function()
      pool:invoke(pools.echo)
      return pool:stats().threads == 1
    end)
  end)
end)

describe("max_tasks", function()
  it("replaces a worker with a fresh one after so many tasks", function()
    local pool, gate = pools.busy({ max_tasks = 2 })
    local futures = {}
    for i = 1, 5 do
      futures[i] = pool:submit(function()
        local worker = luapool.worker()
        worker.state.runs = (worker.state.runs or 0) + 1
        return worker.index .. "." .. worker.state.runs
      end)
    end
    gate:resolve()
    assert.resolves_to(luapool.all(futures), { "1.1", "2.1", "2.2", "3.1", "3.2", n = 5 })
  end)

  it("goes on replacing workers while a pool that was shut down drains", function()
    local pool, gate = pools.busy({ max_tasks = 1 })
    offer(pool, gate, 4)
    pool:shutdown()
    gate:resolve()
    assert.is_true(pool:await_termination(PATIENCE))
    assert.equal(5, pool:stats().done)
  end)
end)

describe("presets", function()
  it("make a fixed pool of n workers, or one per CPU", function()
    local sized <close> = luapool.fixed(3, { queue = 7 })
    local unsized <close> = luapool.fixed({ queue = 7 })
    assert.same({ 3, 3, 7 }, sizes(sized))
    assert.same({ luapool.cpus(), luapool.cpus(), 7 }, sizes(unsized))
  end)

  it("make a cached pool with no core, hand-off and at most 256 workers", function()
    local pool <close> = luapool.cached()
    assert.same({ 0, 256, 0 }, sizes(pool))
  end)

  it("make a single worker that runs tasks in order", function()
    local pool <close> = luapool.single()
    local counter = luapool.counter()
    local futures = {}
    for i = 1, 200 do
      futures[i] = pool:submit(pools.call, counter, "add")
    end
    for i, future in ipairs(futures) do
      assert.equal(i, future:get(PATIENCE))
    end
    assert.same({ 1, 1, 1024 }, sizes(pool))
  end)

  for _, preset in ipairs({ "fixed", "single", "cached" }) do
    it(("make a full %s pool block instead of rejecting"):format(preset), function()
      local pool <close> = luapool[preset](1, { queue = 0 })
      for _ = 1, 20 do
        pool:execute(luapool.sleep, 0.0005)
      end
      assert.is_true(pool:wait_idle(PATIENCE))
      assert.equal(20, pool:stats().done)
    end)
  end
end)

describe("configure", function()
  it("starts workers for the backlog when core rises", function()
    local pool, gate = pools.busy()
    offer(pool, gate, 3)
    pool:configure({ core = 3, max = 3 })
    pools.await_stat(pool, "queued", 1)
    assert.equal(3, pool:stats().threads)
  end)

  it("starts workers for the backlog when growth turns eager", function()
    local pool, gate = testing.pool({ core = 1, max = 3 }), luapool.promise()
    offer(pool, gate, 4)
    pool:configure({ growth = "eager" })
    pools.await_stat(pool, "queued", 1)
    assert.equal(3, pool:stats().threads)
  end)

  it("applies a new keep_alive to workers that are already idle", function()
    local pool = testing.pool({ core = 2 })
    pool:prestart()
    pool:configure({ core_timeout = true, keep_alive = 0 })
    assert.eventually(function()
      return pool:stats().threads == 0
    end)
  end)

  it("changes nothing when one option is wrong", function()
    local pool = testing.pool({ core = 1, max = 2, queue = 3 })
    local err = helpers.raised(pool.configure, pool, { core = 3, queue = 9 })
    assert.matches("set both", err)
    helpers.raised(pool.configure, pool, { max = 4, keep_alive = -1 })
    assert.same({ 1, 2, 3 }, sizes(pool))
  end)

  it("keeps the tasks of a shrunk queue, and admits none until it is under the bound", function()
    local pool, gate = pools.busy()
    local queued = offer(pool, gate, 3)
    pool:configure({ queue = 2 })
    assert.equal(3, pool:stats().queued)
    queued[1]:cancel()
    assert.equal(0, #offer(pool, gate, 1))
    queued[2]:cancel()
    assert.equal(1, #offer(pool, gate, 2))
    gate:resolve("kept")
    assert.resolves_to(queued[3], "kept")
  end)

  for label, change in pairs({ queue = { queue = 1 }, max = { max = 2 } }) do
    it("lets a blocked submitter in when " .. label .. " rises", function()
      local pool = pools.full("block")
      local submitter = testing.pool():submit(pools.call, pool, "execute", pools.echo)
      pools.await_stat(pool, "rejected", 1)
      pool:configure(change)
      assert.resolves_to(submitter)
    end)
  end

  it("swaps the policy for a handler and back", function()
    local pool, calls = pools.full("abort"), 0
    pool:configure({
      on_reject = function()
        calls = calls + 1
      end,
    })
    assert.fails_with(pool:submit(pools.echo), "rejected")
    pool:configure({ on_reject = "abort" })
    assert.equal("rejected", helpers.raised(pool.submit, pool, pools.echo).kind)
    assert.equal(1, calls)
  end)
end)

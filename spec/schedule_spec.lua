local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local HOUR = 3600

local function add(counter)
  return counter:add()
end

describe("pool:schedule", function()
  local pool
  before_each(function()
    pool = testing.pool({ core = 1 })
  end)

  it("runs the task with its arguments, no sooner than asked", function()
    local began = luapool.now()
    assert.is_true(pool:schedule(0.03, luapool.now):get(helpers.PATIENCE) - began >= 0.03)
    assert.resolves_to(pool:schedule(0, table.pack, 1, nil), { 1, n = 2 })
  end)

  it("takes a handle's method for its task", function()
    local counter = luapool.counter()
    assert.resolves_to(pool:schedule(0, counter.add, counter, 5), 5)
  end)

  it("runs tasks in the order in which they are due", function()
    local order = luapool.counter()
    local far = pool:schedule(HOUR, add, order)
    local first, second = pool:schedule(0.01, add, order), pool:schedule(0.02, add, order)
    assert.resolves_to(first, 1)
    assert.resolves_to(second, 2)
    assert.equal("pending", far:status())
  end)

  it("tells the time left, and is counted as scheduled until cancelled", function()
    local future = pool:schedule(HOUR, print)
    assert.near(HOUR, future:delay(), helpers.PATIENCE)
    assert.same({ 1, 0 }, { pool:stats().scheduled, pool:stats().queued })
    assert.is_true(pool:wait_idle(0))
    assert.is_true(future:cancel())
    assert.equal(0, pool:stats().scheduled)
  end)

  it("has no time left once it has run", function()
    local future = pool:schedule(0, os.time)
    future:get(helpers.PATIENCE)
    assert.is_true(future:delay() <= 0)
  end)

  it("takes math.huge for never, and delays beyond the clock's range", function()
    assert.equal(math.huge, pool:schedule(math.huge, print):delay())
    assert.is_false(pool:schedule(1e18, print):wait(0.01))
    assert.is_false(pool:schedule(math.maxinteger, print):wait(0.01))
  end)

  it("queues a due task on a full pool", function()
    local full, gate = testing.pool({ max = 1, queue = 0 }), luapool.promise()
    helpers.hold(full, gate)
    local futures = { full:schedule(0, math.abs, 1), full:schedule(0.001, math.abs, 2) }
    assert.eventually(function()
      return full:stats().queued == 2
    end)
    gate:resolve()
    assert.resolves_to(luapool.all(futures), { 1, 2, n = 2 })
    assert.equal(0, full:stats().rejected)
  end)

  it("leaves the queue's slots to other tasks", function()
    local small, gate = testing.pool({ max = 1, queue = 2 }), luapool.promise()
    helpers.hold(small, gate)
    for _ = 1, 5 do
      small:schedule(0, math.abs, 1)
    end
    assert.is_not_nil(small:try_submit(math.abs, 1))
    assert.is_not_nil(small:try_submit(math.abs, 1))
    assert.is_nil((small:try_submit(math.abs, 1)))
    gate:resolve()
    assert.is_true(small:wait_idle(helpers.PATIENCE))
    assert.equal(8, small:stats().done)
  end)

  it("starts a worker on a pool that has none", function()
    local empty = testing.pool({ core = 0, max = 1, keep_alive = 0 })
    assert.resolves_to(empty:schedule(0.01, math.abs, 1), 1)
  end)

  it("still runs after shutdown, and then the pool ends", function()
    local future = pool:schedule(0.03, math.abs, 1)
    pool:shutdown()
    assert.resolves_to(future, 1)
    assert.is_true(pool:await_termination(helpers.PATIENCE))
  end)

  it("lets a pool that has shut down end when it is cancelled", function()
    local future = pool:schedule(HOUR, print)
    pool:shutdown()
    assert.equal("shutdown", pool:state())
    future:cancel()
    assert.is_true(pool:await_termination(helpers.PATIENCE))
  end)

  it("is cancelled by shutdown_now", function()
    local future = pool:schedule(HOUR, print)
    pool:shutdown_now()
    assert.fails_with(future, "cancelled")
    assert.is_true(pool:await_termination(helpers.PATIENCE))
  end)

  it("is awaited by the only worker, but not run early", function()
    assert.resolves_to(
      pool:submit(function()
        local began = luapool.now()
        return luapool.worker().pool:schedule(0.02, luapool.now):get() - began >= 0.02
      end),
      true
    )
  end)

  it("counts expires from the time when it is due", function()
    assert.resolves_to(pool:with({ expires = 0.4 }):schedule(0.45, math.abs, 1), 1)
  end)

  it("is cancelled at exit if it is not yet due, and that is logged", function()
    local run = helpers.run_script('Pool = luapool.scheduled(1); Pool:schedule(3600, print, "ran")')
    assert.same({ 0, "" }, { run.status, run.stdout })
    assert.matches("cancel", run.stderr)
  end)

  it("keeps the right tasks among many that are cancelled", function()
    helpers.seed("schedule")
    local runs, futures, expected = luapool.counter(), {}, 0
    for i = 1, 2000 do
      futures[i] = pool:schedule(math.random() * 0.05, add, runs)
    end
    for _, future in ipairs(futures) do
      expected = expected + ((math.random(2) == 1 and future:cancel()) and 0 or 1)
    end
    assert.is_true(pool:close(helpers.PATIENCE))
    assert.equal(expected, runs:get())
  end)
end)

for _, method in ipairs({ "at_fixed_rate", "with_fixed_delay" }) do
  describe("pool:" .. method, function()
    local pool, runs
    local function start(...)
      return pool[method](pool, ...)
    end
    local function wait_for_runs(count)
      helpers.eventually(function()
        return runs:get() >= count
      end, "the runs")
    end
    before_each(function()
      pool, runs = testing.pool({ core = 2 }), luapool.counter()
    end)

    it("runs until it is cancelled", function()
      local series = start(0, 0.002, add, runs)
      wait_for_runs(5)
      assert.is_false(series:wait(0))
      assert.is_true(series:cancel())
      assert.fails_with(series, "cancelled")
      pool:wait_idle(helpers.PATIENCE)
      local stats = pool:stats()
      assert.equal(0, stats.scheduled)
      assert.equal(stats.submitted, stats.done + stats.failed + stats.cancelled)
    end)

    it("lets the current run finish when it is cancelled", function()
      local gate, counter = luapool.promise(), runs
      local series = start(0, 0.001, function()
        counter:add()
        gate:get()
        counter:add(10)
      end)
      wait_for_runs(1)
      series:cancel()
      assert.fails_with(series, "cancelled")
      gate:resolve()
      assert.is_true(pool:close(helpers.PATIENCE))
      assert.equal(11, runs:get())
    end)

    it("stops the current run when it is interrupted", function()
      local counter = runs
      local series = start(0, 0.001, function()
        counter:add()
        luapool.sleep(math.huge)
      end)
      wait_for_runs(1)
      series:interrupt()
      assert.is_true(pool:wait_idle(helpers.PATIENCE))
    end)

    it("never overlaps its runs", function()
      local inside, counter = luapool.counter(), runs
      local series = start(0, 0.0001, function()
        if inside:add() > 1 then
          error("overlap")
        end
        luapool.sleep(0.002)
        inside:add(-1)
        counter:add()
      end)
      wait_for_runs(10)
      assert.is_false(series:wait(0))
    end)

    it("starts each run from the values of the call", function()
      local seen, upvalue, argument = luapool.channel(), 0, { count = 0 }
      start(0, 0.001, function(state)
        upvalue, state.count = upvalue + 1, state.count + 1
        seen:send({ upvalue, state.count })
      end, argument)
      argument.count = 100
      for _ = 1, 3 do
        assert.same({ 1, 1 }, seen:receive(helpers.PATIENCE))
      end
    end)

    it("ends with a failed run, which is reported at once and once only", function()
      local reports = luapool.channel()
      pool = testing.pool({
        on_error = function(err)
          reports:send(err.message)
        end,
      })
      local counter = runs
      local series = start(0, 0.001, function()
        return counter:add() < 3 or error("third")
      end)
      assert.matches("third", reports:receive(helpers.PATIENCE))
      assert.fails_with(series, "error", "third")
      assert.is_true(pool:close(helpers.PATIENCE))
      assert.same({ 3, 0 }, { runs:get(), #reports })
    end)

    it("ignores what a run returns", function()
      local counter = runs
      local series = start(0, 0.001, function()
        return coroutine.create(print), counter:add()
      end)
      assert.eventually(function()
        return runs:get() >= 3 or series:wait(0)
      end)
      assert.is_false(series:wait(0))
    end)

    it("applies time_limit to each run", function()
      local counter = runs
      pool = testing.pool({ on_error = type }):with({ time_limit = 0.3 })
      local series = start(0, 0.12, function()
        luapool.sleep(counter:add() == 4 and math.huge or 0)
      end)
      assert.equal("time_limit", helpers.failure(series).kind)
      assert.equal(4, runs:get())
    end)

    it("tells the time to its next run", function()
      local series = start(0, HOUR, add, runs)
      assert.eventually(function()
        return series:delay() > HOUR - helpers.PATIENCE
      end)
      assert.equal(1, runs:get())
    end)

    it("lets go of its values as soon as it is cancelled", function()
      local promise = { luapool.promise() }
      local follower = luapool.race(promise)
      local series = start(HOUR, HOUR, print, table.remove(promise))
      collectgarbage()
      assert.equal("pending", follower:status())
      series:cancel()
      assert.fails_with(follower, "cancelled")
      assert.equal("cancelled", series:status())
    end)

    it("is cancelled by shutdown, waiting or running", function()
      local gate, counter = luapool.promise(), runs
      local waiting = start(HOUR, HOUR, print)
      local running = start(0, 0.001, function()
        counter:add()
        gate:get()
      end)
      wait_for_runs(1)
      pool:shutdown()
      gate:resolve()
      assert.fails_with(waiting, "cancelled")
      assert.fails_with(running, "cancelled")
      assert.is_true(pool:await_termination(helpers.PATIENCE))
      assert.equal(1, runs:get())
    end)

    it("keeps its pool alive without a handle", function()
      local orphan = { luapool.scheduled(1) }
      local name = orphan[1]:stats().name
      orphan[1][method](table.remove(orphan), 0, 0.002, add, runs)
      collectgarbage()
      wait_for_runs(runs:get() + 3)
      assert.is_true(luapool.pool(name):close(helpers.PATIENCE))
    end)

    it("does not hold up the exit", function()
      local source = "luapool.scheduled(1):%s(0, 0.001, os.time); luapool.sleep(0.01)"
      assert.equal(0, helpers.run_script(source:format(method)).status)
    end)

    it("names a bad period at the caller's line", function()
      for _, period in ipairs({ 0, -1, 0 / 0, "soon", print }) do
        assert.matches(
          "schedule_spec.lua:%d+:.*period",
          helpers.raised(function()
            pool[method](pool, 0, period, print)
          end)
        )
      end
      assert.equal(0, pool:stats().scheduled)
    end)
  end)
end

describe("after a long run", function()
  it("a fixed delay still waits a whole period", function()
    local ends, runs = luapool.channel(), luapool.counter()
    testing.pool():with_fixed_delay(0, 0.02, function()
      luapool.sleep(runs:add() == 1 and 0.06 or 0)
      ends:send(luapool.now())
    end)
    local first = ends:receive(helpers.PATIENCE)
    assert.is_true(ends:receive(helpers.PATIENCE) - first >= 0.02)
  end)

  it("a fixed rate keeps to the times that it began with", function()
    local pool = testing.pool()
    local series = pool:at_fixed_rate(0, HOUR, luapool.sleep, 0.05)
    local began = luapool.now()
    assert.eventually(function()
      return series:delay() > HOUR / 2
    end)
    local now = luapool.now()
    assert.is_true(now + series:delay() <= began + HOUR + 1e-3)
  end)
end)

describe("every kind of schedule", function()
  local calls = {
    schedule = function(pool, delay, task)
      pool:schedule(delay, task)
    end,
    at_fixed_rate = function(pool, delay, task)
      pool:at_fixed_rate(delay, 1, task)
    end,
    with_fixed_delay = function(pool, delay, task)
      pool:with_fixed_delay(delay, 1, task)
    end,
  }
  for name, call in pairs(calls) do
    it("names a bad delay or task at the caller's line: " .. name, function()
      local pool, prefix = testing.pool(), "schedule_spec.lua:%d+:.*"
      assert.matches(prefix .. name .. ".*delay.*%-1", helpers.raised(call, pool, -1, print))
      assert.matches(prefix .. "delay.*nan", helpers.raised(call, pool, 0 / 0, print))
      assert.matches(prefix .. "delay.*function", helpers.raised(call, pool, print))
      assert.matches(prefix .. "task.*nil", helpers.raised(call, pool, 0))
    end)

    it("is rejected after shutdown: " .. name, function()
      local pool = testing.pool()
      pool:shutdown()
      assert.equal("rejected", helpers.raised(call, pool, 0, print).kind)
    end)
  end
end)

describe("luapool.scheduled", function()
  it("is a fixed pool named for the job", function()
    local pool <close> = luapool.scheduled(3)
    local stats = pool:stats()
    assert.same({ 3, 3 }, { stats.core, stats.max })
    assert.matches("schedule", stats.name)
  end)
end)

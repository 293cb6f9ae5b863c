local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local function increment(x)
  return x + 1
end

local function pool_name()
  return luapool.worker().pool:stats().name
end

describe("a stage", function()
  local pool
  before_each(function()
    pool = testing.pool({ core = 1 })
  end)

  it("gets all the results of its source from and_then", function()
    local source = pool:submit(table.unpack, { 1, nil, 3 }, 1, 4)
    assert.resolves_to(source:and_then(table.pack), { 1, nil, 3, n = 4 })
  end)

  it("lets a failure pass and_then unchanged, and a success pass catch", function()
    local source = pool:submit(error, { code = 7 })
    assert.same(helpers.failure(source), helpers.failure(source:and_then(increment)))
    assert.resolves_to(pool:submit(math.modf, 1.5):catch(error), math.modf(1.5))
  end)

  it("gets the error object from catch, and recovers", function()
    assert.resolves_to(
      pool:submit(error, { code = 7 }):catch(function(err)
        return luapool.is_error(err), err.value.code
      end),
      true,
      7
    )
  end)

  it("passes on unchanged an error that catch raises again", function()
    local source = pool:submit(error, "boom")
    assert.same(helpers.failure(source), helpers.failure(source:catch(error)))
  end)

  it("catches a cancellation", function()
    local source = pool:schedule(math.huge, increment, 1)
    local stage = source:catch(function(err)
      return err.kind
    end)
    source:cancel()
    assert.resolves_to(stage, "cancelled")
  end)

  it("runs finally either way, and keeps the outcome", function()
    local runs = luapool.counter()
    local function count()
      return runs:add()
    end
    assert.resolves_to(pool:submit(increment, 41):finally(count), 42)
    assert.fails_with(pool:submit(error, "boom"):finally(count), "error", "boom")
    assert.equal(2, runs:get())
  end)

  it("fails when finally raises", function()
    assert.fails_with(
      pool:submit(increment, 1):finally(function()
        error("cleanup")
      end),
      "error",
      "cleanup"
    )
  end)

  it("follows a future that it returns", function()
    local inner = luapool.promise()
    local function follow()
      return inner
    end
    local source = pool:submit(increment, 1)
    local chained, cleaned = source:and_then(follow), source:finally(follow)
    local caught = pool:submit(error, "boom"):catch(follow)
    assert.is_true(pool:wait_idle(helpers.PATIENCE))
    assert.same({ false, false, false }, { chained:wait(0), cleaned:wait(0), caught:wait(0) })
    inner:resolve("a", "b")
    assert.resolves_to(chained, "a", "b")
    assert.resolves_to(caught, "a", "b")
    assert.resolves_to(cleaned, 2)
  end)

  it("fails as a future that it returns does", function()
    assert.fails_with(
      pool:submit(increment, 1):and_then(function()
        return luapool.fork(error, "inner")
      end),
      "error",
      "inner"
    )
  end)

  it("loops by returning stages", function()
    local function count_down(n)
      return n == 0 and "done" or luapool.fork(math.abs, n - 1):and_then(count_down)
    end
    assert.resolves_to(pool:submit(math.abs, 1000):and_then(count_down), "done")
  end)

  it("runs on its source's pool, the given one, or the common one", function()
    local other, promise = testing.pool(), luapool.promise()
    local source = pool:submit(increment, 1)
    promise:resolve()
    assert.resolves_to(source:and_then(pool_name), pool:stats().name)
    assert.resolves_to(source:timeout(60):and_then(pool_name), pool:stats().name)
    assert.resolves_to(source:and_then(pool_name, other), other:stats().name)
    assert.resolves_to(promise:and_then(pool_name), luapool.common():stats().name)
  end)

  it("inherits the context through a chain", function()
    local source = pool:with({ context = { user = "ann" } }):submit(increment, 1)
    assert.resolves_to(source:and_then(increment):and_then(luapool.context), { user = "ann" })
    assert.resolves_to(source:timeout(60):and_then(luapool.context), { user = "ann" })
  end)

  it("copies what it names when it is attached", function()
    local gate, word = luapool.promise(), { "before" }
    local stage = gate:and_then(function()
      return word[1]
    end, pool)
    word[1] = "after"
    gate:resolve()
    assert.resolves_to(stage, "before")
  end)

  it("is accepted by a full pool, and outlasts a later shutdown", function()
    local full, gate = testing.pool({ max = 1, queue = 0 }), luapool.promise()
    local stage = helpers.hold(full, gate):and_then(increment):and_then(increment)
    full:shutdown()
    gate:resolve(1)
    assert.resolves_to(stage, 3)
    assert.is_true(full:await_termination(helpers.PATIENCE))
  end)

  it("runs on a pool whose handle has been collected", function()
    local gate = luapool.promise()
    local stage = gate:and_then(increment, luapool.fixed(1))
    collectgarbage()
    gate:resolve(1)
    assert.resolves_to(stage, 2)
  end)

  describe("attached after its source's pool has been collected", function()
    local function orphan(name, gate, options)
      options = options or {}
      options.name = name
      local future = luapool.single(options):submit(gate.get, gate)
      collectgarbage()
      collectgarbage()
      return future
    end

    it("runs on that pool while it has work", function()
      local gate = luapool.promise()
      local source = orphan("collected-busy", gate)
      assert.equal("shutdown", luapool.pool("collected-busy"):state())
      local stage = source:and_then(increment):and_then(pool_name)
      gate:resolve(1)
      assert.resolves_to(stage, "collected-busy")
    end)

    local function outlived(options)
      local gate = luapool.promise()
      local source = orphan("collected-idle", gate, options)
      local collected = luapool.pool("collected-idle")
      gate:resolve(1)
      assert.is_true(collected:await_termination(helpers.PATIENCE))
      return source, collected
    end

    for option, value in pairs({
      init = type,
      before = type,
      after = type,
      on_error = type,
      thread_factory = type,
      memory_limit = 1 << 24,
      daemon = true,
    }) do
      it(("is rejected with the cause, rather than run without its %s"):format(option), function()
        local source = outlived({ [option] = value })
        local err = helpers.raised(source.and_then, source, increment)
        assert.equal("rejected", err.kind)
        assert.matches("its last handle was collected", err.message)
      end)
    end

    for _, method in ipairs({ "shutdown", "shutdown_now" }) do
      it(("is rejected after a later %s"):format(method), function()
        local source, collected = outlived()
        collected[method](collected)
        assert.equal("rejected", helpers.raised(source.and_then, source, increment).kind)
      end)
    end

    it("runs on the common pool once that one has ended", function()
      local source = outlived()
      assert.resolves_to(source:and_then(increment), 2)
      assert.resolves_to(source:and_then(pool_name), "common")
    end)

    it("runs wherever in the pool's ending it comes", function()
      for i = 1, 200 do
        local source = luapool.single():submit(increment, i)
        collectgarbage()
        assert.resolves_to(source:and_then(increment):and_then(increment), i + 3)
      end
    end)

    it("is still rejected if the program had shut the pool down", function()
      local ended = luapool.single()
      local source = ended:submit(increment, 1)
      ended:shutdown()
      ended = nil -- luacheck: ignore 311
      collectgarbage()
      assert.equal("rejected", helpers.raised(source.and_then, source, increment).kind)
    end)
  end)

  it("is rejected by a pool that has already shut down", function()
    local source = pool:submit(increment, 1)
    pool:close()
    assert.equal("rejected", helpers.raised(source.and_then, source, increment).kind)
  end)

  it("is cancelled by shutdown_now, whichever kind it is", function()
    local source = pool:submit(luapool.sleep, math.huge)
    local stages = { source:and_then(type), source:catch(type), source:finally(type) }
    pool:shutdown_now()
    for _, stage in ipairs(stages) do
      assert.fails_with(stage, "cancelled")
    end
    assert.is_true(pool:await_termination(helpers.PATIENCE))
  end)

  it("settles when its source is discarded", function()
    local full = testing.pool({ max = 1, queue = 0, on_reject = "discard" })
    full:execute(luapool.sleep, math.huge)
    assert.fails_with(full:submit(increment, 1):and_then(increment), "rejected")
  end)

  it("is cancelled when nobody can reach its promise", function()
    local stage = luapool.promise():and_then(increment, pool)
    collectgarbage()
    assert.fails_with(stage, "cancelled")
  end)

  it("can be cancelled without touching its source", function()
    local gate = luapool.promise()
    local stage = gate:and_then(increment, pool)
    local later = stage:and_then(increment)
    assert.is_true(stage:cancel())
    assert.fails_with(later, "cancelled")
    assert.is_true(gate:resolve(1))
  end)

  it("is run by the only worker when that waits for it", function()
    assert.resolves_to(
      pool:submit(function()
        return luapool
          .fork(increment, 1)
          :and_then(function(x)
            return luapool.fork(increment, x)
          end)
          :finally(os.time)
          :get()
      end),
      3
    )
  end)

  it("leaves the counters balanced, run or skipped", function()
    local stage = pool:submit(error, "boom"):and_then(increment):catch(type):catch(type)
    assert.resolves_to(stage, "table")
    pool:wait_idle(helpers.PATIENCE)
    local stats = pool:stats()
    assert.equal(stats.submitted, stats.done + stats.failed + stats.cancelled)
  end)

  it("has a failure that nobody fetched reported once for the whole chain", function()
    local run = helpers.run_script([[
      local pool = luapool.fixed(1)
      pool:submit(error, "lost cause"):and_then(print):finally(os.time)
      pool:submit(error, "handled"):catch(type)
    ]])
    assert.equal(1, select(2, run.stderr:gsub("lost cause", "")), run.stderr)
    assert.not_matches("handled", run.stderr)
  end)

  it("does not hold up the exit when its promise is never settled", function()
    local run = helpers.run_script("Gate = luapool.promise(); Stage = Gate:and_then(print)")
    assert.same({ 0, "" }, { run.status, run.stdout })
  end)

  it("names a bad function or pool", function()
    local source = pool:submit(increment, 1)
    assert.matches("and_then.*42", tostring(helpers.raised(source.and_then, source, 42)))
    assert.matches("catch.*pool", tostring(helpers.raised(source.catch, source, type, type)))
    assert.matches("colon", tostring(helpers.raised(source.finally, type)))
  end)
end)

describe("stages in a pool whose workers are all busy", function()
  local pool, gates

  before_each(function()
    pool, gates = testing.pool({ core = 2 }), { luapool.promise(), luapool.promise() }
    for i, gate in ipairs(gates) do
      -- With a timeout, the worker does not look for tasks to help with.
      pool:execute(gate.get, gate, helpers.PATIENCE)
      pools.await_stat(pool, "active", i)
    end
  end)

  local function attach(count, source, stage)
    local stages = {}
    for i = 1, count do
      stages[i] = source:and_then(stage, pool)
    end
    pool:stats() -- so that the pool has seen them
    return stages
  end

  local function finish()
    for _, gate in ipairs(gates) do
      gate:resolve()
    end
    assert.is_true(pool:wait_idle(helpers.PATIENCE))
    local stats = pool:stats()
    return { stats.submitted, stats.done, stats.failed, stats.cancelled, stats.queued }
  end

  it("are each counted once, whether they run, fail or are cancelled", function()
    local source, broken = luapool.promise(), luapool.promise()
    local stages, failing = attach(300, source, increment), attach(20, source, error)
    local skipped = attach(50, broken, increment)
    for i = 1, 100 do
      assert.is_true(stages[i]:cancel())
    end
    broken:fail("boom")
    source:resolve(1)
    assert.equal(220, pool:stats().queued)
    for i = 101, 150 do
      assert.is_true(stages[i]:cancel())
    end
    assert.same({ 322, 152, 20, 150, 0 }, finish())
    assert.equal(150, luapool.all(table.move(stages, 151, 300, 1, {})):get(0).n)
    assert.fails_with(luapool.any(failing), "error")
    assert.fails_with(luapool.any(skipped), "error", "boom")
  end)

  it("run or are cancelled, never both, while the workers release them", function()
    local runs, head = luapool.counter(), luapool.promise()
    local function count()
      runs:add()
    end
    local stages = {}
    for i, source in ipairs(attach(2000, head, count)) do
      stages[i] = source:and_then(count)
    end
    head:resolve()
    gates[1]:resolve()
    gates[2]:resolve()
    local cancelled = 0
    for i = #stages, 1, -2 do
      cancelled = cancelled + (stages[i]:cancel() and 1 or 0)
    end
    assert.same({ 4002, 4002 - cancelled, 0, cancelled, 0 }, finish())
    assert.equal(4000 - cancelled, runs:get())
  end)

  it("start after a task that was submitted before they were ready, and in order", function()
    local order, source = luapool.channel(), luapool.promise()
    local expected = { "task" }
    for i = 1, 20 do
      expected[i + 1] = i
      attach(1, source, function()
        order:send(i)
      end)
    end
    pool:execute(pools.call, order, "send", "task")
    source:resolve()
    gates[1]:resolve()
    helpers.eventually(function()
      return #order == #expected
    end)
    assert.same(expected, pools.drain(order))
  end)

  it("do not keep a task waiting until their chains have ended", function()
    local head, order = luapool.promise(), luapool.channel()
    local function step(chain)
      order:send(chain)
      if #order == 10 then
        pool:execute(pools.call, order, "send", "task")
      end
      luapool.sleep(0.001) -- no tiny task, which may pass another
      return chain
    end
    for _ = 1, 3 do
      local tail = head
      for _ = 1, 20 do
        tail = attach(1, tail, step)[1]
      end
    end
    head:resolve("stage")
    gates[1]:resolve()
    helpers.eventually(function()
      return #order == 61
    end)
    assert.equal("task", pools.drain(order)[13])
  end)

  it("keep a pool that has shut down alive until the last is cancelled", function()
    local source = luapool.promise()
    local stages = attach(2, source, increment)
    assert.is_true(stages[1]:cancel())
    pool:shutdown()
    finish()
    assert.equal("shutdown", pool:state())
    assert.is_true(stages[2]:cancel())
    assert.is_true(pool:await_termination(helpers.PATIENCE))
    assert.equal("pending", source:status())
  end)
end)

describe("future:timeout", function()
  it("ends as its source does when that is in time", function()
    local pool = testing.pool()
    assert.resolves_to(pool:submit(string.byte, "ab", 1, 2):timeout(60), 97, 98)
    assert.fails_with(pool:submit(error, "boom"):timeout(math.huge), "error", "boom")
  end)

  it("fails as timeout when its source is late, and leaves that untouched", function()
    local late = luapool.promise()
    local limited = late:timeout(0.01)
    assert.fails_with(limited, "timeout")
    assert.equal("failed", limited:status())
    assert.is_true(late:resolve())
  end)

  it("passes a settled source with no time at all", function()
    local promise = luapool.promise()
    promise:resolve(1)
    assert.resolves_to(promise:timeout(0), 1)
  end)

  it("does not hold up the exit, nor report a failure that was fetched", function()
    local run = helpers.run_script([[
      local source = luapool.fixed(1):submit(error, "boom")
      print(source:timeout(1000):result() == false)
    ]])
    assert.same({ stdout = "true\n", stderr = "", status = 0 }, run)
  end)

  it("names a negative, NaN or missing time", function()
    local promise = luapool.promise()
    assert.matches("timeout.*%-1", helpers.raised(promise.timeout, promise, -1))
    assert.matches("timeout.*nan", helpers.raised(promise.timeout, promise, 0 / 0))
    assert.matches("timeout.*seconds", helpers.raised(promise.timeout, promise))
  end)
end)

describe("a chain of 100,000 stages", function()
  local LENGTH = 100000

  local function chain(head, pool)
    local tail = head
    for _ = 1, LENGTH do
      tail = tail:and_then(increment, pool)
    end
    return tail
  end

  it("settles", function()
    local head = luapool.promise()
    local tail = chain(head, testing.pool())
    head:resolve(0)
    assert.equal(LENGTH, tail:get(helpers.PATIENCE))
  end)

  it("fails", function()
    local head = luapool.promise()
    local tail = chain(head, testing.pool())
    head:fail("boom")
    assert.equal("boom", helpers.failure(tail).value)
  end)

  it("is freed when it is dropped unsettled", function()
    local pool = testing.pool()
    chain(luapool.promise(), pool)
    pool:shutdown()
    collectgarbage()
    assert.is_true(pool:await_termination(helpers.PATIENCE))
  end)

  it("is cancelled by shutdown_now", function()
    local head, pool = luapool.promise(), testing.pool()
    local tail = chain(head, pool)
    pool:shutdown_now()
    assert.equal("cancelled", helpers.failure(tail).kind)
    assert.equal("pending", head:status())
  end)

  it("is run by the only worker when that waits for it", function()
    assert.equal(
      LENGTH,
      testing
        .pool({ core = 1 })
        :submit(function()
          return chain(luapool.fork(math.abs, 0)):get()
        end)
        :get(helpers.PATIENCE)
    )
  end)
end)

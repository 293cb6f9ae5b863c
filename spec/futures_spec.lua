local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local PATIENCE = helpers.PATIENCE

describe("a future", function()
  it("gives all results, nils included, as often as asked", function()
    local future = testing.pool():submit(pools.echo, nil, 2, nil)
    assert.same({ nil, 2, nil, n = 3 }, table.pack(future:get()))
    assert.same({ nil, 2, nil, n = 3 }, table.pack(future:get(0)))
    assert.same({ true, nil, 2, nil, n = 4 }, table.pack(future:result()))
  end)

  it("gives no value for a task that returns none", function()
    assert.equal(0, select("#", testing.pool():invoke(pools.echo)))
  end)

  it("gives thousands of results", function()
    assert.equal(5000, select("#", testing.pool():invoke(string.byte, ("x"):rep(5000), 1, -1)))
  end)

  it("gives its result to several other states at once", function()
    local pool, promise = testing.pool({ core = 3 }), luapool.promise()
    local readers = {}
    for i = 1, 3 do
      readers[i] = pool:submit(pools.call, promise, "get")
    end
    promise:resolve({ answer = 42 })
    for _, reader in ipairs(readers) do
      assert.resolves_to(reader, { answer = 42 })
    end
  end)

  it("outlives its pool", function()
    local future = luapool.new():submit(pools.echo, "still here")
    collectgarbage()
    collectgarbage()
    assert.resolves_to(future, "still here")
  end)

  it("is pending, then running, then done", function()
    local pool, gate, running = pools.busy()
    local queued = pool:submit(pools.echo)
    assert.same({ "running", "pending" }, { running:status(), queued:status() })
    gate:resolve()
    assert.is_true(queued:wait())
    assert.same({ "done", "done" }, { running:status(), queued:status() })
  end)

  it("is untouched by a wait that times out", function()
    local _, gate, future = pools.busy()
    assert.is_false(future:wait(0))
    assert.equal("timeout", helpers.raised(future.get, future, 0.001).kind)
    assert.equal("timeout", select(2, future:result(0)).kind)
    gate:resolve("late")
    assert.equal("late", future:get(math.huge))
  end)

  it("waits at least as long as its timeout", function()
    local start = luapool.now()
    assert.is_false(luapool.promise():wait(0.02))
    assert.is_true(luapool.now() - start >= 0.02)
  end)

  it("takes a timeout too large for the clock as for ever", function()
    local pool = testing.pool()
    for _, timeout in ipairs({ 1e10, 1e300, math.maxinteger }) do
      assert.is_true(pool:submit(luapool.sleep, 0.005):wait(timeout))
    end
  end)

  for _, method in ipairs({ "cancel", "interrupt" }) do
    it("never runs after " .. method .. ", and frees its slot at once", function()
      local pool, gate = pools.busy({ queue = 1 })
      local runs = luapool.counter()
      local future = pool:submit(pools.call, runs, "add")
      assert.is_true(future[method](future))
      assert.is_not_nil(pool:try_submit(pools.echo))
      assert.equal("cancelled", future:status())
      assert.fails_with(future, "cancelled")
      gate:resolve()
      pool:wait_idle(PATIENCE)
      assert.equal(0, runs:get())
    end)
  end

  it("cannot be cancelled once it is running or done", function()
    local _, gate, future = pools.busy()
    assert.is_false(future:cancel())
    gate:resolve("finished")
    assert.resolves_to(future, "finished")
    assert.is_false(future:cancel())
    assert.is_false(future:interrupt())
  end)

  it("is cancelled or runs, never both, when cancel races with the start", function()
    local pool, runs, cancelled = testing.pool({ core = 2 }), luapool.counter(), 0
    for _ = 1, 2000 do
      cancelled = cancelled + (pool:submit(pools.call, runs, "add"):cancel() and 1 or 0)
    end
    pool:wait_idle(PATIENCE)
    assert.same({ 2000 - cancelled, cancelled }, { runs:get(), pool:stats().cancelled })
  end)
end)

describe("a promise", function()
  it("is settled by the first to try", function()
    local promise = luapool.promise()
    assert.equal("pending", promise:status())
    assert.is_true(promise:resolve(1, nil))
    assert.same({ false, false }, { promise:resolve(2), promise:fail("late") })
    assert.is_false(promise:cancel())
    assert.resolves_to(promise, 1, nil)
  end)

  it("fails with an error object that holds the value", function()
    local promise = luapool.promise()
    assert.is_true(promise:fail({ code = 7 }))
    local err = helpers.failure(promise)
    assert.same({ "failed", "error", { code = 7 } }, { promise:status(), err.kind, err.value })
  end)

  it("keeps an error object that it is failed with", function()
    local original, promise = helpers.failure(testing.pool():submit(error, "x")), luapool.promise()
    promise:fail(original)
    assert.equal(tostring(original), tostring(helpers.failure(promise)))
  end)

  it("can be cancelled", function()
    local promise = luapool.promise()
    assert.is_true(promise:cancel())
    assert.is_false(promise:resolve())
    assert.fails_with(promise, "cancelled")
  end)

  it("stays pending when its value cannot cross", function()
    local promise = luapool.promise()
    assert.equal("transfer", helpers.raised(promise.resolve, promise, coroutine.running()).kind)
    assert.is_true(promise:resolve())
  end)

  it("is cancelled when nobody can reach it any more", function()
    local follower = luapool.all({ luapool.promise() })
    collectgarbage()
    collectgarbage()
    assert.fails_with(follower, "cancelled")
  end)
end)

describe("an error object", function()
  local function here()
    local frame = debug.getinfo(2, "Sl")
    return frame.short_src .. ":" .. frame.currentline
  end

  local function explode()
    error("boom", 0)
  end

  local function fail_deep()
    explode()
  end

  it("says what failed, where it ran and where it was submitted", function()
    local view = testing.pool({ name = "orders" }):with({ name = "charge" })
    local future, origin = view:submit(fail_deep), here()
    local err = helpers.raised(future.get, future)
    local expected = { kind = "error", message = "boom", value = "boom", origin = origin }
    expected.pool, expected.thread, expected.task = "orders", "orders-thread-1", "charge"
    for field, value in pairs(expected) do
      assert.equal(value, err[field], field)
      assert.matches(value, tostring(err), 1, true)
    end
    assert.matches("explode", err.traceback)
    assert.matches(err.traceback, tostring(err), 1, true)
  end)

  it("has the caller's line as its origin when submit is called through pcall", function()
    local pool = testing.pool()
    local origin, _, err = here(), pcall(pool.invoke, pool, fail_deep)
    assert.equal(origin, err.origin)
  end)

  it("can be concatenated on either side", function()
    local err = helpers.failure(testing.pool():submit(fail_deep))
    assert.equal("<" .. tostring(err), "<" .. err)
    assert.equal(tostring(err) .. 1, err .. 1)
  end)

  it("holds whatever the task raised", function()
    local pool = testing.pool()
    assert.same({ code = 7 }, helpers.failure(pool:submit(error, { code = 7 })).value)
    assert.equal(42, helpers.failure(pool:submit(error, 42)).value)
    assert.equal("a\0b", helpers.failure(pool:submit(error, "a\0b")).value)
    assert.is_false(helpers.failure(pool:submit(error, false)).value)
    assert.is_nil(helpers.failure(pool:submit(error, nil)).value)
  end)

  it("shows the fields of a plain table that was raised", function()
    local err = helpers.failure(testing.pool():submit(error, { reason = "out of stock" }))
    assert.matches("out of stock", tostring(err))
  end)

  it("is told from other values by is_error", function()
    assert.is_true(luapool.is_error(helpers.failure(testing.pool():submit(fail_deep))))
    assert.is_false(luapool.is_error({ kind = "error", message = "boom" }))
    assert.is_false(luapool.is_error("boom"))
    assert.is_false(luapool.is_error(nil))
  end)

  it("passes unchanged through a task that does not catch it", function()
    local inner = testing.pool():submit(fail_deep)
    local err = helpers.failure(testing.pool():submit(pools.wait_at, inner))
    assert.equal(tostring(helpers.failure(inner)), tostring(err))
    assert.equal("boom", err.value)
  end)

  it("fails a task whose own wait timed out", function()
    local promise = luapool.promise()
    local future = testing.pool():submit(pools.call, promise, "get", 0)
    assert.fails_with(future, "timeout")
    assert.equal("failed", future:status())
  end)

  it("is shown by the interpreter when nothing catches it", function()
    local run = helpers.run_script([[luapool.new():invoke(function() error("boom") end)]])
    assert.equal(1, run.status)
    assert.matches("script.lua:1: boom.*pool%-1%-thread%-1", run.stderr)
    assert.not_matches("unobserved", run.stderr)
  end)

  it("reports a stack overflow, and the worker carries on", function()
    local pool = testing.pool({ core = 1 })
    local function recurse()
      return ("x"):gsub(".", recurse)
    end
    assert.fails_with(pool:submit(recurse), "error", "stack overflow")
    assert.matches("%-1$", pool:invoke(luapool.thread_name))
  end)
end)

describe("a worker that waits for a task of its own pool", function()
  it("runs it itself, so one worker is enough", function()
    local pool = testing.pool({ core = 1 })
    local function fibonacci(n)
      if n < 2 then
        return n
      end
      local left, right = pool:submit(fibonacci, n - 1), pool:submit(fibonacci, n - 2)
      return left:get() + right:get()
    end
    assert.resolves_to(pool:submit(fibonacci, 10), 55)
  end)

  it("does so in wait, result and all, and inside a coroutine", function()
    local pool = testing.pool({ core = 1 })
    local future = pool:submit(function()
      local all = luapool.all({ pool:submit(math.abs, -1), pool:submit(math.abs, -2) })
      local waited = pool:submit(math.abs, 0):wait()
      local succeeded = pool:submit(error):result(math.huge)
      return all:get()[2], waited, succeeded, coroutine.wrap(pool.invoke)(pool, math.abs, -3)
    end)
    assert.resolves_to(future, 2, true, false, 3)
  end)

  it("runs no unrelated task meanwhile", function()
    local pool = testing.pool({ core = 1 })
    assert.resolves_to(
      pool:submit(function()
        local unrelated = pool:with({ priority = 9 }):submit(math.abs, 1)
        pool:invoke(math.abs, 2)
        return unrelated:status()
      end),
      "pending"
    )
  end)

  it("runs nothing when the wait has a timeout", function()
    local pool = testing.pool({ core = 1 })
    assert.resolves_to(
      pool:submit(function()
        return pool:submit(math.abs, 1):wait(0.01)
      end),
      false
    )
  end)

  it("goes 63 levels deep", function()
    local pool = testing.pool({ core = 1 })
    local function descend(levels)
      return levels == 0 and 0 or 1 + pool:invoke(descend, levels - 1)
    end
    assert.resolves_to(pool:submit(descend, 63), 63)
  end)

  it("raises when the nesting has no end", function()
    local pool = testing.pool({ core = 1 })
    local function descend()
      pool:invoke(descend)
    end
    helpers.logged(function()
      assert.matches("deep", helpers.failure(pool:submit(descend)).message)
      pool:shutdown_now()
      pool:await_termination(PATIENCE)
      collectgarbage()
    end)
  end)

  it("does not deadlock by way of another pool", function()
    local pool, other = testing.pool({ core = 1 }), testing.pool({ core = 1 })
    assert.resolves_to(
      pool:submit(function()
        local inner = pool:submit(math.abs, -1)
        return luapool.all({ other:submit(pools.wait_at, inner), inner }):get()[1]
      end),
      1
    )
  end)
end)

local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local PATIENCE = helpers.PATIENCE

describe("abort", function()
  it("is the default, and gives the pool's figures and the ways out", function()
    local pool = pools.busy({ name = "orders", queue = 1 })
    pool:submit(pools.echo)
    local _, err = pcall(pool.submit, pool, pools.echo)
    assert.same({ "rejected", "orders" }, { err.kind, err.pool })
    assert.matches("orders.*1 of 1 threads.*1 of 1 queued.*try_submit.*on_reject", err.message)
    assert.matches("rejection_policies_spec.lua:%d+$", err.origin)
    assert.same({ 2, 1 }, { pool:stats().submitted, pool:stats().rejected })
  end)

  it("gives the refused submit as the origin, in a task and through a handler too", function()
    local full = pools.full("abort")
    local function refusal(pool)
      local line = debug.getinfo(1, "l").currentline + 1
      local _, err = pcall(pool.submit, pool, pools.echo)
      return tonumber(err.origin:match(":(%d+)$")) - line
    end
    local forwarding = pools.full(function(task)
      task:forward(full)
    end)
    assert.same({ 0, 0 }, { refusal(full), refusal(forwarding) })
    assert.resolves_to(testing.pool():submit(refusal, full), 0)
  end)

  it("raises from execute and invoke too, and reports nothing more", function()
    local pool = pools.full("abort")
    assert.equal(
      "",
      helpers.logged(function()
        assert.equal("rejected", helpers.raised(pool.execute, pool, pools.echo).kind)
        assert.equal("rejected", helpers.raised(pool.invoke, pool, pools.echo).kind)
        collectgarbage()
      end)
    )
  end)
end)

describe("block", function()
  local function blocked_submitter(pool)
    local rejected = pool:stats().rejected
    local future = testing.pool():submit(pools.call, pool, "invoke", pools.echo, "admitted")
    pools.await_stat(pool, "rejected", rejected + 1)
    return future
  end

  it("waits until there is room", function()
    local pool, gate = pools.full("block")
    local first, second = blocked_submitter(pool), blocked_submitter(pool)
    assert.is_false(first:wait(0.01))
    gate:resolve()
    assert.resolves_to(first, "admitted")
    assert.resolves_to(second, "admitted")
  end)

  it("takes the slot that a cancelled task frees", function()
    local pool, gate = pools.busy({ queue = 1, on_reject = "block" })
    local queued = pool:submit(pools.echo)
    local submitter = blocked_submitter(pool)
    queued:cancel()
    pools.await_stat(pool, "submitted", 3)
    gate:resolve()
    assert.resolves_to(submitter, "admitted")
  end)

  for _, method in ipairs({ "shutdown", "shutdown_now" }) do
    it("raises in a waiting submitter on " .. method, function()
      local pool = pools.full("block")
      local submitter = blocked_submitter(pool)
      pool[method](pool)
      assert.fails_with(submitter, "rejected", "shut down")
    end)
  end

  it("runs the task in place on the pool's own worker", function()
    local pool = testing.pool({ max = 1, queue = 0, on_reject = "block" })
    assert.resolves_to(
      pool:submit(function()
        local inner = pool:submit(luapool.thread_name)
        return inner:status(), inner:get() == luapool.thread_name()
      end),
      "done",
      true
    )
    assert.same({ 2, 2 }, { pool:stats().submitted, pool:stats().done })
  end)

  it("loses no task among several producers", function()
    local pool = testing.pool({ core = 2, queue = 2, on_reject = "block" })
    local producers, runs = testing.pool({ core = 3 }), luapool.counter()
    for _ = 1, 3 do
      producers:execute(function()
        for _ = 1, 300 do
          pool:execute(pools.call, runs, "add")
        end
      end)
    end
    assert.is_true(producers:wait_idle(PATIENCE) and pool:wait_idle(PATIENCE))
    assert.equal(900, runs:get())
  end)
end)

describe("caller_runs", function()
  it("runs the task in the submitting thread", function()
    local pool = pools.full("caller_runs")
    assert.equal("main", pool:submit(luapool.thread_name):get(0))
    assert.is_nil(pool:invoke(luapool.worker))
  end)

  it("runs it on a copy", function()
    local pool, list, total = pools.full("caller_runs"), {}, 0
    local result = pool:invoke(function(given)
      given[1], total = "changed", 1
      return given
    end, list)
    assert.same({ {}, 0, { "changed" } }, { list, total, result })
  end)

  it("keeps the task's assignments to globals from the caller", function()
    local run = helpers.run_script([[
      local pool = luapool.new({ max = 1, queue = 0, on_reject = "caller_runs", daemon = true })
      pool:execute(luapool.sleep, 60)
      pool:invoke(function() leaked = true end)
      print(leaked)
    ]])
    assert.equal("nil\n", run.stdout)
  end)

  it("puts a failure in the future instead of raising it", function()
    local err = helpers.failure(pools.full("caller_runs"):submit(error, "boom"))
    assert.same({ "error", "boom", "main" }, { err.kind, err.value, err.thread })
  end)

  it("gives the task its context, and takes it away afterwards", function()
    local view = pools.full("caller_runs"):with({ context = { id = 1 } })
    assert.same({ id = 1 }, view:invoke(luapool.context))
    assert.same({}, luapool.context() or {})
  end)

  it("does not let the task yield the caller's coroutine", function()
    local pool = pools.full("caller_runs")
    assert.fails_with(coroutine.wrap(pool.submit)(pool, coroutine.yield), "error", "yield")
  end)

  it("leaves the counters adding up", function()
    local pool, gate = pools.full("caller_runs")
    pool:invoke(pools.echo)
    gate:resolve()
    pool:wait_idle(PATIENCE)
    local stats = pool:stats()
    assert.same({ 1, stats.submitted }, { stats.rejected, stats.done })
  end)

  it("is refused together with init, also later", function()
    local options = { on_reject = "caller_runs", init = pools.echo }
    assert.matches("caller_runs.*init", helpers.raised(luapool.new, options))
    local pool = testing.pool({ init = pools.echo })
    local err = helpers.raised(pool.configure, pool, { on_reject = "caller_runs" })
    assert.matches("caller_runs.*init", err)
  end)
end)

describe("discard", function()
  it("returns a future that is already cancelled", function()
    local future = pools.full("discard"):submit(pools.echo)
    assert.equal("cancelled", future:status())
    assert.fails_with(future, "rejected")
  end)

  it("logs what execute loses, in few lines that count every task", function()
    local log = helpers.logged(function()
      local pool, gate = pools.full("discard", "lossy")
      for _ = 1, 50 do
        pool:execute(pools.echo)
      end
      gate:resolve()
      pool:close()
    end)
    assert.matches("WARN.*lossy.*discard", log)
    assert.is_true(pools.count(log, "\n") < 10)
    local counted = pools.count(log, "discarded task")
    for count in log:gmatch("(%d+) more") do
      counted = counted + tonumber(count)
    end
    assert.equal(50, counted, log)
  end)
end)

describe("discard_oldest", function()
  it("cancels the longest-waiting task, whatever its priority", function()
    local pool, gate = pools.busy({ queue = 3, on_reject = "discard_oldest" })
    local futures = {}
    for number, priority in ipairs({ 1, 0, 9, 0, 0 }) do
      futures[number] = pool:with({ priority = priority }):submit(pools.echo, number)
      assert.equal(number >= 4 and "cancelled" or "pending", futures[1]:status())
    end
    gate:resolve()
    assert.fails_with(futures[1], "rejected")
    assert.fails_with(futures[2], "rejected")
    for number = 3, 5 do
      assert.resolves_to(futures[number], number)
    end
    assert.equal(2, pool:stats().cancelled)
  end)

  it("discards the new task when nothing is queued", function()
    local pool, _, running = pools.full("discard_oldest")
    assert.fails_with(pool:submit(pools.echo), "rejected")
    assert.equal("running", running:status())
  end)

  it("logs the loss of a task from execute", function()
    assert.matches(
      "discard.*forgotten",
      helpers.logged(function()
        local pool = pools.busy({ queue = 1, on_reject = "discard_oldest" })
        pool:with({ name = "forgotten" }):execute(pools.echo)
        pool:submit(pools.echo)
      end)
    )
  end)
end)

describe("after shutdown", function()
  for _, policy in ipairs({ "abort", "block", "caller_runs", "discard", "discard_oldest" }) do
    it(policy .. " raises rejected, and leaves the queue alone", function()
      local pool = pools.busy({ queue = 1, on_reject = policy })
      local queued = pool:submit(pools.echo)
      pool:shutdown()
      local err = helpers.raised(pool.submit, pool, pools.echo)
      assert.same({ "rejected", "pending" }, { err.kind, queued:status() })
      assert.matches("shut down", err.message)
    end)
  end
end)

describe("a submitter that is blocked on a long queue", function()
  it("takes the one slot that comes free, though nothing else moves", function()
    local pool, queued = testing.pool({ max = 1, queue = 200, on_reject = "block" }), {}
    helpers.hold(pool, luapool.promise())
    for i = 1, 200 do
      queued[i] = pool:submit(os.time)
    end
    local submitter = testing.pool({ max = 1 }):submit(function()
      return pool:submit(os.time):status()
    end)
    helpers.eventually(function()
      return pool:stats().rejected == 1
    end)
    assert.is_true(queued[1]:cancel())
    assert.resolves_to(submitter, "pending")
    assert.equal(200, pool:stats().queued)
  end)
end)

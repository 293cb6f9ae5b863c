local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local PATIENCE = helpers.PATIENCE

local function always(method, ...)
  local arguments = table.pack(...)
  return function(task)
    task[method](task, table.unpack(arguments, 1, arguments.n))
  end
end

describe("a rejection handler", function()
  it("is the very function, and gets the task, the pool and the reason", function()
    local calls = {}
    local pool = pools.full(function(task, from, reason)
      table.insert(calls, { task.name, task.future, from, reason, luapool.thread_name() })
    end)
    local first = pool:with({ name = "first" }):submit(pools.echo)
    pool:shutdown()
    local second = pool:with({ name = "second" }):submit(pools.echo)
    assert.same({ "first", first, pool, "full", "main" }, calls[1])
    assert.same({ "second", second, pool, "shutdown", "main" }, calls[2])
  end)

  it("stays the very function for a view that outlives the pool's handle", function()
    local calls, gate = 0, luapool.promise()
    local function count()
      calls = calls + 1
    end
    local view = luapool.new({ max = 1, queue = 0, on_reject = count }):with({})
    helpers.hold(view, gate)
    collectgarbage()
    collectgarbage()
    view:submit(pools.echo)
    gate:resolve()
    assert.equal(1, calls)
  end)

  it("stays the very function when only a channel kept the pool for a while", function()
    local calls, keeper = 0, luapool.channel()
    local function make()
      local pool = luapool.new({
        on_reject = function()
          calls = calls + 1
        end,
      })
      pool:shutdown()
      keeper:send(pool)
    end
    make()
    collectgarbage()
    collectgarbage()
    keeper:receive():submit(pools.echo)
    assert.equal(1, calls)
  end)

  it("is a copy in another state", function()
    local calls, threads = 0, luapool.channel()
    local pool = pools.full(function()
      calls = calls + 1
      threads:send(luapool.thread_name())
    end)
    testing.pool({ thread_factory = "other-%d" }):invoke(pools.call, pool, "submit", pools.echo)
    assert.same({ 0, "other-1" }, { calls, threads:receive(0) })
  end)

  it("may write to an open file, and is then a transfer error in other states", function()
    local file <close> = io.tmpfile()
    local pool = pools.full(function(task)
      file:write(task.name)
    end)
    pool:with({ name = "spilled" }):submit(pools.echo)
    file:seek("set")
    assert.equal("spilled", file:read("a"))
    local elsewhere = testing.pool():submit(pools.call, pool, "submit", pools.echo)
    assert.fails_with(elsewhere, "transfer", "file")
  end)

  it("holds no lock, so it can grow the pool and try again", function()
    local pool = pools.full(function(task, from)
      from:configure({ max = from:stats().max + 1 })
      task:wait(0)
    end)
    assert.resolves_to(pool:submit(pools.echo, "grown"), "grown")
  end)

  it("raises out of submit, and the task's future does not hang", function()
    local raised, future = { code = 429 }, nil
    local pool = pools.full(function(task)
      future = task.future
      error(raised)
    end)
    assert.equal(raised, helpers.raised(pool.submit, pool, pools.echo))
    assert.fails_with(future, "rejected")
  end)

  it("discards a task that it leaves undecided, for good", function()
    local kept
    local future = pools
      .full(function(task)
        kept = task
      end)
      :submit(pools.echo)
    assert.equal("cancelled", future:status())
    assert.fails_with(future, "rejected")
    assert.matches("already", helpers.raised(kept.run, kept))
  end)
end)

describe("a rejected task", function()
  it("runs in the submitting thread on run", function()
    assert.equal("main", pools.full(always("run")):submit(luapool.thread_name):get(0))
  end)

  it("is cancelled on discard", function()
    assert.fails_with(pools.full(always("discard")):submit(pools.echo), "rejected")
  end)

  it("gives its function and arguments on unpack", function()
    local stored
    local pool = pools.full(function(task)
      stored = table.pack(task:unpack())
    end)
    local base = 40
    local future = pool:submit(function(a, _, list)
      return base + a + list[1]
    end, 1, nil, { 1 }, nil)
    assert.equal(5, stored.n)
    assert.equal(42, stored[1](table.unpack(stored, 2, stored.n)))
    assert.equal("cancelled", future:status())
  end)

  it("unpacks to something that can be submitted again when it was given by name", function()
    local other, again = testing.pool(), nil
    pools
      .full(function(task)
        again = other:submit(task:unpack())
      end)
      :submit("string.rep", "a", 3)
    assert.resolves_to(again, "aaa")
  end)

  it("unpacks to functions that keep their own upvalues", function()
    local stored = {}
    local pool = pools.full(function(task)
      table.insert(stored, (task:unpack()))
    end)
    for number = 1, 2 do
      pool:submit(function()
        return number
      end)
    end
    assert.same({ 1, 2 }, { stored[1](), stored[2]() })
  end)

  it("is still the handler's after a wait that times out", function()
    local waited
    local pool = pools.full(function(task)
      waited = task:wait(0.001)
      task:run()
    end)
    assert.equal("main", pool:invoke(luapool.thread_name))
    assert.is_false(waited)
  end)

  it("is queued by a wait that finds room", function()
    local pool, gate, waited
    pool, gate = pools.full(function(task)
      gate:resolve()
      waited = task:wait()
    end)
    assert.matches("thread%-1$", pool:invoke(luapool.thread_name))
    assert.is_true(waited)
  end)

  it("does not run once its future has been cancelled", function()
    local runs, other = luapool.counter(), testing.pool()
    for _, decide in ipairs({ always("run"), always("forward", other), always("wait") }) do
      local pool = pools.full(function(task)
        task.future:cancel()
        decide(task)
      end)
      assert.fails_with(pool:submit(pools.call, runs, "add"), "cancelled")
    end
    other:wait_idle(PATIENCE)
    assert.equal(0, runs:get())
  end)

  for _, method in ipairs({ "forward", "run", "discard", "wait", "unpack" }) do
    it("refuses " .. method .. " once it has been decided", function()
      local other = testing.pool()
      local pool = pools.full(function(task)
        task:discard()
        task[method](task, method == "forward" and other or nil)
      end)
      local err = helpers.raised(pool.submit, pool, pools.echo)
      assert.matches("rejection_handlers_spec.lua:%d+: " .. method .. ": .*already", err)
    end)
  end
end)

describe("forward", function()
  it("returns the submitter's future, which follows the task", function()
    local spare, returned = testing.pool({ name = "spare" }), nil
    local pool = pools.full(function(task)
      returned = task:forward(spare)
    end)
    local future = pool:submit(luapool.thread_name)
    assert.equal(future, returned)
    assert.resolves_to(future, "spare-thread-1")
    assert.equal(1, pool:stats().submitted)
    assert.same({ 1, 1 }, { spare:stats().submitted, spare:stats().done })
  end)

  it("keeps the task's name, context, priority and expiry", function()
    local spare, gate = pools.busy({ name = "spare" })
    local pool, order = pools.full(luapool.reject.forward(spare)), luapool.channel()
    spare:execute(pools.call, order, "send", "plain")
    local urgent = pool:with({ name = "urgent", priority = 1, context = { id = "first" } })
    local future = urgent:submit(function()
      order:send(luapool.context().id)
      error("boom")
    end)
    assert.fails_with(pool:with({ expires = 0.01 }):submit(pools.echo), "expired")
    gate:resolve()
    spare:wait_idle(PATIENCE)
    assert.same({ "first", "plain" }, pools.drain(order))
    local err = helpers.failure(future)
    assert.same({ "urgent", "spare" }, { err.task, err.pool })
  end)

  it("lets cancel free the slot in the target", function()
    local spare = pools.busy()
    assert.is_true(pools.full(luapool.reject.forward(spare)):submit(pools.echo):cancel())
    assert.same({ 0, 1 }, { spare:stats().queued, spare:stats().cancelled })
  end)

  it("applies the target's policy", function()
    local function through(policy)
      return (pools.full(luapool.reject.forward((pools.full(policy, "target")))))
    end
    local aborting = through("abort")
    assert.equal("target", helpers.raised(aborting.submit, aborting, pools.echo).pool)
    assert.equal("main", through("caller_runs"):invoke(luapool.thread_name))
    assert.equal(1, through(luapool.reject.forward(testing.pool())):invoke(pools.echo, 1))
  end)

  it("raises rejected when pools forward in a ring", function()
    local first = pools.full("abort")
    local second = pools.full(luapool.reject.forward(first))
    for _, target in ipairs({ first, second }) do
      first:configure({ on_reject = luapool.reject.forward(target) })
      local err = helpers.raised(first.submit, first, pools.echo)
      assert.equal("rejected", err.kind)
      assert.matches("ring", err.message)
    end
  end)

  it("reports the failure of a task from execute to the pool that ran it", function()
    local reported = luapool.promise()
    local spare = testing.pool({
      on_error = function(err)
        reported:resolve(err.value)
      end,
    })
    pools.full(luapool.reject.forward(spare)):execute(error, "boom")
    assert.resolves_to(reported, "boom")
  end)

  it("works from a worker of another pool", function()
    local pool = pools.full(luapool.reject.forward(testing.pool({ name = "spare" })))
    local future = testing.pool():submit(pools.call, pool, "invoke", luapool.thread_name)
    assert.resolves_to(future, "spare-thread-1")
  end)
end)

describe("reject.log", function()
  it("logs a flood in few lines, and aborts by default", function()
    local log = helpers.logged(function()
      local pool, gate = pools.full(luapool.reject.log(), "flooded")
      for _ = 1, 50 do
        assert.equal("rejected", helpers.raised(pool.submit, pool, pools.echo).kind)
      end
      gate:resolve()
      pool:close()
    end)
    assert.matches("WARN.*flooded", log)
    assert.is_true(pools.count(log, "\n") < 10)
  end)

  it("then applies a named policy or another handler", function()
    local log = helpers.logged(function()
      local running = pools.full(luapool.reject.log("caller_runs"))
      assert.equal("main", running:invoke(luapool.thread_name))
      local forwarding = pools.full(luapool.reject.log(luapool.reject.forward(testing.pool())))
      assert.equal(1, forwarding:invoke(pools.echo, 1))
    end)
    assert.equal(2, pools.count(log, "WARN"))
  end)

  it("works in other states", function()
    assert.matches(
      "WARN %[other%-1%]",
      helpers.logged(function()
        local pool = pools.full(luapool.reject.log("caller_runs"))
        local other = testing.pool({ thread_factory = "other-%d" })
        assert.equal("other-1", other:invoke(pools.call, pool, "invoke", luapool.thread_name))
      end)
    )
  end)
end)

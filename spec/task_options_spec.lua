local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local PATIENCE = helpers.PATIENCE

describe("priority", function()
  it("starts higher first, and equals in the order they came", function()
    local pool, gate = pools.busy()
    local order = luapool.channel()
    local priorities = { 0, -1, 5, 0, 5, math.mininteger, -1, math.maxinteger, 1 << 40 }
    for number, priority in ipairs(priorities) do
      local submitter = priority == 0 and pool or pool:with({ priority = priority })
      submitter:execute(pools.call, order, "send", number)
    end
    gate:resolve()
    pool:wait_idle(PATIENCE)
    assert.same({ 8, 9, 3, 5, 1, 4, 2, 7, 6 }, pools.drain(order))
  end)

  it("keeps that order for random priorities, with some tasks cancelled", function()
    local pool, gate = pools.busy()
    local order, priorities, futures, expected = luapool.channel(), {}, {}, {}
    helpers.seed("priority")
    for number = 1, 300 do
      priorities[number] = math.random(-4, 4)
      futures[number] = pool:with({ priority = priorities[number] }):submit(function()
        order:send(number)
      end)
      if math.random(3) == 1 then
        futures[math.random(number)]:cancel()
      end
    end
    for number, future in ipairs(futures) do
      expected[#expected + 1] = future:status() == "pending" and number or nil
    end
    table.sort(expected, function(a, b)
      return priorities[a] > priorities[b] or (priorities[a] == priorities[b] and a < b)
    end)
    gate:resolve()
    pool:wait_idle(PATIENCE)
    assert.same(expected, pools.drain(order))
  end)

  it("keeps that order whichever priority finds the queue empty", function()
    local pool, order = testing.pool({ max = 1 }), luapool.channel()
    for _, first in ipairs({ 1, -1, 0, 1 }) do
      local gate = luapool.promise()
      helpers.hold(pool, gate)
      for number, step in ipairs({ 0, 0, -1, 1, 0, 1, -1, 0 }) do
        pool:with({ priority = first + step }):execute(pools.call, order, "send", number)
      end
      gate:resolve()
      pool:wait_idle(PATIENCE)
      assert.same({ 4, 6, 1, 2, 5, 8, 3, 7 }, pools.drain(order))
    end
  end)

  it("lets a later plain task pass queued tasks of lower priority", function()
    local pool, gate = pools.busy()
    local order = luapool.channel()
    pool:with({ priority = -1 }):execute(pools.call, order, "send", "low")
    pool:execute(pools.wait_at, gate)
    pool:execute(pools.call, order, "send", "plain")
    gate:resolve()
    pool:wait_idle(PATIENCE)
    assert.same({ "plain", "low" }, pools.drain(order))
  end)
end)

describe("expires", function()
  it("fails a queued task while the worker is still busy, and frees its slot", function()
    local pool, gate = pools.busy({ queue = 1 })
    local runs = luapool.counter()
    local future = pool:with({ expires = 0.01 }):submit(pools.call, runs, "add")
    assert.fails_with(future, "expired")
    assert.equal("failed", future:status())
    assert.is_not_nil(pool:try_submit(pools.echo))
    gate:resolve()
    pool:wait_idle(PATIENCE)
    assert.same({ 0, 1 }, { runs:get(), pool:stats().failed })
  end)

  it("leaves a task alone once it has started", function()
    local pool = testing.pool({ core = 1 })
    pool:invoke(pools.echo)
    assert.resolves_to(pool:with({ expires = 0.25 }):submit(luapool.sleep, 0.3))
  end)

  it("takes math.huge as never", function()
    local pool, gate = pools.busy()
    local future = pool:with({ expires = math.huge }):submit(pools.echo, 1)
    assert.is_false(future:wait(0.01))
    gate:resolve()
    assert.resolves_to(future, 1)
  end)

  it("releases a submitter that is blocked with the task", function()
    local pool = pools.full("block")
    local view = pool:with({ expires = 0.01 })
    local submitter = testing.pool():submit(pools.call, view, "submit", pools.echo)
    assert.fails_with(submitter:get(testing.timeout), "expired")
  end)

  it("counts the time that a worker spends in init", function()
    local gate = luapool.promise()
    local pool = testing.pool({
      init = function()
        gate:wait()
      end,
    })
    assert.fails_with(pool:with({ expires = 0.01 }):submit(pools.echo), "expired")
  end)
end)

describe("a view", function()
  it("names its tasks in errors, through every way of submitting", function()
    local view = testing.pool():with({ name = "resize" })
    assert.equal("resize", helpers.failure(view:submit(error)).task)
    assert.equal("resize", helpers.failure(view:try_submit(error)).task)
    assert.equal("resize", helpers.raised(view.invoke, view, error).task)
  end)

  it("adds to the view it was made from, and leaves that one as it was", function()
    local outer = testing.pool():with({ name = "outer", context = { a = 1, b = 1 } })
    local inner = outer:with({ context = { b = 2 } })
    assert.same({ a = 1, b = 2 }, inner:invoke(luapool.context))
    assert.equal("outer", helpers.failure(inner:submit(error)).task)
    assert.same({ a = 1, b = 1 }, outer:invoke(luapool.context))
  end)

  it("keeps its pool running", function()
    local view = luapool.new({ core = 1 }):with({ name = "kept" })
    collectgarbage()
    collectgarbage()
    local pool = view:invoke(function()
      return luapool.worker().pool
    end)
    assert.equal("running", pool:state())
    pool:close()
  end)
end)

describe("context", function()
  it("is copied when the view is made", function()
    local context = { request = "r-1", attempt = 2, urgent = false }
    local view = testing.pool():with({ context = context })
    context.request = "r-2"
    assert.same({ request = "r-1", attempt = 2, urgent = false }, view:invoke(luapool.context))
  end)

  it("does not reach the worker's next task, nor do changes to it", function()
    local pool = testing.pool({ core = 1 })
    local view = pool:with({ context = { user = "ann" } })
    view:invoke(function()
      luapool.context().user = "bob"
    end)
    assert.same({ user = "ann" }, view:invoke(luapool.context))
    assert.same({}, pool:invoke(luapool.context) or {})
  end)

  it("is inherited by subtasks on any pool, which may add to it", function()
    local pool, other = testing.pool({ core = 1 }), testing.pool()
    local future = pool:with({ context = { id = 7 } }):submit(function()
      local added = pool:with({ context = { step = 2 } }):invoke(luapool.context)
      local named = other:with({ name = "named" }):invoke(luapool.context)
      return other:invoke(luapool.context), named, added, luapool.context()
    end)
    assert.resolves_to(future, { id = 7 }, { id = 7 }, { id = 7, step = 2 }, { id = 7 })
  end)

  it("is inherited through a view that was made outside the task", function()
    local pool = testing.pool({ core = 1 })
    local database = pool:with({ context = { layer = "db" } })
    local future = pool:with({ context = { id = 7 } }):submit(function()
      return database:invoke(luapool.context)
    end)
    assert.resolves_to(future, { id = 7, layer = "db" })
  end)

  it("does not stick to a view that an earlier task made", function()
    local pool = testing.pool({ core = 1 })
    local function query()
      local state = luapool.worker().state
      state.view = state.view or luapool.worker().pool:with({ context = { layer = "db" } })
      return state.view:invoke(luapool.context).id
    end
    assert.equal(1, pool:with({ context = { id = 1 } }):invoke(query))
    assert.equal(2, pool:with({ context = { id = 2 } }):invoke(query))
  end)

  it("is logged sorted by key, with quotes where a reader would need them", function()
    local context = { z = 1.5, a = false, empty = "", ["k y"] = 'a"\\=}\0\n', plain = "é/1" }
    local line = helpers.logged(function()
      testing.pool():with({ context = context }):invoke(luapool.log.info, "done")
    end)
    assert.equal(
      [[{a=false empty="" "k y"="a\"\\=}\0\n" plain=é/1 z=1.5} done]],
      line:match("{[^\n]*")
    )
  end)

  it("shows in the task's log lines", function()
    local view = testing.pool():with({ context = { request = "r-1" } })
    assert.matches(
      "INFO .*request=r%-1.*charged\n$",
      helpers.logged(function()
        view:invoke(luapool.log.info, "charged")
      end)
    )
  end)
end)

describe("broadcast", function()
  it("runs once on each live worker", function()
    local pool = testing.pool({ core = 3, thread_factory = "w%d" })
    pool:prestart()
    local names = pool:broadcast(luapool.thread_name):get(PATIENCE)
    table.sort(names)
    assert.equal("w1 w2 w3", table.concat(names, " "))
  end)

  it("gives each of many workers its own copy of the arguments, and counts each run", function()
    local pool, runs = testing.pool({ core = 12 }), luapool.counter()
    pool:prestart()
    local function change(list, counter)
      counter:add()
      list[#list + 1] = "mine"
      return #list + #list[1]
    end
    local sizes = pool:broadcast(change, { ("x"):rep(1000) }, runs):get(PATIENCE)
    assert.equal(("1002 "):rep(12), table.concat(sizes, " ") .. " ")
    assert.is_true(pool:wait_idle(PATIENCE))
    assert.same({ 12, 12, 12 }, { runs:get(), pool:stats().submitted, pool:stats().done })
  end)

  it("gives a view's context to every worker and to its stages", function()
    local pool = testing.pool({ core = 2 })
    pool:prestart()
    local context = { user = "ann" }
    local future = pool:with({ context = context }):broadcast(luapool.context)
    assert.resolves_to(future, { context, context, n = 2 })
    assert.resolves_to(future:and_then(luapool.context), context)
  end)

  it("expires while a worker is busy", function()
    local pool = pools.busy()
    assert.fails_with(pool:with({ expires = 0.001 }):broadcast(pools.echo), "expired")
  end)

  it("cannot be cancelled once a worker has started it, but can be interrupted", function()
    local pool, started = testing.pool({ core = 2 }), luapool.channel()
    pool:prestart()
    local future = pool:broadcast(function()
      started:send(true)
      luapool.sleep(math.huge)
    end)
    assert.is_true(started:receive(PATIENCE))
    assert.is_false(future:cancel())
    assert.is_true(future:interrupt())
    assert.fails_with(future, "cancelled")
    assert.is_true(pool:wait_idle(PATIENCE))
    assert.same({ 2, 2 }, { pool:stats().submitted, pool:stats().cancelled })
  end)

  it("names a missing task, and mails nothing", function()
    local pool = testing.pool({ core = 1 })
    pool:prestart()
    assert.matches("broadcast: the task must be.*got nil", helpers.raised(pool.broadcast, pool))
    assert.equal(0, pool:stats().submitted)
  end)

  it("gives an empty list when there is no worker", function()
    local pool = testing.pool()
    assert.equal(0, #pool:broadcast(pools.echo, 1):get(PATIENCE))
    assert.equal(0, pool:stats().threads)
  end)

  it("runs after the current task and before a full queue", function()
    local pool, gate = pools.busy({ queue = 1 })
    local order = luapool.channel()
    pool:execute(pools.call, order, "send", "queued")
    assert.is_false(pool:broadcast(pools.call, order, "send", "broadcast"):wait(0.01))
    gate:resolve()
    pool:wait_idle(PATIENCE)
    assert.same({ "broadcast", "queued" }, pools.drain(order))
  end)

  it("fails with a worker's error", function()
    local pool = testing.pool({ core = 1 })
    pool:prestart()
    assert.fails_with(pool:broadcast(error, "cannot reload"), "error", "cannot reload")
  end)

  it("can be awaited by the pool's own tasks, several at once", function()
    local pool, gate = testing.pool({ core = 2 }), luapool.promise()
    local function survey()
      gate:get()
      return #pool:broadcast(pools.echo, true):get()
    end
    local first, second = pool:submit(survey), pool:submit(survey)
    gate:resolve()
    assert.resolves_to(first, 2)
    assert.resolves_to(second, 2)
  end)

  it("is cancelled by shutdown_now, and refused afterwards", function()
    local pool = pools.busy()
    local future = pool:broadcast(pools.echo)
    pool:shutdown_now()
    assert.fails_with(future, "cancelled")
    assert.equal("rejected", helpers.raised(pool.broadcast, pool, pools.echo).kind)
  end)

  it("does not run once it has been cancelled", function()
    local pool, gate = pools.busy()
    local runs = luapool.counter()
    assert.is_true(pool:broadcast(pools.call, runs, "add"):cancel())
    gate:resolve()
    pool:wait_idle(PATIENCE)
    assert.equal(0, runs:get())
  end)
end)

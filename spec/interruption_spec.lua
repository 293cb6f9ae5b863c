local endless = require("spec.support.endless")
local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local stopping = require("spec.support.stopping")

local spin, keep_trying = endless.spin, endless.keep_trying

-- Each gets a future that never settles, and a pool that is full for as long.
local WAITS = {
  {
    "sleep",
    function()
      luapool.sleep(math.huge)
    end,
  },
  {
    "get",
    function(never)
      never:get()
    end,
  },
  {
    "get with a timeout",
    function(never)
      never:get(1000)
    end,
  },
  {
    "result",
    function(never)
      never:result()
    end,
  },
  {
    "wait",
    function(never)
      never:wait()
    end,
  },
  {
    "all",
    function(never)
      luapool.all({ never }):get()
    end,
  },
  {
    "as_completed",
    function(never)
      luapool.as_completed({ never })()
    end,
  },
  {
    "dispatch",
    function(never)
      never:on_done(function() end)
      luapool.dispatch(math.huge)
    end,
  },
  {
    "receive",
    function()
      luapool.channel():receive()
    end,
  },
  {
    "send",
    function()
      luapool.channel(0):send(1)
    end,
  },
  {
    "select",
    function()
      luapool.select({ luapool.channel(), luapool.channel() })
    end,
  },
  {
    "a blocked submit",
    function(_, full)
      full:submit(os.time)
    end,
  },
  {
    "map",
    function(_, full)
      full:map(math.abs, { 1, 2 })
    end,
  },
  {
    "imap",
    function(_, full)
      for _ in full:imap(math.abs, { 1, 2 }) do
      end
    end,
  },
  {
    "wait_idle",
    function(_, full)
      full:wait_idle()
    end,
  },
  {
    "await_termination",
    function(_, full)
      full:await_termination()
    end,
  },
  {
    "close",
    function(_, full)
      full:close()
    end,
  },
  {
    "a broadcast",
    function(_, full)
      full:broadcast(os.time):get()
    end,
  },
}

local function assert_stops(pool, future)
  luapool.sleep(0.002) -- past `ready`, and into what is to be stopped
  assert.is_true(future:interrupt())
  assert.equal("cancelled", future:status())
  stopping.await_idle(pool)
  assert.resolves_to(
    pool:submit(function()
      luapool.sleep(0.001)
      return select(2, pcall(error, "caught", 0)), luapool.worker().index
    end),
    "caught",
    1
  )
end

describe("interrupt", function()
  for _, case in ipairs(endless.LOOPS) do
    it("stops a task in " .. case[1], function()
      local pool = stopping.pool()
      helpers.logged(function()
        assert_stops(pool, stopping.start(pool, case[2]))
      end)
    end)
  end

  for name, task in pairs({
    ["under a line hook"] = function(ready)
      debug.sethook(function() end, "l")
      spin(ready)
    end,
    ["that keeps setting a hook"] = function(ready)
      ready()
      keep_trying(debug.sethook)
    end,
  }) do
    it("stops a task " .. name .. ", wherever the signal finds it", function()
      local pool = stopping.pool()
      for _ = 1, 1000 do
        assert.is_true(stopping.start(pool, task):interrupt())
        stopping.await_idle(pool)
      end
    end)
  end

  for _, case in ipairs(WAITS) do
    it("stops a task that waits in " .. case[1] .. ", through pcall", function()
      local pool, never, wait = stopping.pool(), luapool.promise(), case[2]
      local full = stopping.pool({ queue = 0, on_reject = "block" })
      helpers.hold(full, never)
      assert_stops(
        pool,
        stopping.start(pool, function(ready)
          ready()
          keep_trying(pcall, wait, never, full)
        end)
      )
      assert.equal("pending", never:status())
    end)
  end

  it("stops a task whose wait was in a coroutine that a C module resumed", function()
    local pool = stopping.pool()
    assert_stops(
      pool,
      stopping.start(pool, function(ready)
        local loop = require("cqueues").new()
        loop:wrap(function()
          ready()
          luapool.sleep(math.huge)
        end)
        loop:loop() -- returns the error
        keep_trying(luapool.sleep, 1)
      end)
    )
  end)

  it("lets no statement run after a wait that it ended", function()
    local pool, reached = stopping.pool(), luapool.counter()
    assert_stops(
      pool,
      stopping.start(pool, function(ready)
        xpcall(function()
          ready()
          luapool.promise():result(1000)
          reached:add()
        end, function()
          reached:add()
        end)
        reached:add()
      end)
    )
    assert.equal(0, reached:get())
  end)

  it("leaves the message handler of a task that waits for the stopped one", function()
    local pool <close> = luapool.single()
    local succeeded, message = pool:invoke(function()
      return xpcall(function()
        local _, stop = pool:with({ time_limit = 0.01 }):submit(luapool.sleep, math.huge):result()
        error(stop.kind, 0)
      end, string.upper)
    end)
    assert.same({ false, "TIME_LIMIT" }, { succeeded, message })
  end)

  it("returns false for a future that has settled, and leaves its result", function()
    local future = stopping.pool():submit(math.abs, -1)
    future:get()
    assert.is_false(future:interrupt())
    assert.resolves_to(future, 1)
  end)

  it("stops a task that interrupts its own future", function()
    local pool, own = stopping.pool(), luapool.channel()
    local future = pool:submit(function()
      pcall(own:receive().interrupt, own:receive())
      while true do
      end
    end)
    own:send(future)
    own:send(future)
    assert.fails_with(future, "cancelled")
    stopping.await_idle(pool)
  end)

  it("stops the running task of a series, and ends the series", function()
    local pool, started = stopping.pool(), luapool.promise()
    local series = pool:at_fixed_rate(0, 0.001, spin, function()
      started:resolve()
    end)
    started:get(helpers.PATIENCE)
    assert_stops(pool, series)
    assert.equal(0, pool:stats().scheduled)
  end)

  it("stops a running stage", function()
    local pool, started = stopping.pool(), luapool.promise()
    local stage = pool:submit(os.time):and_then(function()
      spin(function()
        started:resolve()
      end)
    end)
    started:get(helpers.PATIENCE)
    assert_stops(pool, stage)
  end)

  it("never reaches the next task, however late it comes", function()
    local pool = stopping.pool()
    local function count(limit)
      local total = 0
      for i = 1, limit do
        total = total + i
      end
      return total
    end
    for round = 1, 2000 do
      local victim, bystander = pool:submit(count, round), pool:submit(count, 500)
      count(round * 7 % 3000)
      victim:interrupt()
      assert.equal(125250, bystander:get(helpers.PATIENCE))
    end
    stopping.await_idle(pool)
    local stats = pool:stats()
    assert.equal(stats.submitted, stats.done + stats.cancelled)
  end)
end)

describe("shutdown_now", function()
  it("stops every running task, and the pool terminates", function()
    local pool = stopping.pool({ core = 3 })
    local futures = {
      stopping.start(pool, function(ready)
        keep_trying(pcall, spin, ready)
      end),
      helpers.hold(pool, luapool.promise():timeout(1000)),
      (stopping.start(pool, function(ready)
        coroutine.wrap(spin)(ready)
      end)),
    }
    pool:shutdown_now()
    for _, future in ipairs(futures) do
      assert.equal("cancelled", future:status())
    end
    assert.is_true(pool:await_termination(helpers.PATIENCE))
  end)

  it("stops the task that calls it", function()
    local pool = stopping.pool()
    assert.fails_with(
      pool:submit(function()
        pool:shutdown_now()
        while true do
        end
      end),
      "cancelled"
    )
    assert.is_true(pool:await_termination(helpers.PATIENCE))
  end)

  it("does not interrupt on_exit", function()
    local entered, gate, finished = luapool.promise(), luapool.promise(), luapool.promise()
    local pool = stopping.pool({
      on_exit = function()
        entered:resolve()
        finished:resolve(gate:get())
      end,
    })
    pool:prestart()
    pool:shutdown()
    entered:get(helpers.PATIENCE)
    pool:shutdown_now()
    gate:resolve("finished")
    assert.resolves_to(finished, "finished")
  end)
end)

describe("time_limit", function()
  it("fails a task that runs too long, and names the task and the limit", function()
    local pool = stopping.pool()
    local view = pool:with({ time_limit = 0.02, name = "slow" })
    local future = view:submit(keep_trying, pcall, spin, os.time)
    assert.fails_with(future, "time_limit", "0%.02")
    assert.equal("failed", future:status())
    assert.matches("slow", tostring(helpers.failure(future)))
    stopping.await_idle(pool)
    assert.equal(1, pool:stats().failed)
  end)

  it("counts from the start of the task", function()
    local pool, gate = stopping.pool(), luapool.promise()
    helpers.hold(pool, gate)
    local future = pool:with({ time_limit = 0.001 }):submit(luapool.sleep, math.huge)
    assert.is_false(future:wait(0.02))
    gate:resolve()
    assert.fails_with(future, "time_limit")
  end)

  it("never reaches the task after one that ended about on time", function()
    local pool = stopping.pool()
    local limited = pool:with({ time_limit = 0.0003 })
    for round = 1, 200 do
      local victim = limited:submit(luapool.sleep, round * 2e-6)
      assert.resolves_to(pool:submit(luapool.sleep, 0.0003))
      victim:result()
    end
  end)

  it("stops a task that the caller runs", function()
    local pool, gate = stopping.pool({ queue = 0, on_reject = "caller_runs" }), luapool.promise()
    helpers.hold(pool, gate)
    assert.fails_with(pool:with({ time_limit = 0.01 }):submit(luapool.sleep, 3), "time_limit")
    gate:resolve()
  end)
end)

local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local new_site = require("spec.support.redis")
local remote = require("spec.support.remote")
local testing = require("luapool.busted")

describe("a Redis pool", function()
  local site

  before_each(function()
    site = new_site()
    site:start_server()
  end)

  after_each(function()
    site:close()
  end)

  local function nested(depth)
    return depth > 0 and { nested(depth - 1) } or true
  end

  it("runs a function of a listed module, given by name or by value", function()
    site:worker()
    local pool = site:pool()
    assert.resolves_to(pool:submit("spec.support.remote.double", 4), 8)
    assert.resolves_to(pool:submit(remote.echo, nil, 1, nil), nil, 1, nil)
    assert.resolves_to(pool:submit(remote.echo))
    assert.equal(6, pool:invoke(remote.double, 3))
  end)

  it("keeps integers, floats, binary strings and keys exact", function()
    site:worker()
    local pool = site:pool()
    local numbers =
      { 0, -1, 255, 1 << 32, math.maxinteger, math.mininteger, 1.0, -0.0, 0.1, 1 / 0, 0 / 0 }
    for i, number in ipairs(pool:invoke(remote.echo, numbers)) do
      assert.equal(("%q"):format(numbers[i]), ("%q"):format(number))
    end
    local value =
      { "\0\255\r\n", "é", "", {}, { n = 3 }, { 1, nil, 3 }, [1.5] = false, [true] = 0, [0] = 0 }
    assert.resolves_to(pool:submit(remote.echo, value, nested(30)), value, nested(30))
  end)

  it("carries a message of nearly 16 MiB there and back", function()
    site:worker()
    local text = ("x"):rep((16 << 20) - 1000)
    assert.is_true(site:pool():submit(remote.echo, text):get(helpers.PATIENCE) == text)
  end)

  it("refuses what is not plain data, names it, and queues nothing", function()
    local pool, cycle = site:pool(), {}
    cycle.self = cycle
    for pattern, value in pairs({
      ["argument #2%.callback.*function"] = { callback = print },
      ["argument #2.*metatable"] = setmetatable({}, {}),
      ["argument #2.*userdata"] = luapool.counter(),
      ["argument #2%.self.*contains itself"] = cycle,
      ["more than 30 deep"] = nested(31),
      ["larger than 16 MiB"] = ("x"):rep(16 << 20),
    }) do
      local err = helpers.raised(pool.submit, pool, remote.echo, 1, value)
      assert.equal("transfer", err.kind)
      assert.matches(pattern, err.message)
    end
    assert.same({ 0, 0 }, { pool:stats().submitted, pool:stats().queued })
  end)

  it("refuses a closure, and a function outside the listed modules", function()
    local pool = site:pool()
    local inner = "spec.support.remote.inner.exit"
    for _, task in ipairs({ function() end, os.time, "os.time", inner }) do
      local err = helpers.raised(pool.submit, pool, task)
      assert.equal("transfer", err.kind)
      assert.matches("listed module.*spec.support.remote", err.message)
    end
  end)

  it("fails the one future whose result cannot travel", function()
    site:worker()
    local pool = site:pool()
    assert.fails_with(pool:submit(remote.unsendable), "transfer", "result #1%.callback")
    assert.fails_with(pool:submit(remote.repeated, "x", 16 << 20), "transfer", "16 MiB")
    assert.resolves_to(pool:submit(remote.double, 1), 2)
  end)

  it("gives an error the remote traceback, the host and the origin", function()
    site:worker()
    local err = helpers.failure(site:pool({ name = "far" }):submit(remote.raise, "boom"))
    local host = helpers.shell("uname -n").stdout:match("[^\n]*")
    assert.is_true(luapool.is_error(err))
    assert.same({ "error", host, "far" }, { err.kind, err.host, err.pool })
    assert.matches("remote.lua:%d+: boom", err.message)
    assert.matches("stack traceback.*remote.lua", err.traceback)
    assert.matches(host, tostring(err), 1, true)
    assert.matches("redis_pool_spec.lua:%d+", err.origin)
  end)

  it("keeps a raised value, and the host through a stage", function()
    site:worker()
    local pool = site:pool()
    local future = pool:submit(remote.raise, { code = 7 })
    assert.same({ code = 7 }, helpers.failure(future).value)
    assert.is_false(helpers.failure(pool:submit(remote.raise, false)).value)
    assert.is_nil(helpers.failure(pool:submit(remote.raise)).value)
    assert.is_string(helpers.failure(future:and_then(tostring)).host)
  end)

  it("has futures that combine, chain and cross to other threads", function()
    site:worker()
    local pool = site:pool()
    local futures = { pool:submit(remote.double, 1), pool:submit(remote.double, 2) }
    assert.equal(4, luapool.all(futures):get(helpers.PATIENCE)[2])
    assert.resolves_to(futures[1]:and_then(remote.double), 4)
    assert.resolves_to(
      testing.pool():submit(function()
        return futures[2]:get() + pool:invoke(remote.double, 5)
      end),
      14
    )
  end)

  it("gives a task its context", function()
    site:worker()
    local pool = site:pool()
    assert.resolves_to(pool:with({ context = { user = 7 } }):submit(remote.context), { user = 7 })
  end)

  it("adds nothing to an empty context", function()
    site:worker()
    assert.same({}, site:pool():with({ context = {} }):invoke(remote.context) or {})
  end)

  it("refuses priority and discard_oldest by name", function()
    local pool = site:pool()
    assert.matches("priority", helpers.raised(pool.with, pool, { priority = 1 }))
    assert.matches("on_reject", helpers.raised(site.pool, site, { on_reject = "discard_oldest" }))
    assert.matches("queue", helpers.raised(site.pool, site, { queue = 0 }))
    assert.matches("core", helpers.raised(site.pool, site, { core = 2 }))
  end)

  it("cancels a task that no worker has, and frees its place", function()
    local pool, gate = site:pool({ queue = 1 }), site:gate()
    local future = pool:submit(remote.pass, gate.path)
    site:await_length(1)
    assert.is_true(future:cancel())
    assert.equal("cancelled", future:status())
    local next_future = pool:submit(remote.double, 1)
    site:worker()
    assert.resolves_to(next_future, 2)
    assert.equal(0, gate:arrivals())
  end)

  it("does not cancel a running task, but interrupts it", function()
    site:worker()
    local pool, gate = site:pool(), site:gate()
    local future = pool:submit(remote.pass, gate.path)
    gate:await(1)
    assert.is_false(future:cancel())
    assert.equal("pending", future:status())
    assert.is_true(future:interrupt())
    assert.equal("cancelled", future:status())
    assert.resolves_to(pool:submit(remote.double, 1), 2)
    assert.equal(1, gate:arrivals())
  end)

  it("expires a task with no worker in sight", function()
    assert.fails_with(site:pool():with({ expires = 0.05 }):submit(remote.echo), "expired")
    assert.equal(0, site:length())
  end)

  it("does not expire a task that has started", function()
    site:worker()
    local gate = site:gate()
    local future = site:pool():with({ expires = 1 }):submit(remote.pass, gate.path, 1)
    gate:await(1)
    assert.is_false(future:wait(1.1))
    gate:open()
    assert.resolves_to(future, 1)
  end)

  it("stops a task at its time limit", function()
    site:worker()
    local pool = site:pool()
    assert.fails_with(pool:with({ time_limit = 0.02 }):submit(remote.spin), "time_limit")
    assert.resolves_to(pool:with({ time_limit = math.huge }):submit(remote.double, 1), 2)
  end)

  it("maps a list longer than its queue, in order", function()
    site:worker("-j 2")
    local list, doubled = {}, { n = 100 }
    for i = 1, 100 do
      list[i], doubled[i] = i, 2 * i
    end
    assert.same(doubled, site:pool({ queue = 16 }):map(remote.double, list))
  end)

  it("raises a map's first failure with its index, or keeps going", function()
    site:worker()
    local pool = site:pool()
    assert.equal(2, helpers.raised(pool.map, pool, remote.double, { 1, {}, 3 }).index)
    local results, errors = pool:map(remote.double, { 1, {}, print, 4 }, { keep_going = true })
    assert.same({ 2, nil, nil, 8, n = 4 }, results)
    assert.same({ "error", "transfer" }, { errors[2].kind, errors[3].kind })
  end)

  it("reports the failure of an executed task", function()
    site:worker()
    local log = helpers.logged(function(read)
      site:pool():execute(remote.raise, "nobody waits")
      helpers.eventually(function()
        return read():find("nobody waits")
      end)
    end)
    assert.matches("ERROR", log)
  end)

  it("bounds the backlog, counting what other pools have added", function()
    local first = site:pool({ queue = 2 })
    first:submit(remote.echo)
    first:submit(remote.echo)
    assert.equal("rejected", helpers.raised(first.submit, first, remote.echo).kind)
    site:await_length(2)
    local second = site:pool({ queue = 2, on_reject = "discard" })
    local future = second:submit(remote.echo)
    assert.fails_with(future, "rejected")
    assert.same({ "cancelled", 1 }, { future:status(), second:stats().rejected })
  end)

  it("tells a handler that waits what to do instead", function()
    site:pool():submit(remote.echo)
    site:await_length(1)
    local pool = site:pool({
      queue = 1,
      on_reject = function(task)
        task:wait(1)
      end,
    })
    assert.matches(
      'set on_reject to "block"',
      tostring(helpers.raised(pool.submit, pool, remote.echo))
    )
  end)

  it("refuses too many arguments before it sends anything", function()
    local pool = site:pool()
    local err = helpers.raised(pool.submit, pool, remote.echo, table.unpack({}, 1, 100001))
    assert.matches("100001 values", err.message)
    assert.equal(0, pool:stats().submitted)
  end)

  it("blocks for room, or runs the task in the caller or a handler", function()
    local fallback = testing.pool()
    site:pool():submit(remote.echo)
    site:await_length(1)
    for _, policy in ipairs({ "caller_runs", luapool.reject.forward(fallback) }) do
      assert.resolves_to(site:pool({ queue = 1, on_reject = policy }):submit(remote.double, 2), 4)
    end
    local pool = site:pool({ queue = 1, on_reject = "block" })
    local blocked = fallback:submit(function()
      return pool:invoke(remote.double, 3)
    end)
    assert.is_false(blocked:wait(0.1))
    site:worker()
    assert.resolves_to(blocked, 6)
  end)

  describe("as the target of forward", function()
    local function full_pool(target)
      local pool = testing.pool({ max = 1, queue = 0, on_reject = luapool.reject.forward(target) })
      pool:execute(luapool.sleep, math.huge)
      return pool
    end

    it("takes what a full local pool spills, with its options", function()
      site:worker()
      local pool = full_pool(site:pool())
      assert.resolves_to(pool:submit(remote.double, 2), 4)
      assert.resolves_to(pool:submit("spec.support.remote.double", 3), 6)
      assert.resolves_to(pool:with({ context = { a = 1 } }):submit(remote.context), { a = 1 })
      assert.fails_with(pool:with({ time_limit = 0.02 }):submit(remote.spin), "time_limit")
    end)

    it("lets the submitter cancel a spilled task", function()
      local future = full_pool(site:pool()):submit(remote.echo)
      site:await_length(1)
      assert.is_true(future:cancel())
      assert.same({ "cancelled", 0 }, { future:status(), site:length() })
    end)

    it("says why a spilled task cannot travel", function()
      local pool = full_pool(site:pool())
      local urgent = pool:with({ priority = 1 })
      assert.matches("listed module", helpers.raised(pool.submit, pool, function() end).message)
      assert.matches("argument #1", helpers.raised(pool.submit, pool, remote.echo, print).message)
      assert.matches("priority", helpers.raised(urgent.submit, urgent, remote.echo).message)
    end)
  end)

  it("finishes its tasks on close, counts them, and leaves only an empty stream", function()
    site:worker()
    local pool = site:pool()
    helpers.failure(pool:submit(remote.raise, "boom"))
    local future = pool:submit(remote.double, 1)
    assert.is_true(pool:close(helpers.PATIENCE))
    assert.equal("done", future:status())
    local stats = pool:stats()
    assert.same(
      { "terminated", 2, 1, 1 },
      { stats.state, stats.submitted, stats.done, stats.failed }
    )
    assert.equal("rejected", helpers.raised(pool.submit, pool, remote.echo).kind)
    assert.same({ "jobs", 0 }, { site:cli("keys '*'"), site:length() })
  end)

  it("withdraws its tasks when close runs out of time", function()
    local pool = site:pool()
    local future = pool:submit(remote.echo)
    site:await_length(1)
    assert.is_true(pool:close(0))
    assert.same({ "cancelled", 0 }, { future:status(), site:length() })
  end)

  it("disconnects once its last handle is collected", function()
    local run = helpers.run_script(([[
      require("luapool.redis").pool({ url = %q, stream = "jobs", modules = { "m" } })
      local deadline, clients = luapool.now() + 5, nil
      repeat
        collectgarbage()
        luapool.sleep(0.05)
        local cli <close> = io.popen("redis-cli -s %s info clients")
        clients = cli:read("a"):match("connected_clients:(%%d+)")
      until clients == "1" or luapool.now() > deadline
      print(clients)
    ]]):format(site.url, site.socket))
    assert.equal("1\n", run.stdout)
  end)

  it("is not loaded by the rest of luapool", function()
    local run = helpers.run_script([[
      luapool.single():invoke(os.time)
      local maps = io.open("/proc/self/maps"):read("a")
      print(maps:find("libhiredis") or maps:find("libmsgpack") or package.loaded["luapool.redis"])
    ]])
    assert.equal("nil\n", run.stdout)
  end)
end)

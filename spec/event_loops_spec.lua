local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local function resolved(...)
  local promise = luapool.promise()
  promise:resolve(...)
  return promise
end

local function dispatch_all()
  helpers.eventually(function()
    return luapool.dispatch(0.1) == 0
  end, "the callbacks")
end

--- A loop is state of the whole process, so each one runs in a script that must print `expected`.
local function prints(expected, source)
  local run = helpers.run_script("local pool <close> = luapool.fixed(2); " .. source)
  assert.same({ stdout = expected, stderr = "", status = 0 }, run)
end

describe("future:on_done", function()
  it("calls the very function with the future, and only from dispatch", function()
    local future, seen = testing.pool():submit(math.abs, -1), {}
    future:wait(helpers.PATIENCE)
    future:on_done(function(settled)
      seen[#seen + 1] = settled
    end)
    assert.same({}, seen)
    assert.same({ 0, 0 }, { luapool.dispatch(), luapool.dispatch() })
    assert.same({ future }, seen)
  end)

  it("calls in the order of settling, then of asking", function()
    local first, second, order = luapool.promise(), luapool.promise(), {}
    for i, promise in ipairs({ second, first, second, first }) do
      promise:on_done(function()
        order[#order + 1] = i
      end)
    end
    first:resolve()
    assert.equal(2, luapool.dispatch())
    second:resolve()
    assert.equal(0, luapool.dispatch())
    assert.same({ 2, 4, 1, 3 }, order)
  end)

  it("keeps each callback with its future, however they come and go", function()
    helpers.seed("on_done")
    local waiting, called = {}, 0
    local function settle_one()
      local last, chosen = #waiting, math.random(#waiting)
      waiting[chosen]:resolve()
      waiting[chosen], waiting[last] = waiting[last], waiting[chosen]
      waiting[last] = nil
      assert.equal(last - 1, luapool.dispatch())
    end
    for _ = 1, 2 do
      for _ = 1, 8000 do
        local promise = luapool.promise()
        waiting[#waiting + 1] = promise:on_done(function(settled)
          called = called + (settled == promise and settled:wait(0) and 1 or 0)
        end)
        if math.random(3) == 1 then
          settle_one()
        end
      end
      while #waiting > 0 do
        settle_one()
      end
    end
    assert.equal(16000, called)
  end)

  it("keeps a callback that a finalizer adds as the last of many is called", function()
    prints(
      "0\t1\n",
      [[
      local done, is_armed, calls = luapool.all({}), false, 0
      local function add_callback(self)
        if is_armed then
          done:on_done(function() calls = calls + 1 end)
        else
          setmetatable({}, getmetatable(self))
        end
      end
      for _ = 1, 5000 do done:on_done(type) end
      done:on_done(function()
        setmetatable({}, { __gc = add_callback })
        collectgarbage("incremental", 1, 1000, 40)
        collectgarbage()
        is_armed = true
      end)
      done:on_done(type)
      luapool.dispatch()
      collectgarbage()
      print(luapool.dispatch(), calls)
    ]]
    )
  end)

  it("is called for a task that shutdown_now cancels", function()
    local pool, status = testing.pool(), nil
    pool:schedule(math.huge, print):on_done(function(future)
      status = future:status()
    end)
    collectgarbage()
    pool:shutdown_now()
    dispatch_all()
    assert.equal("cancelled", status)
  end)

  it("raises a callback's error from dispatch and keeps the other callbacks", function()
    local calls = 0
    resolved()
      :on_done(function()
        error("callback", 0)
      end)
      :on_done(function()
        calls = calls + 1
      end)
    assert.equal("callback", helpers.raised(luapool.dispatch))
    assert.equal(0, luapool.dispatch())
    assert.equal(1, calls)
  end)

  it("leaves a callback that a callback adds for the next dispatch", function()
    resolved():on_done(function(future)
      future:on_done(type)
    end)
    assert.same({ 1, 0 }, { luapool.dispatch(), luapool.dispatch() })
  end)

  it("works in a task", function()
    assert.resolves_to(
      testing.pool({ core = 2 }):submit(function()
        local result
        luapool.fork(math.abs, -3):on_done(function(future)
          result = future:get()
        end)
        return luapool.dispatch(math.huge), result
      end),
      0,
      3
    )
  end)

  it("does not leave one task's callbacks to the next", function()
    local pool = testing.pool({ core = 1 })
    pool:invoke(function()
      luapool.promise():on_done(error)
    end)
    assert.resolves_to(pool:submit(luapool.dispatch), 0)
  end)

  it("does not count as looking at a failure", function()
    local run = helpers.run_script([[
      luapool.fixed(1):submit(error, "lost cause"):on_done(type)
      luapool.dispatch(math.huge)
    ]])
    assert.matches("lost cause", run.stderr)
  end)

  it("names a bad callback or timeout", function()
    local future = resolved()
    assert.matches("callback.*nil", helpers.raised(future.on_done, future))
    assert.matches("timeout.*%-1", helpers.raised(luapool.dispatch, -1))
    assert.matches("timeout.*nan", helpers.raised(luapool.dispatch, 0 / 0))
  end)

  it("keeps a callback that a finalizer adds while the first one is being added", function()
    local function count_callbacks(garbage)
      local done, ran = luapool.promise(), 0
      local function count()
        ran = ran + 1
      end
      done:resolve()
      collectgarbage()
      collectgarbage("incremental", 100, 400, 1)
      setmetatable({}, {
        __gc = function()
          done:on_done(count)
        end,
      })
      for _ = 1, garbage do -- moves the moment at which it runs
        local _ = {}
      end
      done:on_done(count)
      collectgarbage()
      luapool.dispatch()
      return ran
    end
    local single = testing.pool({ max = 1 })
    for garbage = 0, 1500 do
      assert.equal(2, single:invoke(count_callbacks, garbage))
    end
  end)
end)

describe("luapool.dispatch", function()
  it("does not wait when nothing waits", function()
    assert.equal(0, luapool.dispatch(math.huge))
  end)

  it("gives up after its timeout", function()
    local promise = luapool.promise():on_done(type)
    assert.equal(1, luapool.dispatch(0.01))
    promise:resolve()
    assert.equal(0, luapool.dispatch())
  end)
end)

describe("future:await", function()
  it("suspends a coroutine until dispatch, then gives every result", function()
    local promise, results = luapool.promise(), nil
    coroutine.wrap(function()
      results = table.pack(promise:await())
    end)()
    assert.equal(1, luapool.dispatch())
    promise:resolve(1, nil)
    assert.is_nil(results)
    assert.equal(0, luapool.dispatch())
    assert.same({ 1, n = 2 }, results)
  end)

  it("raises the failure inside the coroutine", function()
    local promise, err = luapool.promise(), nil
    coroutine.wrap(function()
      err = helpers.raised(promise.await, promise)
    end)()
    promise:fail("boom")
    dispatch_all()
    assert.equal("boom", err.value)
  end)

  it("raises from dispatch what the coroutine does not catch", function()
    local promise = luapool.promise()
    coroutine.wrap(promise.await)(promise)
    promise:fail("boom")
    assert.equal("boom", helpers.raised(luapool.dispatch).value)
  end)

  it("does not wake a coroutine that has been closed, or has moved on", function()
    local promise, closed, woken = luapool.promise(), coroutine.create(resolved().await), false
    local hurried = coroutine.wrap(function()
      promise:await()
      coroutine.yield()
      woken = true
    end)
    coroutine.resume(closed, promise)
    coroutine.close(closed)
    hurried()
    promise:resolve()
    hurried()
    assert.equal(0, luapool.dispatch())
    assert.is_false(woken)
  end)

  it("goes on waiting when someone else resumes it too early", function()
    local promise, results = luapool.promise(), nil
    local awaiting = coroutine.create(function()
      results = table.pack(promise:await())
    end)
    for _ = 1, 3 do
      assert.same({ true }, { coroutine.resume(awaiting, "stray", "values") })
      assert.equal(1, luapool.dispatch())
    end
    promise:resolve(1, nil)
    assert.equal(0, luapool.dispatch())
    assert.same({ 1, n = 2 }, results)
  end)

  it("is woken for its next future alone, after someone else resumed it", function()
    local first, second, seen = luapool.promise(), luapool.promise(), {}
    local awaiting = coroutine.wrap(function()
      seen[1] = first:await()
      seen[2] = second:await()
      seen[3] = coroutine.yield()
    end)
    awaiting()
    first:resolve("first")
    awaiting("stray")
    second:resolve("second")
    assert.equal(0, luapool.dispatch())
    awaiting("third")
    assert.same({ "first", "second", "third" }, seen)
  end)

  it("gives a task's result to each coroutine that awaits it, and to a later get", function()
    local gate, pool, seen = luapool.promise(), testing.pool({ core = 1 }), {}
    local future = pool:submit(gate.get, gate)
    for i = 1, 3 do
      coroutine.wrap(function()
        seen[i] = future:await()
      end)()
    end
    gate:resolve(7)
    assert.is_true(pool:wait_idle(helpers.PATIENCE))
    dispatch_all()
    assert.same({ 7, 7, 7 }, seen)
    assert.resolves_to(future, 7)
  end)

  it("is resumed by dispatch when cqueues is loaded but not running", function()
    prints(
      "2\n1\tnil\ntimeout\n",
      [[
      require("cqueues").new()
      local gate, never = luapool.promise(), luapool.promise()
      coroutine.wrap(function() print(gate:await()) end)()
      coroutine.wrap(function()
        gate:await(60)
        print(select(2, pcall(never.await, never, 0.001)).kind)
      end)()
      print(luapool.dispatch())
      gate:resolve(1, nil)
      while luapool.dispatch(math.huge) > 0 do end
    ]]
    )
  end)

  it("blocks outside a coroutine", function()
    prints("3\n", "print(pool:schedule(0.01, math.abs, -3):await())")
  end)

  it("blocks at the top of a task", function()
    assert.resolves_to(
      testing.pool({ core = 1 }):submit(function()
        return luapool.fork(math.abs, -3):await()
      end),
      3
    )
  end)

  it("takes a timeout, as get does", function()
    local never, err = luapool.promise(), nil
    finally(function()
      never:cancel()
      luapool.dispatch()
    end)
    coroutine.wrap(function()
      err = helpers.raised(never.await, never, 0)
    end)()
    luapool.dispatch(0.1)
    assert.equal("timeout", err and err.kind)
  end)
end)

describe("in a LuaSocket loop", function()
  it("the pollable is readable exactly while callbacks are due", function()
    prints(
      "0\t1\t1\t0\n",
      [[
      local socket, promise = require("socket"), luapool.promise()
      local function readable(timeout)
        return #socket.select({ luapool.pollable() }, nil, timeout)
      end
      promise:on_done(type)
      local before = readable(0)
      pool:execute(function() promise:resolve() end)
      local due, still = readable(), readable(0)
      luapool.dispatch()
      print(before, due, still, readable(0))
    ]]
    )
  end)

  it("the pollable is readable for what was due before it was first used", function()
    prints(
      "1\n1\n0\n",
      [[
      local socket, promise = require("socket"), luapool.promise()
      local function readable() return #socket.select({ luapool.pollable() }, nil, 0) end
      promise:on_done(error):on_done(type):resolve()
      print(readable())
      pcall(luapool.dispatch)
      print(readable())
      luapool.dispatch()
      print(readable())
    ]]
    )
  end)

  it("one select serves a socket and a pool", function()
    prints(
      "HELLO\n",
      [[
      local socket = require("socket")
      local server = assert(socket.bind("127.0.0.1", 0))
      local client = assert(socket.connect("127.0.0.1", (select(2, server:getsockname()))))
      local peer, pollable = server:accept(), luapool.pollable()
      client:send("hello\n")
      repeat
        local ready = socket.select({ peer, client, pollable })
        if ready[peer] then
          pool:submit(string.upper, (peer:receive())):on_done(function(future)
            peer:send(future:get() .. "\n")
          end)
        end
        if ready[pollable] then luapool.dispatch() end
      until ready[client]
      print((client:receive()))
    ]]
    )
  end)
end)

describe("in a luv loop", function()
  local LOOP = [[
    local uv = require("luv")
    local poll = uv.new_poll(luapool.pollable():pollfd())
    poll:start(luapool.pollable():events(), function()
      if luapool.dispatch() == 0 then poll:close() end
    end)
    uv.run()
  ]]

  it("callbacks and coroutines hear of every task", function()
    prints("20100\t20100\n", [[
      local called, awaited = 0, 0
      for i = 1, 200 do
        pool:submit(math.abs, i):on_done(function(future) called = called + future:get() end)
        coroutine.wrap(function()
          local value = pool:schedule(0.005, math.abs, i):await()
          value = pool:submit(math.abs, value):await()
          awaited = awaited + value
        end)()
      end
    ]] .. LOOP .. "print(called, awaited)")
  end)

  it("timers fire while a coroutine awaits", function()
    prints("tick\n", [[
      local gate, timer = luapool.promise(), require("luv").new_timer()
      coroutine.wrap(function() print(pool:submit(function() return gate:get() end):await()) end)()
      timer:start(5, 0, function() gate:resolve("tick"); timer:close() end)
    ]] .. LOOP)
  end)
end)

describe("in a cqueues loop", function()
  local function loop_prints(expected, source)
    prints(expected, [[
      local cqueues = require("cqueues")
      local loop = cqueues.new()
    ]] .. source .. " assert(loop:loop())")
  end

  it("await lets the other coroutines run", function()
    loop_prints(
      "tick\n",
      [[
      local gate = luapool.promise()
      loop:wrap(function() print(pool:submit(function() return gate:get() end):await()) end)
      loop:wrap(function() cqueues.sleep(0.005); gate:resolve("tick") end)
    ]]
    )
  end)

  it("many coroutines await again and again", function()
    loop_prints(
      "2000\n",
      [[
      local finished = 0
      for _ = 1, 100 do
        loop:wrap(function()
          for i = 1, 20 do
            assert(pool:submit(math.abs, -i):await() == i)
            finished = finished + 1
          end
          if finished == 2000 then print(finished) end
        end)
      end
    ]]
    )
  end)

  it("await raises a failure or a timeout in its own coroutine", function()
    loop_prints(
      "error\ntimeout\n",
      [[
      local never = luapool.promise()
      loop:wrap(function()
        for _, future in ipairs({ pool:schedule(0.005, error, "boom"), never:timeout(0.02) }) do
          print(select(2, pcall(future.await, future)).kind)
        end
      end)
    ]]
    )
  end)

  it("await works in a nested loop", function()
    loop_prints(
      "1\n2\n",
      [[
      loop:wrap(function()
        local inner = cqueues.new()
        inner:wrap(function() print(pool:schedule(0.005, math.abs, 1):await()) end)
        assert(inner:loop())
        print(pool:schedule(0.005, math.abs, 2):await())
      end)
    ]]
    )
  end)

  it("await works in a generator made by cqueues.auxlib", function()
    loop_prints(
      "1\n",
      [[
      loop:wrap(function()
        print(require("cqueues.auxlib").wrap(function()
          coroutine.yield(pool:schedule(0.005, math.abs, 1):await())
        end)())
      end)
    ]]
    )
  end)

  it("await needs no descriptors beyond those of its first use", function()
    loop_prints(
      "true\n",
      [[
      local function descriptors()
        local count = 0
        for _ in require("lfs").dir("/proc/self/fd") do count = count + 1 end
        return count
      end
      loop:wrap(function()
        pool:schedule(0.001, type, 1):await()
        local before = descriptors()
        for _ = 1, 30 do pool:schedule(0.001, type, 1):await() end
        print(descriptors() == before)
      end)
    ]]
    )
  end)

  it("the pollable wakes a coroutine that dispatches", function()
    loop_prints(
      "3\n",
      [[
      pool:schedule(0.005, math.abs, -3):on_done(function(future) print(future:get()) end)
      loop:wrap(function()
        repeat cqueues.poll(luapool.pollable()) until luapool.dispatch() == 0
      end)
    ]]
    )
  end)
end)

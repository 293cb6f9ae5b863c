local endless = require("spec.support.endless")
local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local stopping = require("spec.support.stopping")

local spin, closing = endless.spin, endless.closing

describe("a stopped task", function()
  local pool, notes

  local function read_notes()
    stopping.await_idle(pool)
    notes:close()
    local list = {}
    for note in notes:each() do
      table.insert(list, note)
    end
    return list
  end

  before_each(function()
    pool, notes = stopping.pool(), luapool.channel()
  end)

  it("runs its __close handlers from the inside out, through pcall and coroutines", function()
    stopping
      .start(pool, function(ready)
        local function noting(name)
          return closing(function(_, err)
            notes:send(name .. " " .. err.kind)
          end)
        end
        local _ <close> = noting("task")
        pcall(function()
          local _ <close> = noting("pcall")
          coroutine.resume(coroutine.create(function()
            local _ <close> = noting("resume")
            coroutine.wrap(function()
              local _ <close> = noting("wrap")
              spin(ready)
            end)()
          end))
        end)
      end)
      :interrupt()
    local expected = { "wrap cancelled", "resume cancelled", "pcall cancelled", "task cancelled" }
    assert.same(expected, read_notes())
  end)

  it("lets a __close handler loop, wait, catch errors, run commands and submit", function()
    stopping
      .start(pool, function(ready)
        local _ <close> = closing(function()
          for _ = 1, 100000 do
          end
          luapool.sleep(0.005)
          notes:send(select(2, pcall(error, "pcall", 0)))
          notes:send(select(2, xpcall(error, string.upper, "xpcall", 0)))
          notes:send(select(2, coroutine.resume(coroutine.create(error), "resume", 0)))
          notes:send(select(2, os.execute("sleep 0.01")))
          notes:send(pool:invoke(string.lower, "NESTED"))
        end)
        spin(ready)
      end)
      :interrupt()
    assert.same({ "pcall", "XPCALL", "resume", "exit", "nested" }, read_notes())
  end)

  it("finishes a __close handler although it is stopped a second time", function()
    local entered, gate = luapool.promise(), luapool.promise()
    local future = stopping.start(pool, function(ready)
      local _ <close> = closing(function()
        entered:resolve()
        notes:send(gate:get())
      end)
      spin(ready)
    end)
    future:interrupt()
    entered:get(helpers.PATIENCE)
    assert.equal(1, pool:stats().active)
    future:interrupt()
    pool:shutdown_now()
    gate:resolve("finished")
    assert.same({ "finished" }, read_notes())
  end)

  it("runs the remaining handlers after one that raises", function()
    local future
    helpers.logged(function()
      future = stopping.start(pool, function(ready)
        local _ <close> = closing(function()
          notes:send("outer")
        end)
        local _ <close> = closing(function()
          error("inner")
        end)
        spin(ready)
      end)
      future:interrupt()
      assert.same({ "outer" }, read_notes())
    end)
    assert.fails_with(future, "cancelled")
  end)

  it("finishes a finalizer first, and is active until then", function()
    local finish = luapool.counter()
    local future = stopping.start(pool, function(ready)
      setmetatable({}, {
        __gc = function()
          ready()
          while finish:get() == 0 do
          end
          notes:send("finalized")
        end,
      })
      collectgarbage()
      while true do
      end
    end)
    future:interrupt()
    assert.equal("cancelled", future:status())
    assert.is_false(pool:wait_idle(0.01))
    finish:add()
    assert.same({ "finalized" }, read_notes())
  end)

  it("stops although a finalizer swallowed the interrupt of its wait", function()
    stopping
      .start(pool, function(ready)
        setmetatable({}, {
          __gc = function()
            ready()
            luapool.sleep(0.05)
          end,
        })
        collectgarbage()
        luapool.sleep(math.huge)
        notes:send("went on")
      end)
      :interrupt()
    assert.same({}, read_notes())
  end)

  it("finishes another C call first, and is active until then", function()
    local scratch <close> = helpers.scratch()
    local fifo = scratch.file("fifo")
    os.execute("mkfifo " .. fifo)
    local future = pool:submit(function()
      local file <close> = io.open(fifo)
      file:read("a")
      notes:send("went on")
    end)
    local writer = io.open(fifo, "w")
    writer:write(("x"):rep(1 << 20)) -- more than a pipe holds, so the task is reading
    future:interrupt()
    assert.equal("cancelled", future:status())
    assert.is_false(pool:wait_idle(0.01))
    assert.equal(1, pool:stats().active)
    writer:close()
    assert.same({}, read_notes())
  end)

  it("lets the nested task that it runs finish, and then stops", function()
    local gate = luapool.promise()
    local outer = stopping.start(pool, function(ready)
      pcall(pool.invoke, pool, function()
        ready()
        notes:send(gate:get())
      end)
      notes:send("outer went on")
    end)
    outer:interrupt()
    assert.equal("cancelled", outer:status())
    gate:resolve("inner finished")
    assert.same({ "inner finished" }, read_notes())
  end)

  it("is an ordinary failure to the task that runs it nested", function()
    local future = pool:submit(function()
      local limited = pool:with({ time_limit = 0.01 })
      local _, err = pcall(limited.invoke, limited, spin, os.time)
      return err.kind, pool:invoke(math.abs, -1)
    end)
    assert.resolves_to(future, "time_limit", 1)
  end)

  it("is stopped with all its nested tasks by shutdown_now", function()
    local function descend(ready, depth)
      local _ <close> = closing(function()
        notes:send(depth)
      end)
      if depth == 3 then
        spin(ready)
      end
      while true do
        pcall(pool.invoke, pool, descend, ready, depth + 1)
      end
    end
    stopping.start(pool, descend, 1)
    pool:shutdown_now()
    assert.same({ 3, 2, 1 }, read_notes())
  end)

  it("gives its error to the after hook, which runs to its end", function()
    pool = stopping.pool({
      after = function(_, err)
        luapool.sleep(0.001)
        notes:send(err.kind)
      end,
    })
    stopping.start(pool, spin):interrupt()
    assert.same({ "cancelled" }, read_notes())
  end)

  it("leaves the worker's state and its suspended coroutines usable", function()
    stopping
      .start(pool, function(ready)
        local state = luapool.worker().state
        state.generator = coroutine.wrap(function()
          coroutine.yield(select(
            2,
            pcall(function()
              coroutine.yield()
              error("caught", 0)
            end)
          ))
        end)
        state.generator()
        spin(ready)
      end)
      :interrupt()
    assert.resolves_to(
      pool:submit(function()
        return luapool.worker().state.generator()
      end),
      "caught"
    )
  end)

  it("cannot swallow the interrupt in a pcall that an earlier task entered", function()
    pool:invoke(function()
      local state = luapool.worker().state
      state.server = coroutine.wrap(function()
        while true do
          pcall(function()
            spin(coroutine.yield())
          end)
        end
      end)
      state.server()
    end)
    stopping.start(pool, spin):interrupt()
    stopping
      .start(pool, function(ready)
        luapool.worker().state.server(ready)
        notes:send("went on")
      end)
      :interrupt()
    assert.same({}, read_notes())
  end)

  it("leaves a worker that can be interrupted again and again", function()
    for _ = 1, 50 do
      stopping
        .start(pool, function(ready)
          coroutine.wrap(pcall)(spin, ready)
        end)
        :interrupt()
    end
    stopping.await_idle(pool)
    assert.equal(50, pool:stats().cancelled)
  end)

  it("takes no value from the channel that it was waiting on", function()
    local channel = luapool.channel()
    stopping
      .start(pool, function(ready)
        ready()
        channel:receive()
      end)
      :interrupt()
    stopping.await_idle(pool)
    channel:send("kept")
    assert.equal("kept", channel:receive(0))
  end)

  it("does not make a later task fail when a kept coroutine is resumed", function()
    stopping
      .start(pool, function(ready)
        local state = luapool.worker().state
        state.thread = coroutine.create(spin)
        coroutine.resume(state.thread, ready)
      end)
      :interrupt()
    assert.resolves_to(
      pool:submit(function()
        local thread = luapool.worker().state.thread
        return coroutine.status(thread), coroutine.resume(thread)
      end),
      "dead",
      false,
      "cannot resume dead coroutine"
    )
  end)
end)

describe("a task that nobody stops", function()
  it("runs without a debug hook, also after an interrupt and under limits", function()
    local pool = stopping.pool({ memory_limit = 1 << 26 })
    stopping.start(pool, spin):interrupt()
    assert.resolves_to(
      pool:with({ time_limit = 1000 }):submit(function()
        luapool.sleep(0.001)
        return debug.gethook() == nil
      end),
      true
    )
  end)

  it("can catch the error of another future that was cancelled", function()
    local pool = stopping.pool()
    local cancelled = stopping.start(pool, spin)
    cancelled:interrupt()
    assert.resolves_to(
      pool:submit(function()
        return select(2, pcall(cancelled.get, cancelled)).kind
      end),
      "cancelled"
    )
  end)
end)

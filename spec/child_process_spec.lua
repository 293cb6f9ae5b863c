local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")
local stopping = require("spec.support.stopping")

local function assert_like_stock(task, ...)
  assert.same(table.pack(task(...)), table.pack(stopping.pool():invoke(task, ...)))
end

local function assert_ends(id)
  assert.eventually(function()
    return stopping.has_ended(id)
  end)
end

local function await_id(path)
  local id
  helpers.eventually(function()
    id = tonumber(helpers.read_file(path):match("^(%d+)\n"))
    return id
  end, "the child to start")
  return id
end

local COMMANDS = { "true", "exit 3", "", "kill -TERM $$", "no-such-command 2>/dev/null" }

describe("os.execute in a worker", function()
  for _, command in ipairs(COMMANDS) do
    it(("returns what the stock one does for '%s'"):format(command), function()
      assert_like_stock(os.execute, command)
    end)
  end

  it("says that there is a shell, and refuses a wrong argument", function()
    assert_like_stock(function()
      return os.execute(), pcall(os.execute, {})
    end)
  end)

  it("fails for a command that is too long for the system", function()
    assert.is_nil((stopping.pool():invoke(os.execute, ("x"):rep(1 << 22))))
  end)

  it("has its child and that child's children killed when the task is stopped", function()
    local scratch <close> = helpers.scratch()
    local pool, reached = stopping.pool(), luapool.counter()
    local shell, sleeper = scratch.file("shell", ""), scratch.file("sleeper", "")
    local command = "trap '' TERM INT; echo $$ >%s; sh -c 'echo $$ >%s; exec sleep 60' | cat"
    local future = pool:submit(function()
      os.execute(command:format(shell, sleeper))
      reached:add()
    end)
    local ids = { await_id(shell), await_id(sleeper) }
    future:interrupt()
    stopping.await_idle(pool)
    assert.is_nil(stopping.process_state(ids[1]))
    assert_ends(ids[2])
    assert.equal(0, reached:get())
  end)

  it("is stopped however early the time limit comes", function()
    local pool = stopping.pool()
    for round = 1, 40 do
      local limited = pool:with({ time_limit = round * 5e-5 })
      assert.fails_with(limited:submit(os.execute, "sleep 60; sleep 60"), "time_limit")
      stopping.await_idle(pool)
    end
  end)
end)

describe("io.popen in a worker", function()
  for _, command in ipairs(COMMANDS) do
    it(("reads and closes as the stock one does for '%s'"):format(command), function()
      assert_like_stock(function()
        local pipe = io.popen("echo one; echo 2; " .. command)
        return io.type(pipe), pipe:read("l"), pipe:read("n"), pipe:read("a"), pipe:close()
      end)
    end)
  end

  it("writes to a command", function()
    assert_like_stock(function()
      local pipe = io.popen("read code; exit $code", "w")
      return pipe:write("7\n") == pipe, pipe:close()
    end)
  end)

  it("refuses what the stock one refuses", function()
    assert_like_stock(function()
      local pipe = io.popen("true")
      return {
        { pcall(io.popen) },
        { pcall(io.popen, "true", "rw") },
        { pcall(io.popen, "true", "") },
        { pipe:seek("set") },
        { pipe:write("text") },
        { io.close(pipe) },
        { tostring(pipe), pcall(pipe.close, pipe) },
      }
    end)
  end)

  it("does not wait for a stream that another task is reading", function()
    local pool, reading = testing.pool({ max = 2 }), luapool.promise()
    pool:execute(function()
      local pipe <close> = io.popen("exec sleep 600")
      reading:resolve()
      pipe:read("a")
    end)
    reading:get(helpers.PATIENCE)
    assert.resolves_to(
      pool:submit(function()
        local pipe <close> = io.popen("echo started")
        return pipe:read("l")
      end),
      "started"
    )
  end)

  it("does not leak one pipe into the child of another", function()
    assert.resolves_to(
      stopping.pool():submit(function()
        local first = io.popen("cat", "w")
        local _ <close> = io.popen("cat", "w")
        return first:close()
      end),
      true,
      "exit",
      0
    )
  end)

  it("gives its child the signal mask and dispositions that the script's children get", function()
    assert_like_stock(function()
      local pipe <close> = io.popen("exec grep -E '^Sig(Blk|Ign)' /proc/self/status")
      return pipe:read("a")
    end)
  end)

  for name, block in pairs({
    reading = function(pipe)
      pipe:read("a")
    end,
    closing = function(pipe)
      pipe:close()
    end,
    sleeping = function()
      luapool.sleep(math.huge)
    end,
  }) do
    it("has its child killed when the task is stopped while " .. name, function()
      local pool = stopping.pool()
      local future, id = stopping.start(pool, function(ready)
        local pipe <close> = io.popen("sleep 60 & echo $!; wait")
        ready(pipe:read("n"))
        block(pipe)
      end)
      future:interrupt()
      stopping.await_idle(pool)
      assert_ends(id)
    end)
  end

  it("is stopped while it writes to a child that does not read", function()
    local run = helpers.run_script([[
      local pool = luapool.single()
      local _, err = pool:with({ time_limit = 0.05 }):submit(function()
        local pipe <close> = io.popen("sleep 60", "w")
        pipe:write(("x"):rep(1 << 20))
      end):result()
      print(err.kind, pool:wait_idle(20))
    ]])
    assert.same({ stdout = "time_limit\ttrue\n", stderr = "", status = 0 }, run)
  end)

  it("is stopped while it reads from a child that init started", function()
    local pool = stopping.pool({
      init = function(worker)
        worker.state.pipe = io.popen("sleep 8")
      end,
    })
    assert.fails_with(
      pool:with({ time_limit = 0.05 }):submit(function()
        return luapool.worker().state.pipe:read("l")
      end),
      "time_limit"
    )
    stopping.await_idle(pool)
  end)

  it("keeps the child of an earlier task when an unrelated task is stopped", function()
    local pool = stopping.pool()
    pool:invoke(function()
      luapool.worker().state.pipe = io.popen("read code; exit $code", "w")
    end)
    helpers.hold(pool, luapool.promise():timeout(1000)):interrupt()
    assert.resolves_to(
      pool:submit(function()
        return luapool.worker().state.pipe:write("7\n"):close()
      end),
      nil,
      "exit",
      7
    )
  end)
end)

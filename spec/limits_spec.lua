local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local stopping = require("spec.support.stopping")

describe("the number of threads in a pool", function()
  it("may be 32768", function()
    local pool = stopping.pool({ core = 32768 })
    assert.resolves_to(pool:submit(math.abs, -1), 1)
    assert.equal(32768, pool:stats().max)
  end)

  it("is refused above that, with the limit in the message", function()
    local pool = stopping.pool()
    assert.matches("32768", helpers.raised(luapool.new, { core = 32769 }))
    assert.matches("32768", helpers.raised(luapool.new, { max = 32769 }))
    assert.matches("32768", helpers.raised(luapool.fixed, 32769))
    assert.matches("32768", helpers.raised(pool.configure, pool, { max = 32769 }))
  end)
end)

describe("nested waits on one worker", function()
  local function descend(pool, depth)
    return depth == 0 and 0 or 1 + pool:invoke(descend, pool, depth - 1)
  end

  it("go 79 levels below the first task", function()
    local pool = stopping.pool()
    assert.resolves_to(pool:submit(descend, pool, 79), 79)
  end)

  it("go 64 levels deep with a pcall at each", function()
    local function guarded(pool, depth)
      return depth == 0 and 0 or 1 + select(2, pcall(pool.invoke, pool, guarded, pool, depth - 1))
    end
    local pool = stopping.pool()
    assert.resolves_to(pool:submit(guarded, pool, 64), 64)
  end)

  it("raise past 80 levels, and the pool carries on", function()
    helpers.logged(function()
      local pool = stopping.pool()
      assert.fails_with(pool:submit(descend, pool, 100), "error", "80")
      stopping.await_idle(pool)
      assert.resolves_to(pool:submit(descend, pool, 3), 3)
    end)
  end)

  it("fit the smallest stack that a thread factory can ask for", function()
    local run = helpers.run_script([[
      local pool = luapool.single({ thread_factory = function() return { stack_size = 65536 } end })
      local function descend(depth) return depth == 0 and 0 or pool:invoke(descend, depth - 1) end
      local function recurse() return ("x"):gsub("x", recurse) end
      pool:submit(descend, 79):result()
      pool:submit(recurse):result()
    ]])
    assert.equal(0, run.status)
  end)
end)

describe("under a limit on address space", function()
  -- Sanitizers reserve terabytes.
  local it = stopping.SANITIZER and pending or it

  local function run_within(mebibytes, source)
    local command = ("ulimit -v %d; exec %s -l luapool -"):format(mebibytes * 1024, helpers.LUA)
    return helpers.shell(command, "local luapool = luapool; " .. source)
  end

  it("a small pool works", function()
    assert.same(
      { stdout = "3\n", stderr = "", status = 0 },
      run_within(
        800,
        [[
      print(luapool.fixed(4):map(math.abs, { -1, -2, -3, -4 })[3])
    ]]
      )
    )
  end)

  it("a pool with more threads than fit settles every task", function()
    local run = run_within(
      400,
      [[
      local pool, futures, gate = luapool.fixed(1000), {}, luapool.promise()
      for i = 1, 1000 do
        local succeeded, future = pcall(pool.submit, pool, function() gate:get() end)
        assert(succeeded or tostring(future):find("memory"), future)
        futures[#futures + 1] = succeeded and future or nil
      end
      gate:resolve()
      for _, future in ipairs(futures) do
        local succeeded, err = future:result(20)
        assert(succeeded or err.message:find("memory") or err.message:find("thread"), err)
      end
      print(pool:stats().largest < 1000)
    ]]
    )
    assert.same({ "true\n", 0 }, { run.stdout, run.status }, run.stderr)
    assert.is_true(#run.stderr < 2000, "the log was flooded: " .. run.stderr:sub(1, 500))
  end)

  it("a task for which no thread can start fails with the cause", function()
    local run = run_within(
      200,
      [[
      local function plan() return { stack_size = 1 << 29 } end
      local pool = luapool.single({ thread_factory = plan })
      print(select(2, pool:submit(os.time):result()).message)
    ]]
    )
    assert.equal(0, run.status)
    assert.matches("thread", run.stdout)
  end)

  it("a task that exhausts memory fails, and the pool carries on", function()
    local run = run_within(
      200,
      [[
      local pool = luapool.single()
      print(select(2, pool:submit(function()
        local kept
        while true do kept = { kept, ("x"):rep(10000) } end
      end):result()).message)
      print(pool:invoke(function() return #("x"):rep(1 << 20) end))
    ]]
    )
    assert.same({ stdout = "not enough memory\n1048576\n", stderr = "", status = 0 }, run)
  end)

  it("a value that is too big to copy is refused, as an argument and as a result", function()
    local run = run_within(
      300,
      [[
      local pool = luapool.single()
      local function build()
        local list = {}
        for i = 1, 16 do list[i] = ("x"):rep(10 << 20) end
        return list
      end
      print(select(2, pool:submit(build):result()).message)
      pool:close()
      pool = luapool.single()
      print(pcall(function() return pool:submit(rawlen, build()) end))
      collectgarbage()
      print(pool:invoke(math.abs, -1))
    ]]
    )
    assert.equal(0, run.status, run.stderr)
    assert.matches("^[^\n]*memory[^\n]*\nfalse\t.*memory.*\n1\n$", run.stdout)
  end)

  it("an unbounded queue refuses what does not fit, and runs what it accepted", function()
    assert.same(
      { stdout = "true\n", stderr = "", status = 0 },
      run_within(
        200,
        [[
      local pool, gate = luapool.single({ queue = math.huge }), luapool.promise()
      local ran, accepted, load = luapool.counter(), 0, ("x"):rep(100000)
      local function count() ran:add() end
      pool:invoke(count, load)
      pool:execute(function() gate:get() end)
      while pcall(pool.execute, pool, count, load) do accepted = accepted + 1 end
      gate:resolve()
      pool:wait_idle()
      print(ran:get() == accepted + 1)
    ]]
      )
    )
  end)
end)

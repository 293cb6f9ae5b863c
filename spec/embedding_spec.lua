local helpers = require("spec.support.helpers")
local stopping = require("spec.support.stopping")

local function embed(source, threads, rounds, prelude)
  local scratch <close> = helpers.scratch()
  local tools = assert(os.getenv("LUAPOOL_TEST_TOOLS"), "LUAPOOL_TEST_TOOLS is not set")
  local script =
    scratch.file("script.lua", (prelude or "") .. ' local luapool = require("luapool"); ' .. source)
  local program = helpers.quote(tools .. "/embed")
  return helpers.shell(("exec %s %s %d %d"):format(program, script, threads or 1, rounds or 1))
end

local function assert_prints(expected, run)
  assert.same({ stdout = expected, stderr = "", status = 0 }, run)
end

describe("a program that opens and closes Lua states", function()
  it("has each state's work finished when that state closes", function()
    assert_prints(
      "open 1\ndone 1\nopen 2\ndone 2\nopen 3\ndone 3\n",
      embed(
        [[
      local _, round = ...
      print("open " .. round)
      luapool.single():execute(function()
        luapool.sleep(0.01)
        print("done " .. round)
      end)
    ]],
        1,
        3
      )
    )
  end)

  it("can use every kind of pool in states on several threads", function()
    assert_prints(
      ("ok\n"):rep(4 * 15),
      embed(
        [[
      local thread, round = ...
      local pool, channel = luapool.fixed(2), luapool.channel(0)
      assert(pool:map(math.abs, { -thread, -round })[2] == round)
      assert(luapool.fork(math.abs, -thread):and_then(tostring):get() == tostring(thread))
      local limited = pool:with({ time_limit = 0.001 }):submit(function() while true do end end)
      assert(select(2, limited:result()).kind == "time_limit")
      luapool.new({ daemon = true }):execute(luapool.sleep, math.huge)
      luapool.cached():execute(function() print(channel:receive()) end)
      pool:schedule(1e-6, function() channel:send("ok") end):get()
    ]],
        4,
        15
      )
    )
  end)

  it("keeps no thread, descriptor or pool of a closed state", function()
    local run = embed(
      [[
      local function count(directory)
        local list <close> = io.popen(("ls /proc/$PPID/%s | wc -l"):format(directory))
        return list:read("n")
      end
      local pools = #luapool.pools()
      local pool = luapool.fixed(2, { on_terminated = function() end })
      luapool.pollable()
      pool:schedule(0.001, os.time):get()
      local threads = io.open("/proc/self/status"):read("a"):match("Threads:%s*(%d+)")
      print(pools, threads, count("fd"))
      luapool.fork(os.time)
    ]],
      1,
      20
    )
    assert.same({ 0, "" }, { run.status, run.stderr })
    local first = run.stdout:match("^0\t.-\n")
    local threads, descriptors = first:match("(%d+)\t(%d+)\n")
    local pools, last_threads, last_descriptors = run.stdout:match("(%d+)\t(%d+)\t(%d+)\n$")
    assert.equal("0", pools)
    -- A thread that is ending, or the pipe that is being set up, may be counted too.
    assert.near(tonumber(threads), tonumber(last_threads), 4)
    assert.near(tonumber(descriptors), tonumber(last_descriptors), 2)
  end)

  it("reports an unobserved failure once for each state", function()
    local run = embed([[kept = luapool.single():submit(error, "nobody looked")]], 3, 4)
    assert.equal(12, select(2, run.stderr:gsub("ERROR[^\n]*nobody looked", "")), run.stderr)
  end)

  it("leaves one state's pools and timers alone when another closes", function()
    assert_prints(
      "running\tlate\n",
      embed(
        [[
      if ... == 2 then
        local pool = luapool.single({ name = "brief" })
        repeat luapool.sleep(0.001) until luapool.pool("lasting")
        return pool:execute(luapool.sleep, 0.01)
      end
      repeat luapool.sleep(0.001) until luapool.pool("brief")
      local brief, pool = luapool.pool("brief"), luapool.single({ name = "lasting" })
      local timer = pool:schedule(0.1, string.lower, "LATE")
      brief:await_termination()
      print(pool:state(), timer:get())
    ]],
        2
      )
    )
  end)

  it("rejects a task for the pool of a state that has closed, and keeps its results", function()
    assert_prints(
      "rejected\t1\n",
      embed(
        [[
      if ... == 2 then
        local pool = luapool.single({ name = "brief" })
        return pool:invoke(function()
          repeat luapool.sleep(0.001) until pool:stats().submitted == 2
        end)
      end
      repeat luapool.sleep(0.001) until luapool.pool("brief")
      local brief = luapool.pool("brief")
      repeat luapool.sleep(0.001) until brief:stats().submitted == 1
      local future = brief:submit(math.abs, -1)
      brief:await_termination()
      print(select(2, pcall(brief.submit, brief, os.time)).kind, future:get())
    ]],
        2
      )
    )
  end)

  it("does not take a wait that another open state will end for a deadlock", function()
    assert_prints(
      "from the other state\n",
      embed(
        [[
      if ... == 2 then
        repeat luapool.sleep(0.001) until luapool.pool("lasting")
        local message = luapool.pool("lasting"):submit(function()
          luapool.sleep(0.2)
          return "from the other state"
        end)
        return luapool.single():execute(function() print(message:get()) end)
      end
      local pool = luapool.single({ name = "lasting" })
      repeat luapool.sleep(0.001) until pool:stats().done == 1
    ]],
        2
      )
    )
  end)
end)

describe("a child after fork", function()
  -- The sanitizers' own allocators do not survive a fork of a process with threads.
  local it = stopping.SANITIZER and pending or it

  it("gets an error that says so from each inherited handle", function()
    assert_prints(
      "exit\t0\n1\n",
      embed([[
      local pool, channel, gate = luapool.single(), luapool.channel(), luapool.promise()
      local future, view = pool:submit(function() return gate:get() end), pool:with({ name = "a" })
      local child = fork()
      if child == 0 then
        for _, call in ipairs({
          function() pool:submit(os.time) end, function() view:submit(os.time) end,
          function() pool:map(math.abs, { 1 }) end, function() pool:wait_idle() end,
          function() future:get() end, function() future:and_then(print) end,
          function() luapool.all({ future }):get() end, function() channel:receive() end,
          function() luapool.select({ channel }) end, function() luapool.share({ pool }) end,
        }) do
          local succeeded, err = pcall(call)
          assert(not succeeded and tostring(err):find("fork"), err or "it did not raise")
        end
        return
      end
      print(wait(child))
      gate:resolve(1)
      print(future:get())
    ]])
    )
  end)

  it("exits without waiting for, running or reporting the parent's work", function()
    assert_prints(
      "exit\t0\nran once\n",
      embed([[
      local pool <close> = luapool.single()
      local gate = luapool.promise()
      local failed = pool:submit(error, "the parent's")
      failed:wait()
      pool:execute(function() gate:get() end)
      pool:execute(print, "ran once")
      local timer = pool:schedule(1000, print)
      local child = fork()
      if child == 0 then return end
      print(wait(child))
      failed:result()
      timer:cancel()
      gate:resolve()
    ]])
    )
  end)

  it("can print and collect inherited handles", function()
    assert_prints(
      "exit\t0\n",
      embed([[
      local pool = luapool.single()
      local handles = { pool, pool:submit(os.time), luapool.channel(), luapool.store() }
      pool = nil
      local child = fork()
      if child ~= 0 then return print(wait(child)) end
      for _, handle in ipairs(handles) do assert(tostring(handle)) end
      handles = nil
      collectgarbage()
    ]])
    )
  end)

  it("can make pools of its own, and finishes their work at exit", function()
    assert_prints(
      "0\t1\t2\ttime_limit\t3\nat exit\nexit\t0\n",
      embed([[
      local inherited = luapool.single({ name = "work" })
      inherited:schedule(0.001, luapool.fork, os.time):get():get()
      luapool.fork(os.time):get()
      inherited:submit(os.time):on_done(function() end)
      luapool.dispatch(10)
      local child = fork()
      if child ~= 0 then return print(wait(child)) end
      local pools, pool, called = #luapool.pools(), luapool.single({ name = "work" })
      local limited = pool:with({ time_limit = 0.01 }):submit(function() while true do end end)
      pool:submit(math.abs, -3):on_done(function(future) called = future:get() end)
      luapool.dispatch(10)
      print(pools, pool:schedule(0.001, math.abs, -1):get(), luapool.fork(math.abs, -2):get(),
        select(2, limited:result()).kind, called)
      pool:execute(function() luapool.sleep(0.01); print("at exit") end)
    ]])
    )
  end)

  it("inherits no lock from busy workers", function()
    assert_prints(
      ("exit0"):rep(30),
      embed([[
      local pool, stop = luapool.fixed(2), luapool.counter()
      for _ = 1, 2 do
        pool:execute(function()
          while stop:get() == 0 do
            local inner <close> = luapool.single()
            inner:schedule(1e-6, load("return " .. math.random(1e6))):get()
          end
        end)
      end
      for _ = 1, 30 do
        local child = fork()
        if child == 0 then
          luapool.single():schedule(1e-6, function() return os.time() end):get(20)
          os.exit(0)
        end
        io.write(wait(child))
      end
      stop:add()
    ]])
    )
  end)
end)

describe("a program with an allocator of its own", function()
  local DROP_TWO = [[
    local pool, reports = nil, luapool.channel()
    pool = luapool.single({ on_error = function(err) print(err.value); reports:send(true) end })
    local function drop(future, timeout)
      future[1]:wait()
      future[1] = nil
      collectgarbage()
      print(reports:receive(timeout))
    end
    local earlier = { pool:submit(error, "earlier", 0) }
    print(replace_allocator(%s))
    drop({ pool:submit(error, "later", 0) })
    drop(earlier, %s)
  ]]

  it("keeps it, and hears of failures as their futures are collected", function()
    assert_prints(
      "true\nlater\ntrue\nearlier\ntrue\n",
      embed(DROP_TWO:format(false, nil), 1, 1, "replace_allocator()")
    )
  end)

  it("can put it in front of the present one at any time", function()
    assert_prints("false\nlater\ntrue\nearlier\ntrue\n", embed(DROP_TWO:format(true, nil)))
  end)

  -- The few bytes that count the handles which were freed unseen are lost.
  local it_may_leak = stopping.SANITIZER == "address" and pending or it

  it_may_leak("can replace the present one, and hears of earlier futures at the end", function()
    assert_prints(
      "false\nlater\ntrue\nnil\ttimeout\nearlier\n",
      embed(DROP_TWO:format(false, 0.01))
    )
  end)
end)

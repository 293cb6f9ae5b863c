local helpers = require("spec.support.helpers")
local stopping = require("spec.support.stopping")

local run_script = helpers.run_script

local function assert_prints(expected, run)
  assert.same({ stdout = expected, stderr = "", status = 0 }, run)
end

local function count(text, pattern)
  return select(2, text:gsub(pattern, ""))
end

local THREE_TASKS = [[
  local pool = luapool.single()
  for i = 1, 3 do
    pool:execute(function() luapool.sleep(0.01); print(i) end)
  end
]]

describe("a script that ends", function()
  it("finishes running and queued tasks first", function()
    assert_prints("1\n2\n3\n", run_script(THREE_TASKS))
  end)

  it("finishes them after an error too, and keeps its status", function()
    local run = run_script(THREE_TASKS .. "error('the script failed')")
    assert.same({ "1\n2\n3\n", 1 }, { run.stdout, run.status })
    assert.matches("the script failed", run.stderr)
  end)

  it("finishes the tasks of a pool that was collected", function()
    assert_prints("1\n2\n3\n", run_script(THREE_TASKS .. "pool = nil; collectgarbage()"))
  end)

  it("finishes stages, forks and the pools that its tasks make", function()
    assert_prints(
      "STAGE\nfork\ninner\n",
      run_script([[
      luapool.single():submit(function() luapool.sleep(0.02); return "stage" end)
        :and_then(string.upper, luapool.single()):and_then(print)
        :and_then(function() return luapool.common():submit(print, "fork") end)
        :and_then(function()
          luapool.single():execute(function() luapool.sleep(0.02); print("inner") end)
        end)
    ]])
    )
  end)

  it("keeps pools open for each other, whichever was made first", function()
    assert_prints(
      "done\n",
      run_script([[
      local pools = { luapool.single(), luapool.single() }
      local function bounce(left)
        if left == 0 then return print("done") end
        luapool.sleep(0.002)
        pools[left % 2 + 1]:execute(bounce, left - 1)
      end
      bounce(20)
    ]])
    )
  end)

  it("lets a producer and a consumer in different pools finish", function()
    assert_prints(
      "5050\n",
      run_script([[
      local channel = luapool.channel(0)
      luapool.single():execute(function()
        local total = 0
        for value in channel:each() do total = total + value end
        print(total)
      end)
      luapool.single():execute(function()
        luapool.sleep(0.05)
        for i = 1, 100 do channel:send(i) end
        channel:close()
      end)
    ]])
    )
  end)

  it("runs on_exit and then on_terminated", function()
    assert_prints(
      "on_exit\non_terminated\n",
      run_script([[
      pool = luapool.single({
        on_exit = function() luapool.sleep(0.01); print("on_exit") end,
        on_terminated = function() luapool.sleep(0.01); print("on_terminated") end,
      })
      pool:prestart()
    ]])
    )
  end)

  it("flushes the files that workers left open", function()
    local scratch <close> = helpers.scratch()
    assert_prints(
      "",
      run_script(([[
      luapool.single():execute(function()
        luapool.worker().state.file = io.open(%q, "w"):write("kept")
      end)
    ]]):format(scratch.file("out")))
    )
    assert.equal("kept", helpers.read_file(scratch.file("out")))
  end)

  it("reports a failure that comes during the exit, once", function()
    local run = run_script([[
      future = luapool.single():submit(function() luapool.sleep(0.02); error("late" .. "st") end)
    ]])
    assert.same({ 1, 0 }, { count(run.stderr, "latest"), run.status })
  end)

  it("lets its own finalizers use a pool, or tells them why not", function()
    local run = run_script([[
      local pool = luapool.single()
      kept = setmetatable({}, { __gc = function()
        print(pcall(pool.invoke, pool, math.abs, -1))
        luapool.single():execute(function() luapool.sleep(0.01); print("new pool") end)
      end })
    ]])
    assert_prints("true\t1\nnew pool\n", run)
  end)

  it("gives an error to a finalizer that runs after the pools have ended", function()
    assert_prints(
      "false\nfalse\n",
      helpers.shell(
        helpers.LUA .. " -",
        [[
      local luapool, pool
      older = setmetatable({}, { __gc = function()
        print((pcall(pool.invoke, pool, os.time)))
        print((pcall(function() luapool.single():invoke(os.time) end)))
      end })
      luapool = require("luapool")
      pool = luapool.single()
    ]]
      )
    )
  end)

  it("cancels timers that are not due, and logs that", function()
    local run = run_script([[
      local pool = luapool.single({ name = "timers" })
      pool:schedule(1000, print, "one-shot")
      pool:at_fixed_rate(1000, 1000, print, "series")
      pool:schedule(1e-9, print, "due")
    ]])
    assert.same({ "due\n", 0 }, { run.stdout, run.status })
    assert.matches("^[^\n]*timers: cancelled 2 scheduled tasks[^\n]*\n$", run.stderr)
  end)

  it("ends a series that is always due, and a task that keeps scheduling itself", function()
    assert.equal(
      0,
      run_script([[
      local pool = luapool.fixed(2)
      pool:at_fixed_rate(0, 0.001, luapool.sleep, 0.005)
      local function again() pool:schedule(0.05, again) end
      again()
      luapool.sleep(0.01)
    ]]).status
    )
  end)

  it("does not wait for the deadlines of work that has finished", function()
    assert_prints(
      "",
      run_script([[
      local pool = luapool.single()
      kept = pool:with({ time_limit = 1000, expires = 1000 }):submit(os.time):timeout(1000)
      unused = luapool.promise():timeout(1000)
    ]])
    )
  end)

  it("says once, after two seconds, what it waits for", function()
    local scratch <close> = helpers.scratch()
    local script <close> = stopping.launch(([[
      luapool.single({ name = "slow" }):with({ name = "backup" }):execute(function()
        repeat luapool.sleep(0.01) until io.open(%q)
        print("finished")
      end)
    ]]):format(scratch.file("go")))
    helpers.eventually(function()
      return script:stderr() ~= ""
    end, "a line on stderr")
    scratch.file("go", "")
    local run = script:finish()
    assert.same({ "finished\n", 0 }, { run.stdout, run.status })
    assert.matches("^[^\n]*waiting[^\n]*slow%-thread%-1[^\n]*backup[^\n]*\n$", run.stderr)
  end)
end)

describe("a wait at exit that nothing can end", function()
  for name, source in pairs({
    ["a receive"] = "pool:execute(function() luapool.channel():receive() end)",
    ["a send"] = "pool:execute(function() luapool.channel(0):send(1) end)",
    ["an endless sleep"] = "pool:execute(luapool.sleep, math.huge)",
    ["a promise"] = "local gate = luapool.promise(); pool:execute(function() gate:get() end)",
    ["the end of its own pool"] = [[
      local other = luapool.single()
      other:execute(function() pool:await_termination() end)
      pool:execute(function() other:await_termination() end)
    ]],
    ["a receive beside a timeout that nobody waits for"] = [[
      unused = luapool.promise():timeout(20)
      pool:execute(function() luapool.channel():receive() end)
    ]],
    ["a map whose last chunk stays queued"] = [[
      local other, gate, count = luapool.fixed(2), luapool.promise(), 0
      pool:execute(function()
        local function source()
          count = count + 1
          for _ = 1, count == 7 and 2 or 0 do other:execute(gate.get, gate) end
          return count <= 8 and count or nil
        end
        for _ in other:imap(math.abs, source) do end
      end)
    ]],
    ["a receive in init"] = [[
      luapool.single({ name = "stuck", init = function() luapool.channel():receive() end })
        :execute(os.time)
    ]],
    ["a receive in on_exit"] = [[
      luapool.single({ name = "stuck", on_exit = function() luapool.channel():receive() end })
        :prestart()
    ]],
    ["a receive in a __close handler"] = [[
      pool:execute(function()
        local function wait() luapool.channel():receive() end
        local _ <close> = setmetatable({}, { __close = wait })
        wait()
      end)
    ]],
  }) do
    it("is interrupted, and stderr says so: " .. name, function()
      local started = os.time()
      local run = run_script("local pool = luapool.single({ name = 'stuck' }); " .. source)
      assert.equal(0, run.status)
      assert.matches("interrupting[^\n]*stuck", run.stderr)
      assert.is_true(os.time() - started < 19, "it waited for an unrelated timeout")
    end)
  end

  it("does not keep the tasks queued behind it from running", function()
    assert.equal(
      "closed\nnext\n",
      run_script([[
      local pool = luapool.single()
      pool:execute(function()
        local _ <close> = setmetatable({}, { __close = function() print("closed") end })
        while true do pcall(luapool.sleep, math.huge) end
      end)
      pool:execute(print, "next")
    ]]).stdout
    )
  end)

  it("is not assumed while a timeout will end it", function()
    assert_prints(
      "timeout\ntimeout\ttime_limit\n",
      run_script([[
      local pool, never = luapool.fixed(2), luapool.promise()
      local limited = pool:with({ time_limit = 0.2 }):submit(luapool.sleep, math.huge)
      pool:execute(function()
        print((select(2, luapool.channel():receive(0.05))))
        print(select(2, never:timeout(0.05):result()).kind, select(2, limited:result()).kind)
      end)
    ]])
    )
  end)

  it("is not assumed while a task closes a pool of its own", function()
    for _ = 1, 30 do
      assert_prints(
        "",
        run_script([[
        local pool = luapool.fixed(2)
        for _ = 1, 2 do
          pool:execute(function()
            for _ = 1, 5 do
              local inner <close> = luapool.single()
              inner:invoke(os.time)
            end
          end)
        end
      ]])
      )
    end
  end)

  it("cancels a stage whose promise nobody will settle", function()
    local run = run_script([[
      local promise = luapool.promise()
      promise:and_then(function() print(promise) end, luapool.single())
    ]])
    assert.same({ "", 0 }, { run.stdout, run.status })
  end)
end)

describe("a daemon pool at exit", function()
  it("has its tasks stopped in silence, with their handlers and on_exit run", function()
    assert_prints(
      "closed\non_exit\n",
      run_script([[
      local started = luapool.promise()
      local pool = luapool.single({ daemon = true, on_exit = function() print("on_exit") end })
      pool:execute(function()
        local _ <close> = setmetatable({}, { __close = function() print("closed") end })
        started:resolve()
        while true do end
      end)
      pool:execute(print, "queued")
      started:get()
    ]])
    )
  end)

  it("does not cut short the work of other pools", function()
    assert_prints(
      "1\n2\n3\n",
      run_script(THREE_TASKS .. [[
      luapool.single({ daemon = true }):execute(luapool.sleep, 1000)
    ]])
    )
  end)

  it("is left behind, by name, when its worker is inside a C call", function()
    local script <close> = stopping.launch([[
      local started = luapool.promise()
      luapool.single({ name = "reader", daemon = true }):execute(function()
        local input = io.open("/dev/stdin")
        local _ <close> = setmetatable({}, { __close = function() input:read() end })
        started:resolve()
        luapool.sleep(1000)
      end)
      started:get()
    ]])
    assert.equal("", script.output:read("a")) -- ends with the process, while its input is open
    local run = script:finish()
    assert.equal(0, run.status)
    assert.matches("^[^\n]*C call[^\n]*reader%-thread%-1[^\n]*\n$", run.stderr)
  end)
end)

describe("a pool declared <close>", function()
  it("finishes its tasks when its scope is left, even by an error", function()
    assert_prints(
      "task\nfalse\tfailed\n",
      run_script([[
      print(pcall(function()
        local pool <close> = luapool.single()
        pool:execute(function() luapool.sleep(0.02); print("task") end)
        error("failed", 0)
      end))
    ]])
    )
  end)

  it("stops its tasks five seconds after an error, and logs that", function()
    local run = run_script([[
      local pool <close> = luapool.single({ name = "scoped" })
      pool:execute(luapool.sleep, 1000)
      pool:execute(print, "queued")
      error("the script failed")
    ]])
    assert.same({ "", 1 }, { run.stdout, run.status })
    assert.matches("scoped[^\n]*2 tasks.*the script failed", run.stderr)
  end)
end)

describe("os.exit", function()
  it("ends the script at once with its code, whatever the workers do", function()
    for _ = 1, 10 do
      assert.same(
        { stdout = "", stderr = "", status = 3 },
        run_script([[
        local pool = luapool.fixed(4)
        pool:execute(luapool.sleep, 1000)
        pool:execute(function() while true do luapool.single():invoke(string.rep, "x", 1e5) end end)
        pool:at_fixed_rate(0, 0.0001, function() return { os.date() } end)
        luapool.sleep(math.random() * 0.01)
        os.exit(3)
      ]])
      )
    end
  end)

  it("leaves no ended thread unjoined, and no result out of a leak checker's reach", function()
    assert.same(
      { stdout = "", stderr = "", status = 3 },
      run_script([[
        local pool = luapool.single({ thread_factory = function() return { nice = 1 } end })
        Kept = pool:submit(string.rep, "x", 1e5)
        pool:close()
        luapool.sleep(0.01)
        os.exit(3)
      ]])
    )
  end)

  it("finishes the tasks first when it is asked to close", function()
    local run = run_script(THREE_TASKS .. "os.exit(3, true)")
    assert.same({ stdout = "1\n2\n3\n", stderr = "", status = 3 }, run)
  end)

  it("fails only the task that calls it, even through pcall and a coroutine", function()
    local pool = stopping.pool()
    assert.fails_with(pool:submit(os.exit, 3), "error", "os%.exit%(3%)")
    assert.fails_with(pool:submit(pcall, os.exit, true, true), "error", "os%.exit")
    assert.fails_with(
      pool:submit(function()
        coroutine.resume(coroutine.create(os.exit))
        while true do
        end
      end),
      "error",
      "os%.exit"
    )
    assert.resolves_to(pool:submit(math.abs, -1), 1)
  end)

  it("says where a task called it", function()
    local function give_up()
      os.exit(1)
    end
    local err = helpers.failure(stopping.pool():submit(function()
      give_up()
    end))
    assert.matches("give_up", err.traceback or "no traceback")
  end)

  it("fails the task when init calls it", function()
    local run = run_script([[
      local pool = luapool.single({ init = function() os.exit(3) end })
      print(pool:submit(os.time):result())
    ]])
    assert.equal(0, run.status)
    assert.matches("os.exit(3)", run.stdout, 1, true)
  end)

  it("fails a task that the script runs as the caller", function()
    assert_prints(
      "false\n",
      run_script([[
      local pool = luapool.single({ queue = 0, on_reject = "caller_runs" })
      local gate = luapool.promise()
      pool:execute(function() gate:get() end)
      print((pool:submit(function() os.exit(3) end):result()))
      gate:resolve()
    ]])
    )
  end)
end)

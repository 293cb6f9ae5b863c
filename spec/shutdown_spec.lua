local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local PATIENCE = helpers.PATIENCE

describe("shutdown", function()
  it("does not wait, and lets running and queued tasks finish", function()
    local pool, gate, running = pools.busy()
    local queued = pool:submit(pools.echo, "queued")
    assert.equal("running", pool:state())
    pool:shutdown()
    assert.equal("shutdown", pool:state())
    assert.is_false(pool:await_termination(0.01))
    gate:resolve("running")
    assert.is_true(pool:await_termination())
    assert.same({ "running", "queued" }, { running:get(0), queued:get(0) })
    assert.same({ "terminated", 0 }, { pool:state(), pool:stats().threads })
  end)

  it("still accepts from the pool's own tasks, and from no others", function()
    local pool, gate = testing.pool({ core = 1 }), luapool.promise()
    local own = pool:submit(function()
      gate:get()
      return pool:submit(pools.echo, "late"), pool:invoke(pools.echo, "nested")
    end)
    pool:shutdown()
    assert.fails_with(testing.pool():submit(pools.call, pool, "submit", pools.echo), "rejected")
    assert.equal("rejected", select(2, pool:try_submit(pools.echo)).kind)
    gate:resolve()
    local late, nested = own:get(PATIENCE)
    assert.same({ "late", "nested" }, { late:get(PATIENCE), nested })
  end)

  it("can be repeated, also on a pool that never had a worker", function()
    local pool = testing.pool()
    pool:shutdown()
    pool:shutdown()
    assert.is_true(pool:await_termination(PATIENCE))
    assert.same({ {}, true, 0 }, { pool:shutdown_now(), pool:close(), pool:prestart() })
    assert.same({ "terminated", true }, { pool:state(), pool:wait_idle(0) })
  end)

  it("passes through stop while a worker leaves, and tidying during on_terminated", function()
    local left, tidied = luapool.promise(), luapool.promise()
    local pool = pools.busy({
      on_exit = function()
        left:wait()
      end,
      on_terminated = function()
        tidied:wait()
      end,
    })
    finally(function()
      left:resolve()
      tidied:resolve()
    end)
    pool:shutdown_now()
    pool:shutdown()
    assert.equal("stop", pool:state())
    left:resolve()
    pools.await_stat(pool, "state", "tidying")
    assert.is_false(pool:await_termination(0))
    tidied:resolve()
    assert.is_true(pool:await_termination(PATIENCE))
  end)

  it("settles every accepted task when it races with submitters", function()
    for _, method in ipairs({ "shutdown", "shutdown_now" }) do
      local pool = testing.pool({ core = 1, max = 2, queue = 8, on_reject = "block" })
      local producer = testing.pool():submit(function()
        local accepted = 0
        while pcall(pool.submit, pool, math.abs, 1) do
          accepted = accepted + 1
        end
        return accepted
      end)
      helpers.eventually(function()
        return pool:stats().done > 20
      end)
      pool[method](pool)
      assert.is_true(pool:await_termination(PATIENCE))
      local stats = pool:stats()
      assert.resolves_to(producer, stats.submitted)
      assert.equal(stats.submitted, stats.done + stats.cancelled)
    end
  end)
end)

describe("shutdown_now", function()
  it("cancels running and queued tasks, and returns the queued ones oldest first", function()
    local pool, _, running = pools.busy()
    local futures = {}
    for number, priority in ipairs({ 0, 5, -5, 0 }) do
      futures[number] = pool:with({ name = "t" .. number, priority = priority }):submit(pools.echo)
    end
    local tasks = pool:shutdown_now()
    assert.equal(4, #tasks)
    for number, task in ipairs(tasks) do
      assert.same({ "t" .. number, futures[number] }, { task.name, task.future })
      assert.equal("cancelled", task.future:status())
    end
    assert.fails_with(running, "cancelled")
    assert.is_true(pool:await_termination(PATIENCE))
    assert.equal(5, pool:stats().cancelled)
  end)

  it("returns tasks that can be forwarded, run or unpacked", function()
    local pool = pools.busy()
    local original = pool:with({ context = { id = 1 } }):submit(luapool.context)
    pool:submit(luapool.thread_name)
    pool:execute(math.abs, -3)
    local tasks = pool:shutdown_now()
    local moved = tasks[1]:forward(testing.pool())
    assert.are_not.equal(original, moved)
    assert.resolves_to(moved, { id = 1 })
    assert.fails_with(original, "cancelled")
    assert.resolves_to(tasks[2]:run(), "main")
    assert.same({ math.abs, -3 }, { tasks[3]:unpack() })
  end)

  it("returns a task whose worker is still in init", function()
    local pool = testing.pool({
      init = function()
        luapool.sleep(math.huge)
      end,
    })
    pool:submit(pools.echo)
    assert.equal(1, #pool:shutdown_now())
    assert.is_true(pool:await_termination(PATIENCE))
  end)

  it("can be called by the pool's own task", function()
    local pool = testing.pool()
    assert.fails_with(pool:submit(pools.call, pool, "shutdown_now"), "cancelled")
    assert.is_true(pool:await_termination(PATIENCE))
  end)
end)

describe("close", function()
  it("waits for accepted work, as does leaving a <close> scope", function()
    local future, kept
    do
      local pool <close> = luapool.single()
      future, kept = pool:submit(luapool.sleep, 0.01), pool
    end
    assert.same({ "done", "terminated" }, { future:status(), kept:state() })
  end)

  it("stops what is left after its timeout", function()
    local pool, _, running = pools.busy()
    local queued = pool:submit(pools.echo)
    helpers.logged(function()
      local terminated = pool:close(0.05)
      assert.is_true(terminated or pool:await_termination(PATIENCE))
    end)
    assert.same({ "cancelled", "cancelled" }, { running:status(), queued:status() })
  end)

  it("is false when the pool has not terminated after twice its timeout", function()
    local left = luapool.promise()
    local pool = testing.pool({
      on_exit = function()
        left:wait()
      end,
    })
    pool:invoke(pools.echo)
    local terminated = pool:close(0.005)
    left:resolve()
    assert.is_false(terminated)
  end)

  it("does not lose a task from execute in silence", function()
    assert.matches(
      "hasty.*cancel",
      helpers.logged(function()
        local pool = pools.busy({ name = "hasty" })
        pool:execute(pools.echo)
        pool:close(0.001)
      end)
    )
  end)

  it("raises in the pool's own task instead of waiting for itself", function()
    local pool = testing.pool()
    for _, method in ipairs({ "wait_idle", "await_termination", "close" }) do
      assert.fails_with(pool:submit(pools.call, pool, method), "error", "itself")
    end
  end)

  it("lets an error leave the scope after short tasks have finished", function()
    local future
    local err = helpers.raised(function()
      local pool <close> = luapool.single()
      future = pool:submit(luapool.sleep, 0.01)
      error("leaving", 0)
    end)
    assert.same({ "leaving", "done" }, { err, future:status() })
  end)

  it("cancels and logs what is left five seconds after an error #slow", function()
    local future
    local log = helpers.logged(function()
      helpers.raised(function()
        local pool <close> = luapool.single({ name = "abandoned" })
        future = pool:submit(luapool.sleep, 600)
        error("leaving")
      end)
    end)
    assert.equal("cancelled", future:status())
    assert.matches("abandoned.*cancel", log)
  end)
end)

describe("a pool whose last handle is collected", function()
  local function abandon(options, task, ...)
    local ended = luapool.promise()
    options.on_terminated = function()
      ended:resolve()
    end
    return ended, luapool.new(options):submit(task, ...)
  end

  local function collect_until(ended)
    assert.eventually(function()
      collectgarbage()
      return ended:wait(0)
    end)
  end

  it("finishes its work and terminates, and the collector does not wait", function()
    local gate = luapool.promise()
    local ended, future = abandon({}, pools.wait_at, gate)
    collectgarbage()
    collectgarbage()
    assert.is_false(ended:wait(0))
    gate:resolve("finished")
    assert.resolves_to(future, "finished")
    collect_until(ended)
  end)

  it("terminates although its worker holds a handle to it", function()
    collect_until(abandon({}, function()
      local worker = luapool.worker()
      worker.state.pool = worker.pool
    end))
  end)

  it("terminates although its rejection handler names it", function()
    local ended = luapool.promise()
    local function make()
      local pool
      pool = luapool.new({
        on_terminated = function()
          ended:resolve()
        end,
      })
      pool:configure({
        on_reject = function()
          return pool:stats()
        end,
      })
    end
    make()
    collect_until(ended)
  end)
end)

describe("the end of the script", function()
  it("finishes accepted work, subtasks and hooks first", function()
    local run = helpers.run_script([[
      pool = luapool.single({
        on_exit = function() print("exit") end,
        on_terminated = function() print("terminated") end,
      })
      pool:execute(function()
        luapool.sleep(0.05)
        pool:execute(print, "subtask")
      end)
      pool:execute(print, "queued")
    ]])
    assert.same({ stdout = "queued\nsubtask\nexit\nterminated\n", stderr = "", status = 0 }, run)
  end)

  it("lets a task hand work to another pool, whichever was made first", function()
    local run = helpers.run_script([[
      local older, middle, newer = luapool.single(), luapool.single(), luapool.single()
      middle:execute(function()
        luapool.sleep(0.05)
        older:invoke(print, "older")
        newer:invoke(print, "newer")
      end)
    ]])
    assert.same({ stdout = "older\nnewer\n", stderr = "", status = 0 }, run)
  end)

  it("finishes accepted work after an uncaught error, and on os.exit with close", function()
    for ending, status in pairs({ ["error('boom')"] = 1, ["os.exit(3, true)"] = 3 }) do
      local run = helpers.run_script([[
        luapool.single():execute(function() luapool.sleep(0.05) print("finished") end)
      ]] .. ending)
      assert.same({ "finished\n", status }, { run.stdout, run.status })
    end
  end)

  it("says after two seconds what it is waiting for #slow", function()
    local run = helpers.run_script([[
      luapool.single({ name = "reports" }):with({ name = "render" }):execute(luapool.sleep, 2.5)
    ]])
    assert.matches("^luapool: waiting[^\n]*reports[^\n]*render[^\n]*\n$", run.stderr)
    assert.equal(0, run.status)
  end)

  it("finishes the work of a pool that a task made", function()
    local run = helpers.run_script([[
      luapool.single():execute(function()
        luapool.single():execute(function() luapool.sleep(0.05) print("inner") end)
      end)
    ]])
    assert.same({ stdout = "inner\n", stderr = "", status = 0 }, run)
  end)
end)

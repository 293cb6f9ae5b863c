local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local PATIENCE = helpers.PATIENCE

local function report_of(source)
  local run = helpers.run_script("local pool = luapool.single(); " .. source)
  assert.equal(0, run.status, run.stderr)
  return run.stderr
end

describe("a failure that nobody looked at", function()
  local function reporting()
    local reports = luapool.channel()
    local function on_error(err)
      reports:send(err)
    end
    return testing.pool({ core = 1, on_error = on_error }), reports
  end

  it("is reported at once for execute, with its origin", function()
    local pool, reports = reporting()
    pool:execute(error, { code = 7 })
    local err = reports:receive(PATIENCE)
    assert.same({ true, { code = 7 } }, { luapool.is_error(err), err.value })
    assert.matches("unobserved_spec.lua:%d+$", err.origin)
  end)

  it("is logged with its origin also if no Lua code raised it", function()
    local report = report_of([[
      pool:with({ time_limit = 0.001 }):submit(luapool.sleep, 60):wait()
    ]])
    assert.matches("%[time_limit, .*, from [^,]*script.lua:1%]", report)
  end)

  it("is reported when its future is collected, and not before", function()
    local pool, reports = reporting()
    local futures = { pool:submit(error, "boom") }
    futures[1]:wait()
    collectgarbage()
    assert.is_nil((reports:receive(0.01)))
    futures[1] = nil
    collectgarbage()
    assert.equal("boom", reports:receive(PATIENCE).value)
  end)

  it("is reported at exit before its pool terminates", function()
    assert.equal(
      "boom terminated",
      helpers.output_of([[
        -- This finalizer runs after the pool's, and gives that time to terminate.
        Pause = setmetatable({}, { __gc = function() luapool.sleep(0.05) end })
        Pool = luapool.single({
          on_error = function(err) print(err.value) end,
          on_terminated = function() print("terminated") end,
        })
        Failed = Pool:submit(error, "boom", 0)
        Failed:wait()
        Pool:invoke(type, 1)
        Pool:invoke(type, 1) -- by when the worker has let go of the failed task
      ]])
    )
  end)

  it("is reported when it happens after its future was collected", function()
    local pool, reports = reporting()
    local gate = luapool.promise()
    pool:submit(function()
      error(gate:get())
    end)
    collectgarbage()
    gate:resolve(42)
    assert.equal(42, reports:receive(PATIENCE).value)
  end)

  it("is reported when a worker that has gone idle dropped the future", function()
    local pool, reports = reporting()
    pool:invoke(function()
      pool:submit(error, "dropped"):wait()
    end)
    assert.equal("dropped", reports:receive(PATIENCE).value)
  end)

  it("is reported when an idle worker's last task left it in a global, and forked", function()
    local output = helpers.output_of([[
      local reports = luapool.channel()
      local reporting = luapool.single({ on_error = function(err) reports:send(err.value) end })
      reporting:invoke(function()
        lost = luapool.fork(error, "dropped")
        lost:wait()
        local function part(i) return math.abs(i) end
        for i = 1, 50 do luapool.fork(part, i):get() end
      end)
      print((reports:receive(20)))
    ]])
    assert.equal("dropped", output)
  end)

  it("is logged once at exit, with its traceback", function()
    local report = report_of([[
      local function explode() error("boom") end
      kept = pool:submit(function() explode() end)
    ]])
    assert.equal(1, pools.count(report, "ERROR"))
    assert.matches("boom.*pool%-1%-thread%-1.*script.lua:2.*explode", report)
  end)

  it("is still reported after wait, status and a get that timed out", function()
    assert.matches(
      "boom",
      report_of([[
      local gate = luapool.promise()
      local future = pool:submit(function() gate:get() error("boom") end)
      future:result(0)
      gate:resolve()
      future:wait()
      future:status()
      tostring(future)
    ]])
    )
  end)

  it("goes to on_error at exit, even after the pool was closed", function()
    for _, ending in ipairs({ "", "pool:close()", "pool:close() kept = nil collectgarbage()" }) do
      local run = helpers.run_script([[
        local pool = luapool.single({ on_error = function(err) print("got", err.value) end })
        kept = pool:submit(error, "boom")
      ]] .. ending)
      assert.same({ stdout = "got\tboom\n", stderr = "", status = 0 }, run)
    end
  end)

  it("is reported for a promise, and for a task that expired", function()
    assert.matches("broken", report_of([[luapool.promise():fail("broken")]]))
    assert.matches(
      "expired",
      report_of([[
      pool:execute(luapool.sleep, 0.05)
      pool:with({ expires = 0 }):submit(print)
    ]])
    )
  end)

  it("is reported once when it has passed through another task", function()
    assert.equal(
      1,
      pools.count(
        report_of([[
      pool:submit(function() pool:invoke(error, "boom") end)
    ]]),
        "ERROR"
      )
    )
  end)

  it("is reported whatever the log level", function()
    assert.matches(
      "boom",
      report_of([[
      luapool.log.configure({ level = "error" })
      pool:execute(error, "boom")
    ]])
    )
  end)

  it("is not reported once any state has fetched it, nor is a cancellation", function()
    assert.equal(
      "",
      report_of([[
      pool:submit(error, "result"):result()
      pcall(pool.invoke, pool, error, "get")
      pool:invoke(function(future) future:result() end, pool:submit(error, "elsewhere"))
      pool:execute(luapool.sleep, 0.01)
      pool:submit(print):cancel()
      luapool.promise()
    ]])
    )
  end)
end)

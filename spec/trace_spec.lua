local cjson = require("cjson")
local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local operating = require("spec.support.operating")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

--- The tasks of a trace in a list and by name, each with the name of its row.
local function read_trace(path)
  local text, rows, tasks, by_name = helpers.read_file(path), {}, {}, {}
  assert.is_number(utf8.len(text))
  assert.not_matches("[\0-\9\11-\31]", text) -- cjson would let these pass
  for _, event in ipairs(cjson.decode(text).traceEvents) do
    if event.name == "thread_name" and event.ph == "M" then
      rows[event.tid] = event.args.name
    elseif event.ph == "X" then
      event.row = rows[event.tid]
      tasks[#tasks + 1], by_name[event.name] = event, event
    end
  end
  return tasks, by_name
end

local function traced(work)
  local scratch <close> = helpers.scratch()
  do
    local _ <close> = luapool.trace(scratch.file("trace.json"))
    work(scratch.file("trace.json"))
  end
  return read_trace(scratch.file("trace.json"))
end

local function named(pool, name)
  return pool:with({ name = name })
end

describe("luapool.trace", function()
  it("is valid with no tasks", function()
    assert.same({}, (traced(function() end)))
  end)

  it("has a named row for each thread", function()
    local _, tasks = traced(function()
      local pool, other = testing.pool({ name = "io", core = 2 }), testing.pool({ name = "cpu" })
      named(pool, "a"):invoke(pools.echo)
      named(pool, "b"):invoke(pools.echo)
      named(other, "c"):invoke(pools.echo)
    end)
    assert.same(
      { "io-thread-1", "io-thread-2", "cpu-thread-1" },
      { tasks.a.row, tasks.b.row, tasks.c.row }
    )
    assert.equal("cpu", tasks.c.args.pool)
  end)

  it("gives each task's start, duration and wait in microseconds", function()
    local began = luapool.now()
    local _, tasks = traced(function()
      local pool, gate = pools.busy()
      named(pool, "first"):submit(luapool.sleep, 0.02)
      local second = named(pool, "second"):submit(pools.echo)
      gate:resolve()
      second:get()
    end)
    assert.is_true(tasks.first.dur >= 20000 and tasks.second.args.wait_us >= 20000)
    assert.is_true(tasks.second.ts >= tasks.first.ts + tasks.first.dur - 0.01)
    assert.is_true(tasks.second.ts <= (luapool.now() - began) * 1e6)
  end)

  it("gives each task's outcome, whether or not it started", function()
    local _, tasks = traced(function()
      local pool, gate = testing.pool({ core = 1 }), luapool.promise()
      local running = helpers.hold(named(pool, "interrupted"), gate)
      named(pool, "dropped"):submit(pools.echo):cancel()
      helpers.failure(pool:with({ name = "expired", expires = 0.001 }):submit(pools.echo))
      running:interrupt()
      helpers.failure(named(pool, "raised"):submit(error, "boom"))
      helpers.failure(pool:with({ name = "slow", time_limit = 0.01 }):submit(pools.wait_at, gate))
      named(pool, "fine"):invoke(pools.echo)
    end)
    local outcomes = {}
    for name, task in pairs(tasks) do
      outcomes[name] = task.args.outcome
    end
    assert.same({
      interrupted = "cancelled",
      dropped = "cancelled",
      expired = "failed",
      raised = "failed",
      slow = "failed",
      fine = "done",
    }, outcomes)
  end)

  it("puts a nested task inside its parent, and one that the caller ran on its row", function()
    local _, tasks = traced(function()
      local pool = testing.pool({ core = 1 })
      named(pool, "parent"):invoke(function()
        named(pool, "child"):invoke(os.time)
      end)
      named(pools.full("caller_runs"), "inline"):invoke(pools.echo)
    end)
    local parent, child = tasks.parent, tasks.child
    assert.equal(parent.tid, child.tid)
    assert.is_true(child.ts >= parent.ts and child.ts + child.dur <= parent.ts + parent.dur)
    assert.equal("main", tasks.inline.row)
  end)

  it("holds a task as soon as get has returned, and none from before or after", function()
    local pool = testing.pool({ core = 2 })
    for _ = 1, 20 do
      pool:invoke(pools.echo)
      assert.equal(1, #traced(function()
        pool:invoke(pools.echo)
      end))
    end
  end)

  it("begins a task that was already running at the start of the trace", function()
    local _, gate, held = pools.busy()
    local tasks = traced(function()
      gate:resolve()
      held:get()
    end)
    assert.equal(0, tasks[1].ts)
  end)

  it("stays valid with odd names of pools, threads and tasks", function()
    local tasks = traced(function()
      for _, name in ipairs(operating.ODD_NAMES) do
        local pool = testing.pool({ name = name, thread_factory = operating.naming(name) })
        named(pool, name):invoke(pools.echo)
      end
    end)
    for i, name in ipairs(operating.ODD_NAMES) do
      local shown = utf8.len(name) and name or tasks[i].name
      assert.same({ shown, shown, shown }, { tasks[i].name, tasks[i].row, tasks[i].args.pool })
    end
  end)

  it("streams to its file while it is open", function()
    assert.equal(1, #traced(function(path)
      named(testing.pool(), "early"):invoke(pools.echo)
      operating.await_text(function()
        return helpers.read_file(path)
      end, "early")
    end))
  end)

  it("loses none of more tasks than it can buffer", function()
    assert.equal(20000, #traced(function()
      local pool = testing.pool({ core = 2, on_reject = "block" })
      for _ = 1, 20000 do
        pool:execute(os.time)
      end
      pool:wait_idle()
    end))
  end)

  for ending, source in pairs({ ["ends"] = "", ["fails"] = 'error("boom")' }) do
    it(
      ("is completed, after the last tasks, when a script %s with it open"):format(ending),
      function()
        local scratch <close> = helpers.scratch()
        helpers.run_script(([[
        luapool.trace(%q)
        collectgarbage()
        local pool = luapool.single()
        for _ = 1, 5 do pool:execute(luapool.sleep, 0.01) end
      ]]):format(scratch.file("trace.json")) .. source)
        assert.equal(5, #read_trace(scratch.file("trace.json")))
      end
    )
  end

  it("refuses a second trace while one is open", function()
    traced(function(path)
      assert.matches("another trace", helpers.raised(luapool.trace, path))
    end)
  end)

  it("logs a full disk once, and the pool carries on", function()
    local pool = testing.pool({ on_reject = "block" })
    local log = helpers.logged(function()
      local _ <close> = luapool.trace("/dev/full")
      for _ = 1, 2000 do
        pool:execute(os.time)
      end
      pool:wait_idle()
    end)
    assert.equal(2000, pool:stats().done)
    assert.matches("^[^\n]*ERROR[^\n]*/dev/full: No space left on device\n$", log)
  end)

  it("logs a full disk that shows only when it is closed", function()
    assert.matches(
      "/dev/full: No space",
      helpers.logged(function()
        luapool.trace("/dev/full"):close()
      end)
    )
  end)

  it("logs an unwritable path, and the pool carries on", function()
    local scratch <close> = helpers.scratch()
    local log = helpers.logged(function()
      local _ <close> = luapool.trace(scratch.file("missing/trace.json"))
      assert.resolves_to(testing.pool():submit(pools.echo, 1), 1)
    end)
    assert.matches("ERROR.*missing/trace%.json: No such file", log)
  end)
end)

describe("the percentiles of a pool", function()
  it("are within 5% of those of the times that a trace records", function()
    helpers.seed("percentiles")
    local pool = testing.pool({ core = 8 })
    local tasks = traced(function()
      for _ = 1, 400 do
        pool:submit(luapool.sleep, 10 ^ (-4 + 2.5 * math.random()))
      end
      pool:wait_idle()
    end)
    local times = { run = {}, wait = {} }
    for i, task in ipairs(tasks) do
      times.run[i], times.wait[i] = task.dur / 1e6, task.args.wait_us / 1e6
    end
    for kind, exact in pairs(times) do
      table.sort(exact)
      local given = pool:stats()[kind]
      assert.equal(400, given.count)
      for key, rank in pairs({ p50 = 200, p95 = 380, p99 = 396, max = 400 }) do
        assert.near(exact[rank], given[key], 0.05 * exact[rank], kind .. " " .. key)
      end
    end
  end)
end)

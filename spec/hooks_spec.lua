local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local PATIENCE = helpers.PATIENCE

local function raise(message)
  return function()
    error(message, 0)
  end
end

local function worker_state()
  return luapool.worker().state
end

--- A pool, and a channel of the messages that its on_error gets.
local function reporting(options)
  local reports = luapool.channel()
  options.on_error = function(err)
    reports:send(err.message)
  end
  return testing.pool(options), reports
end

describe("hooks", function()
  it("run in order around a worker's life and its tasks", function()
    local events = luapool.channel()
    local function note(event)
      return function(subject)
        events:send(event .. " " .. (subject and subject.name or "-"))
      end
    end
    local pool = testing.pool({
      core = 1,
      thread_factory = "w%d",
      init = note("init"),
      before = note("before"),
      after = note("after"),
      on_exit = note("exit"),
      on_terminated = note("terminated"),
    })
    pool:with({ name = "job" }):execute(note("task"))
    pool:close()
    local expected = { "init w1", "before job", "task -", "after job", "exit w1", "terminated -" }
    assert.same(expected, pools.drain(events))
  end)

  it("are told where their task was submitted", function()
    local origins = luapool.channel()
    local pool = testing.pool({
      before = function(task)
        origins:send(task.origin)
      end,
    })
    local _, line = pool:invoke(math.abs, 1), debug.getinfo(1, "l").currentline
    assert.matches("hooks_spec.lua:" .. line .. "$", origins:receive(PATIENCE))
  end)

  for _, hook in ipairs({
    "init",
    "on_exit",
    "before",
    "after",
    "on_error",
    "on_terminated",
    "thread_factory",
  }) do
    it("raise when the pool is made if " .. hook .. " cannot be copied", function()
      local connection, count = coroutine.create(print), #luapool.pools()
      local err = helpers.raised(luapool.new, {
        [hook] = function()
          return connection
        end,
      })
      assert.equal("transfer", err.kind)
      assert.matches(hook .. ".*connection.*coroutine", err.message)
      assert.is_true(#luapool.pools() <= count)
    end)
  end
end)

describe("init", function()
  it("sets globals that last for the worker", function()
    local pool = testing.pool({ core = 1, init = load("GREETING = 'hello'") })
    assert.equal("hello", pool:invoke(load("return GREETING")))
    pool:invoke(load("GREETING = 'changed'"))
    assert.equal("hello", pool:invoke(load("return GREETING")))
  end)

  it("sets globals that the other hooks see", function()
    local source = "require('luapool').log.info(GREETING)"
    local log = helpers.logged(function()
      local options = { before = load(source), after = load(source), on_exit = load(source) }
      options.init = load("GREETING = 'hello'")
      local pool <close> = luapool.single(options)
      pool:invoke(pools.echo)
    end)
    assert.equal(3, pools.count(log, "hello"))
  end)

  it("fails every waiting task with its cause, and skips on_exit", function()
    local gate, exits = luapool.promise(), luapool.counter()
    local pool = testing.pool({
      core = 2,
      init = function()
        gate:wait()
        error("no database")
      end,
      on_exit = function()
        exits:add()
      end,
    })
    local futures = {}
    for i = 1, 5 do
      futures[i] = pool:submit(pools.echo)
    end
    helpers.logged(function()
      gate:resolve()
      for _, future in ipairs(futures) do
        assert.fails_with(future, "error", "no database")
      end
      pool:close()
    end)
    assert.same({ 0, 5 }, { exits:get(), pool:stats().failed })
  end)

  it("shows where it raised", function()
    local function connect()
      error({ code = 111 })
    end
    local err = helpers.failure(testing.pool({ init = connect }):submit(pools.echo))
    assert.matches("hooks_spec.lua:%d+", err.traceback)
    assert.same({ code = 111 }, err.value)
  end)

  it("is reported when it fails with no task waiting, and is not retried in a loop", function()
    local pool, reports = reporting({ core = 1, init = raise("no database") })
    pool:prestart()
    assert.matches("no database", reports:receive(PATIENCE))
    pools.await_stat(pool, "threads", 0)
  end)

  it("does not leave a blocked submitter waiting when it fails", function()
    local pool = testing.pool({ max = 1, queue = 0, on_reject = "block", init = raise("broken") })
    local futures = {}
    for i = 1, 5 do
      futures[i] = pool:submit(pools.echo)
    end
    for _, future in ipairs(futures) do
      assert.fails_with(future, "error", "broken")
    end
  end)
end)

describe("on_exit", function()
  for reason, options in pairs({
    ["has been idle"] = { core = 0, keep_alive = 0 },
    ["has run max_tasks"] = { max_tasks = 1 },
  }) do
    it("sees the state of a worker that " .. reason, function()
      local seen = luapool.promise()
      options.on_exit = function(worker)
        seen:resolve(worker.state.note)
      end
      testing.pool(options):invoke(function()
        luapool.worker().state.note = "left behind"
      end)
      assert.resolves_to(seen, "left behind")
    end)
  end

  it("is not interrupted by shutdown_now", function()
    local entered, finished = luapool.promise(), luapool.promise()
    local pool = pools.busy({
      on_exit = function()
        entered:resolve()
        luapool.sleep(0.02)
        finished:resolve()
      end,
    })
    pool:shutdown_now()
    entered:wait(PATIENCE)
    pool:shutdown_now()
    pool:await_termination(PATIENCE)
    assert.equal("done", finished:status())
  end)

  it("cannot keep a pool that was shut down alive by submitting to it", function()
    local pool, reports = reporting({
      on_exit = function(worker)
        worker.pool:execute(math.abs, 1)
      end,
    })
    pool:invoke(pools.echo)
    pool:shutdown()
    assert.is_true(pool:await_termination(testing.timeout))
    assert.matches("shut down", reports:receive(0))
  end)

  it("is reported when it raises, before the pool terminates", function()
    local pool, reports = reporting({ on_exit = raise("cannot disconnect") })
    pool:invoke(pools.echo)
    assert.is_true(pool:close(PATIENCE))
    assert.matches("cannot disconnect", reports:receive(0))
  end)
end)

describe("before and after", function()
  it("are one copy per worker, whose shared upvalues last", function()
    local begun, seen = 0, luapool.channel()
    local pool = testing.pool({
      core = 1,
      max_tasks = 2,
      before = function()
        begun = begun + 1
      end,
      after = function()
        seen:send(begun)
      end,
    })
    for _ = 1, 3 do
      pool:invoke(pools.echo)
    end
    assert.same({ 1, 2, 1 }, pools.drain(seen))
  end)

  it("give after the error or nil, and the task's context", function()
    local seen = luapool.channel()
    local view = testing
      .pool({
        after = function(_, err)
          seen:send({
            id = luapool.context().id,
            value = luapool.is_error(err) and err.value or err,
          })
        end,
      })
      :with({ context = { id = 1 } })
    view:invoke(pools.echo)
    helpers.failure(view:submit(error, "boom"))
    assert.same({ { id = 1 }, { id = 1, value = "boom" } }, pools.drain(seen))
  end)

  it("tell after of an interrupted task", function()
    local seen = luapool.promise()
    local _, _, future = pools.busy({
      after = function(_, err)
        seen:resolve(err.kind)
      end,
    })
    future:interrupt()
    assert.resolves_to(seen, "cancelled")
  end)

  it("fail the task without running it when before raises", function()
    local runs = luapool.counter()
    local future = testing.pool({ before = raise("denied") }):submit(pools.call, runs, "add")
    assert.fails_with(future, "error", "denied")
    assert.equal(0, runs:get())
  end)

  it("keep the result and report it when after raises", function()
    local pool, reports = reporting({ after = raise("no metrics") })
    assert.resolves_to(pool:submit(pools.echo, 1), 1)
    assert.matches("no metrics", reports:receive(PATIENCE))
  end)

  it("run around a nested task too", function()
    local events = luapool.channel()
    local pool = testing.pool({
      core = 1,
      before = function(task)
        events:send("<" .. task.name)
      end,
      after = function(task)
        events:send(task.name .. ">")
      end,
    })
    pool:with({ name = "a" }):invoke(pools.call, pool:with({ name = "b" }), "invoke", pools.echo)
    assert.same({ "<a", "<b", "b>", "a>" }, pools.drain(events))
  end)
end)

describe("on_error and on_terminated", function()
  it("are one copy per pool, so a counter in an upvalue counts right", function()
    local failures, total = 0, luapool.promise()
    local pool = testing.pool({
      core = 3,
      on_error = function()
        failures = failures + 1
      end,
      on_terminated = function()
        total:resolve(failures)
      end,
    })
    for _ = 1, 200 do
      pool:execute(error, "boom")
    end
    pool:close()
    assert.equal(200, total:get(0))
  end)

  it("log both errors when on_error raises", function()
    local log = helpers.logged(function()
      local pool <close> = luapool.single({ on_error = raise("pager is down") })
      pool:execute(error, "boom")
    end)
    assert.matches("pager is down", log)
    assert.matches("boom", log)
  end)

  it("log it when on_terminated raises, and the pool terminates", function()
    assert.matches(
      "untidy",
      helpers.logged(function()
        assert.is_true(testing.pool({ on_terminated = raise("untidy") }):close(PATIENCE))
      end)
    )
  end)

  it("let on_error submit to its own pool and wait for the result", function()
    local retried = luapool.promise()
    testing
      .pool({
        core = 1,
        on_error = function(err)
          retried:resolve(luapool.pool(err.pool):invoke(string.upper, err.value))
        end,
      })
      :execute(error, "again")
    assert.resolves_to(retried, "AGAIN")
  end)
end)

describe("worker()", function()
  it("is nil outside workers", function()
    assert.is_nil(luapool.worker())
  end)

  it("has the worker's name, index and pool", function()
    local pool = testing.pool({ thread_factory = "w%d" })
    assert.resolves_to(
      pool:submit(function()
        local worker = luapool.worker()
        return worker.name, worker.index, worker.pool
      end),
      "w1",
      1,
      pool
    )
  end)

  it("has a state of its own for each worker, which init can fill", function()
    local pool = testing.pool({
      core = 2,
      init = function(worker)
        worker.state.owner = worker.index
      end,
    })
    assert.same({ owner = 1 }, pool:invoke(worker_state))
    assert.same({ owner = 2 }, pool:invoke(worker_state))
  end)

  it("has its state finalized before the pool terminates", function()
    local finalized = luapool.promise()
    local pool = testing.pool()
    pool:invoke(function()
      luapool.worker().state.connection = setmetatable({}, {
        __gc = function()
          finalized:resolve()
        end,
      })
    end)
    pool:close()
    assert.equal("done", finalized:status())
  end)

  it("has a random seed of its own", function()
    local pool, seen = testing.pool({ core = 1, max_tasks = 1 }), {}
    for _ = 1, 10 do
      local number = pool:invoke(math.random, 0)
      assert.is_nil(seen[number])
      seen[number] = true
    end
  end)
end)

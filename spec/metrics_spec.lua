local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local operating = require("spec.support.operating")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local sample = operating.sample

describe("luapool.metrics", function()
  local function hold_odd_names(gate)
    for _, name in ipairs(operating.ODD_NAMES) do
      local pool = testing.pool({ name = name, core = 2, thread_factory = operating.naming(name) })
      helpers.hold(pool:with({ name = name }), gate)
      helpers.hold(pool:with({ name = name }), gate)
    end
  end

  local function assert_no_series_twice(text)
    local seen = {}
    for series in text:gmatch("\n(luapool_[^\n]*) [^ \n]+%f[\n]") do
      assert.is_nil(seen[series], series)
      seen[series] = true
    end
    assert.is_not_nil(next(seen))
  end

  it("gives a pool's figures under its name", function()
    local pool, gate = pools.busy({ name = "orders", queue = 2, on_reject = "discard" })
    pool:submit(pools.echo):cancel()
    local failing = pool:submit(error)
    pool:submit(pools.echo)
    pool:submit(pools.echo)
    local busy = luapool.metrics()
    gate:resolve()
    helpers.failure(failing)
    pool:wait_idle()
    local idle = luapool.metrics()
    assert.equal(1, sample(busy, 'luapool_threads_active{pool="orders"}'))
    assert.equal(2, sample(busy, 'luapool_queue_length{pool="orders"}'))
    assert.equal(0, sample(idle, 'luapool_queue_length{pool="orders"}'))
    assert.equal(4, sample(idle, 'luapool_tasks_submitted_total{pool="orders"}'))
    assert.equal(1, sample(idle, 'luapool_tasks_rejected_total{pool="orders"}'))
    for outcome, count in pairs({ done = 2, failed = 1, cancelled = 1 }) do
      local series = 'luapool_tasks_completed_total{pool="orders",outcome="%s"}'
      assert.equal(count, sample(idle, series:format(outcome)))
    end
  end)

  it("gives times in seconds, as summaries", function()
    local pool = testing.pool({ name = "orders" })
    pool:invoke(luapool.sleep, 0.01)
    pool:invoke(luapool.sleep, 0.01)
    local text, run = luapool.metrics(), pool:stats().run
    assert.matches("# TYPE luapool_task_run_seconds summary\n", text, 1, true)
    assert.equal(2, sample(text, 'luapool_task_run_seconds_count{pool="orders"}'))
    assert.near(2 * run.mean, sample(text, 'luapool_task_run_seconds_sum{pool="orders"}'), 1e-9)
    assert.near(
      run.p50,
      sample(text, 'luapool_task_run_seconds{pool="orders",quantile="0.5"}'),
      1e-9
    )
  end)

  it("spells an unbounded size as +Inf", function()
    local huge = math.huge
    testing.pool({ name = "orders", core = 1, max = huge, queue = huge, growth = "eager" })
    assert.matches('luapool_threads_max{pool="orders"} +Inf\n', luapool.metrics(), 1, true)
    assert.matches('luapool_queue_capacity{pool="orders"} +Inf\n', luapool.metrics(), 1, true)
  end)

  it("works from a task, and leaves out terminated pools", function()
    testing.pool({ name = "gone" }):close()
    local text = testing.pool({ name = "orders" }):invoke(luapool.metrics)
    assert.equal(1, sample(text, 'luapool_threads_active{pool="orders"}'))
    assert.not_matches('pool="gone"', text)
  end)

  it("escapes odd names into valid UTF-8, with no series twice", function()
    local gate = luapool.promise()
    hold_odd_names(gate)
    local text = luapool.metrics()
    gate:resolve()
    assert.is_number(utf8.len(text))
    assert.equal(2, sample(text, [[luapool_threads{pool="say \"hi\""}]]))
    assert.equal(2, sample(text, [[luapool_threads{pool="100% %s %d"}]]))
    assert.equal(2, sample(text, [[luapool_threads{pool="café 日本 🙂"}]]))
    assert_no_series_twice(text)
  end)

  it("has no series twice while a pool is ending beside its namesake", function()
    local old, gate = pools.busy({ name = "orders" })
    old:shutdown()
    testing.pool({ name = "orders" })
    assert_no_series_twice(luapool.metrics())
    gate:resolve()
  end)

  describe("passes promtool's check", function()
    local function assert_passes(text)
      if helpers.shell("command -v promtool").status ~= 0 then
        return pending("promtool is not installed")
      end
      local run = helpers.shell("promtool check metrics", text)
      assert.same({ stdout = "", stderr = "", status = 0 }, run)
    end

    it("with no pools", function()
      assert_passes(helpers.run_script("io.write(luapool.metrics())").stdout)
    end)

    it("with unused, unbounded and oddly named pools, threads and tasks", function()
      local gate = luapool.promise()
      testing.pool({ queue = math.huge })
      testing.pool():invoke(pools.echo)
      hold_odd_names(gate)
      local text = luapool.metrics()
      gate:resolve()
      assert_passes(text)
    end)
  end)
end)

describe("luapool.monitor", function()
  local SUBMITTED = 'luapool_tasks_submitted_total{pool="orders"}'

  local function await_submitted(path, count)
    helpers.eventually(function()
      local exists, text = pcall(helpers.read_file, path)
      return exists and sample(text, SUBMITTED) == count
    end, "the monitor file")
  end

  it("writes the file at once and keeps it up to date", function()
    local scratch <close> = helpers.scratch()
    local pool, path = testing.pool({ name = "orders" }), scratch.file("pools.prom")
    local job <close> = luapool.monitor({ file = path, interval = 0.01 })
    assert.equal(0, sample(helpers.read_file(path), SUBMITTED))
    pool:invoke(pools.echo)
    await_submitted(path, 1)
    assert.matches("monitor.*running", tostring(job))
  end)

  it("replaces the file, so that a reader always has a whole one", function()
    local scratch <close> = helpers.scratch()
    local pool, path = testing.pool({ name = "orders" }), scratch.file("pools.prom")
    local _ <close> = luapool.monitor({ file = path, interval = 0.001 })
    local slow_reader <close> = assert(io.open(path))
    for count = 1, 20 do
      pool:invoke(pools.echo)
      helpers.eventually(function()
        local text = helpers.read_file(path)
        assert.equal(pools.count(luapool.metrics(), "# TYPE"), pools.count(text, "# TYPE"))
        return sample(text, SUBMITTED) == count
      end)
    end
    assert.equal(0, sample(slow_reader:read("a"), SUBMITTED))
  end)

  it("writes the last figures when it is closed", function()
    local scratch <close> = helpers.scratch()
    local pool, path = testing.pool({ name = "orders" }), scratch.file("pools.prom")
    local job = luapool.monitor({ file = path, interval = 3600 })
    pool:invoke(pools.echo)
    job:close()
    assert.equal(1, sample(helpers.read_file(path), SUBMITTED))
  end)

  it("leaves no temporary file, whenever it is closed", function()
    local scratch <close> = helpers.scratch()
    for round = 1, 60 do
      local _ <close> = luapool.monitor({ file = scratch.file("pools.prom"), interval = 1e-6 })
      luapool.sleep(0.002 + round * 5e-5)
    end
    assert.equal("pools.prom\n", helpers.shell("ls -A " .. scratch.path).stdout)
  end)

  it("does not put a file in the place of a pipe or a device", function()
    local scratch <close> = helpers.scratch()
    local path = scratch.file("pipe")
    assert(os.execute("mkfifo " .. path))
    local log = helpers.logged(function()
      luapool.monitor({ file = path }):close()
    end)
    assert.is_true(os.execute("test -p " .. path))
    assert.matches(path, log, 1, true)
  end)

  it("logs an unwritable path once, and writes as soon as it can", function()
    local scratch <close> = helpers.scratch()
    local pool, path = testing.pool({ name = "orders" }), scratch.file("later/pools.prom")
    local log = helpers.logged(function()
      local _ <close> = luapool.monitor({ file = path, interval = 0.002 })
      assert.resolves_to(pool:submit(luapool.sleep, 0.05))
      assert(os.execute("mkdir " .. scratch.file("later")))
      await_submitted(path, 1)
    end)
    assert.matches(path .. ": No such file or directory", log, 1, true)
    assert.equal(1, pools.count(log, "ERROR"))
  end)

  it("logs a disk with no room, keeps the last good file, and the pool carries on", function()
    local scratch <close> = helpers.scratch()
    local path = scratch.file("pools.prom", "old")
    local script = scratch.file(
      "script.lua",
      ([[
      local luapool = require("luapool")
      local job <close> = luapool.monitor({ file = %q, interval = 3600 })
      print(luapool.single():invoke(string.upper, "alive"))
    ]]):format(path)
    )
    -- The limit on file size does not apply to the pipe.
    local command = "(trap '' XFSZ; ulimit -f 0; exec %s %s 2>&1) | cat"
    local run = helpers.shell(command:format(helpers.LUA, script))
    assert.matches("ERROR.*pools%.prom: File too large.*ALIVE", run.stdout)
    assert.equal("old", helpers.read_file(path))
    assert.equal("pools.prom\nscript.lua\n", helpers.shell("ls -A " .. scratch.path).stdout)
  end)

  it("lets the program end while it runs", function()
    local scratch <close> = helpers.scratch()
    local run = helpers.run_script(("luapool.monitor({ file = %q })"):format(scratch.file("m")))
    assert.same({ stdout = "", stderr = "", status = 0 }, run)
  end)

  it("refuses wrong options", function()
    assert.matches("file must be", helpers.raised(luapool.monitor, {}))
    assert.matches("'path'", helpers.raised(luapool.monitor, { path = "m" }))
    assert.matches(
      "interval must be",
      helpers.raised(luapool.monitor, { file = "m", interval = 0 })
    )
  end)
end)

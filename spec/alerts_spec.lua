local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local operating = require("spec.support.operating")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

describe("alerts", function()
  local function alerting(options)
    local alerts = luapool.channel()
    options.name = "orders"
    options.on_alert = function(alert)
      alerts:send(alert)
    end
    local pool, gate = pools.busy(options)
    return pool, gate, function()
      return assert(alerts:receive(helpers.PATIENCE))
    end
  end

  local function submit(pool, count)
    for _ = 1, count do
      pool:submit(pools.echo)
    end
  end

  -- Stuck tasks are looked at last, so this alert comes after any other that is due.
  local function assert_no_other_alert(pool, next_alert, thresholds)
    thresholds.stuck = 0.15
    pool:configure({ alerts = thresholds })
    assert.equal("stuck", next_alert().kind)
  end

  it("tell when the queue reaches a share of its capacity", function()
    local pool, _, next_alert = alerting({ queue = 10, alerts = { queue = 0.8 } })
    submit(pool, 8)
    assert.same({
      kind = "queue",
      pool = "orders",
      value = 0.8,
      threshold = 0.8,
      message = "pool orders: its queue has held 8 of 10 tasks",
    }, next_alert())
  end)

  it("take a share that floating point puts a hair above the count", function()
    local pool, _, next_alert = alerting({ queue = 100, alerts = { queue = 0.55 } })
    submit(pool, 55)
    pool:configure({ alerts = { queue = 0.55, stuck = 0.15 } })
    assert.equal("queue", next_alert().kind)
  end)

  it("take a queue threshold above 1 as a number of tasks", function()
    local pool, _, next_alert = alerting({ queue = math.huge, alerts = { queue = 5 } })
    submit(pool, 5)
    assert.equal(5, next_alert().value)
  end)

  it("tell of rejections", function()
    local pool, _, next_alert =
      alerting({ queue = 0, on_reject = "discard", alerts = { rejected = 3 } })
    submit(pool, 3)
    local alert = next_alert()
    assert.same({ "rejected", 3 }, { alert.kind, alert.value })
  end)

  it("tell of a long wait while the task still waits", function()
    local pool, _, next_alert = alerting({ alerts = { wait = 0.02 } })
    local waiting = pool:with({ priority = -1 }):submit(pools.echo)
    local alert = next_alert()
    assert.equal("wait", alert.kind)
    assert.is_true(alert.value >= 0.02)
    assert.equal("pending", waiting:status())
  end)

  it("tell of a long wait that is already over", function()
    local pool, gate, next_alert = alerting({ alerts = { wait = 0.01 } })
    submit(pool, 1)
    luapool.sleep(0.02)
    gate:resolve()
    assert.equal("wait", next_alert().kind)
  end)

  it("name a stuck task and its thread while it still runs", function()
    local alerts = luapool.channel()
    local pool = testing.pool({
      name = "orders",
      alerts = { stuck = 0.02 },
      on_alert = function(alert)
        alerts:send(alert)
      end,
    })
    local future = pool:with({ name = "100% %s" }):submit(luapool.sleep, math.huge)
    local alert = assert(alerts:receive(helpers.PATIENCE))
    assert.same({ "stuck", "100% %s", "orders-thread-1" }, { alert.kind, alert.task, alert.thread })
    assert.equal("running", future:status())
  end)

  it("keep quiet below their thresholds", function()
    local thresholds = { queue = 0.8, rejected = 1, wait = 3600 }
    local pool, _, next_alert = alerting({ queue = 10, alerts = thresholds })
    submit(pool, 7)
    pool:schedule(3600, pools.echo)
    assert_no_other_alert(pool, next_alert, thresholds)
  end)

  it("are not repeated while the cause lasts", function()
    local thresholds = { rejected = 1 }
    local pool, _, next_alert = alerting({ queue = 0, on_reject = "discard", alerts = thresholds })
    submit(pool, 1)
    assert.equal("rejected", next_alert().kind)
    submit(pool, 100)
    assert_no_other_alert(pool, next_alert, thresholds)
  end)

  it("do not tell of rejections from before they were switched on", function()
    local pool, _, next_alert =
      alerting({ queue = 0, on_reject = "discard", alerts = { stuck = 0.05 } })
    submit(pool, 1)
    assert.equal("stuck", next_alert().kind)
    pool:configure({ max = 2, alerts = { rejected = 1, stuck = 0.05 } })
    pool:submit(luapool.sleep, math.huge)
    assert.equal("stuck", next_alert().kind)
  end)

  it("do not tell of waits from before they were switched on", function()
    local pool, gate, next_alert = alerting({})
    submit(pool, 1)
    luapool.sleep(0.3)
    gate:resolve()
    helpers.hold(pool, gate)
    pool:submit(luapool.sleep, math.huge)
    pools.await_stat(pool, "done", 3)
    pools.await_stat(pool, "queued", 0)
    assert_no_other_alert(pool, next_alert, { wait = 0.25 })
  end)

  it("tell of what happened just before the pool was closed", function()
    local pool, gate, next_alert =
      alerting({ queue = 0, on_reject = "discard", alerts = { rejected = 1 } })
    submit(pool, 1)
    gate:resolve()
    pool:close()
    assert.equal("rejected", next_alert().kind)
  end)

  it("are logged when there is no on_alert", function()
    local log = helpers.logged(function(read_log)
      local pool, gate = pools.busy({ name = "50%d", alerts = { stuck = 0.01 } })
      operating.await_text(read_log, "stuck")
      gate:resolve()
      pool:close()
    end)
    assert.matches("WARN.*stuck.*pool 50%%d.*50%%d%-thread%-1", log)
  end)

  it("go on after on_alert has raised, which is reported", function()
    local log = helpers.logged(function(read_log)
      local pool = pools.busy({
        queue = 1,
        alerts = { queue = 1, stuck = 0.01 },
        on_alert = function(alert)
          error("cannot page about " .. alert.kind)
        end,
      })
      submit(pool, 1)
      operating.await_text(read_log, "cannot page about queue")
      operating.await_text(read_log, "cannot page about stuck")
    end)
    assert.matches("on_alert", log)
  end)

  it("let on_alert enlarge the pool", function()
    local pool = pools.busy({
      alerts = { wait = 0.01 },
      on_alert = function(alert)
        luapool.pool(alert.pool):configure({ core = 2, max = 2 })
      end,
    })
    assert.resolves_to(pool:submit(pools.echo, "ran"), "ran")
  end)

  it("refuse unknown kinds and wrong thresholds", function()
    assert.matches("'stuk'", helpers.raised(luapool.new, { alerts = { stuk = 1 } }))
    assert.matches("wait must be", helpers.raised(luapool.new, { alerts = { wait = -1 } }))
    assert.matches("alerts must be", helpers.raised(luapool.new, { alerts = true }))
  end)
end)

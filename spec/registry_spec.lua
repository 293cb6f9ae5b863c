local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

describe("the registry of pools", function()
  local function is_listed(pool)
    for _, listed in ipairs(luapool.pools()) do
      if listed == pool then
        return true
      end
    end
    return false
  end

  it("finds a pool by its name", function()
    local pool = testing.pool({ name = "orders" })
    assert.equal(pool, luapool.pool("orders"))
    assert.is_true(is_listed(pool))
    assert.is_nil(luapool.pool("order"))
  end)

  it("is the same from a worker, for a pool that it was never handed", function()
    testing.pool({ name = "orders" })
    local future = testing.pool():submit(function()
      return luapool.pool("orders"):invoke(luapool.thread_name), #luapool.pools()
    end)
    assert.resolves_to(future, "orders-thread-1", #luapool.pools())
  end)

  it("finds a pool that a worker made", function()
    local made = testing.pool():invoke(luapool.single, { name = "from-worker" })
    assert.equal(made, luapool.pool("from-worker"))
    made:close()
  end)

  it("finds a namesake under its suffixed name", function()
    local first, second = testing.pool({ name = "twin" }), testing.pool({ name = "twin" })
    assert.equal(first, luapool.pool("twin"))
    assert.equal(second, luapool.pool(second:stats().name))
  end)

  it("keeps a pool that is ending, and forgets it once it has terminated", function()
    local pool, gate = pools.busy({ name = "orders" })
    pool:shutdown()
    assert.equal(pool, luapool.pool("orders"))
    gate:resolve()
    pool:await_termination()
    assert.is_nil(luapool.pool("orders"))
    assert.is_false(is_listed(pool))
  end)

  it("prefers a running pool to an ending one of the same name", function()
    local old, gate = pools.busy({ name = "orders" })
    old:shutdown()
    local new = testing.pool({ name = "orders" })
    assert.equal(new, luapool.pool("orders"))
    gate:resolve()
  end)

  it("does not list the library's background jobs", function()
    local scratch <close> = helpers.scratch()
    local pool = testing.pool({ alerts = { stuck = 60 } })
    local _ <close> = luapool.monitor({ file = scratch.file("metrics.prom") })
    local _ <close> = luapool.trace(scratch.file("trace.json"))
    assert.is_true(is_listed(pool))
    for _, listed in ipairs(luapool.pools()) do
      assert.not_matches("^luapool%-", listed:stats().name)
    end
  end)

  it("lets a dropped pool end, though it is listed, monitored and supervised", function()
    local scratch <close> = helpers.scratch()
    local ended = luapool.promise()
    local _ <close> = luapool.monitor({ file = scratch.file("metrics.prom"), interval = 0.01 })
    luapool.new({
      name = "dropped",
      alerts = { stuck = 60 },
      autosize = { min = 1, max = 2 },
      on_terminated = function()
        ended:resolve()
      end,
    })
    helpers.eventually(function()
      collectgarbage()
      return ended:wait(0.01)
    end)
    assert.eventually(function()
      return luapool.pool("dropped") == nil
    end)
  end)

  it("refuses a name that is no string", function()
    assert.matches("name must be a string", helpers.raised(luapool.pool))
  end)
end)

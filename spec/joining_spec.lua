local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local PATIENCE = helpers.PATIENCE

describe("a fork that has been joined", function()
  ---Calls `inspect` on a worker with a maker of forks that have each returned their arguments once.
  local function with_joined(inspect)
    local view = testing.pool({ max = 1, name = "joiner" }):with({ context = { user = "ann" } })
    return view:submit(function()
      return inspect(function(...)
        local fork = luapool.fork(pools.echo, ...)
        fork:get()
        return fork
      end)
    end)
  end

  for name, results in pairs({
    ["no result"] = { n = 0 },
    ["nil"] = { n = 1 },
    ["false"] = { false, n = 1 },
    ["an integer"] = { math.mininteger, n = 1 },
    ["a float"] = { -0.5, n = 1 },
    ["seven bytes"] = { "1234\0" .. "67", n = 1 },
    ["eight bytes"] = { "12345678", n = 1 },
    ["two results"] = { true, nil, n = 2 },
    ["a table"] = { { 1 }, n = 1 },
  }) do
    it(("gives %s again, here and in another state"):format(name), function()
      local again, fork = with_joined(function(joined)
        local here = joined(table.unpack(results, 1, results.n))
        collectgarbage()
        return table.pack(here:get()), joined(table.unpack(results, 1, results.n))
      end):get(PATIENCE)
      assert.same(results, again)
      assert.same(results, table.pack(fork:get()))
    end)
  end

  it("is done, and too late to stop", function()
    assert.resolves_to(
      with_joined(function(joined)
        return joined(1):status(), joined(1):wait(0), joined(1):cancel(), joined(1):interrupt()
      end),
      "done",
      true,
      false,
      false
    )
  end)

  it("keeps its name, and its pool and context for stages", function()
    local text, stage = with_joined(function(joined)
      return tostring(joined(1)),
        joined(20):and_then(function(value)
          return value + 1, luapool.context().user, luapool.worker().pool:stats().name
        end)
    end):get(PATIENCE)
    assert.matches("echo in pool joiner.*%(done%)", text)
    assert.resolves_to(stage, 21, "ann", (text:match("pool (joiner%S*)")))
  end)

  it("equals itself and no other, also after a trip", function()
    assert.resolves_to(
      with_joined(function(joined)
        local first, second = joined(1), joined(1)
        return first == second, luapool.fork(pools.echo, first):get() == first, first == second
      end),
      false,
      true,
      false
    )
  end)

  it("serves in a list of futures, with the origin of a soft failure", function()
    local all, failed = with_joined(function(joined)
      return luapool.all({ joined(1), joined("two") }), luapool.all({ joined(nil, "why") })
    end):get(PATIENCE)
    assert.resolves_to(all, { 1, "two", n = 2 })
    assert.matches("joining_spec.lua:%d+", helpers.failure(failed).origin)
  end)

  it("can be joined by a __transfer of the very message that it is in", function()
    local sent = testing.pool():invoke(function()
      local fork = luapool.fork(math.abs, -7)
      local function join()
        return math.abs, fork:get()
      end
      return { fork, setmetatable({}, { __transfer = join }) }
    end)
    assert.same({ 7, 7 }, { sent[1]:get(), sent[2] })
  end)

  it("equals a copy that was sent while it was being joined", function()
    assert.resolves_to(
      testing.pool({ max = 1 }):submit(function()
        local state, channel = luapool.worker().state, luapool.channel()
        state.fork = luapool.fork(function()
          channel:send(luapool.worker().state.fork)
        end)
        state.fork:get()
        return channel:receive(0) == state.fork
      end),
      true
    )
  end)
end)

describe("a future whose small result has been fetched", function()
  it("stays what it was", function()
    local pool = testing.pool({ max = 1 })
    local view = pool:with({ name = "sum", context = { user = "ann" }, time_limit = 60 })
    local futures = {}
    for i = 1, 8 do
      futures[i] = view:submit(math.abs, -i)
    end
    pool:broadcast(type, 1):get(PATIENCE)
    pool:invoke(type, 1) -- by when the worker has let go of them
    for i, future in ipairs(futures) do
      assert.equal(i, future:get())
    end
    assert.same({ 1, 1 }, { futures[1]:get(), futures[1]:get(0) })
    assert.same({ true, 2 }, { futures[2]:result() })
    assert.matches("task sum in pool", tostring(futures[3]))
    assert.resolves_to(futures[4]:and_then(luapool.context), { user = "ann" })
    assert.equal(0, futures[5]:delay())
    assert.is_false(futures[6] == futures[7])
    assert.is_true(pool:invoke(pools.echo, futures[7]) == futures[7])
    pool:close()
    assert.resolves_to(futures[8]:timeout(1), 8)
  end)
end)

describe("a future that dies with its owner", function()
  it("serves the owner's finalizer, whichever is older", function()
    local pool, seen = testing.pool(), {}
    local Owner = {
      __gc = function(self)
        seen[#seen + 1] = self.future:get()
      end,
    }
    setmetatable({ future = pool:submit(math.abs, -1) }, Owner)
    setmetatable({}, Owner).future = pool:submit(math.abs, -1)
    collectgarbage()
    assert.same({ 1, 1 }, seen)
  end)
end)

describe("a promise that dies with a pool's owner", function()
  for when, ending in pairs({
    ["at exit"] = "",
    ["in a collection"] = "Owner = nil collectgarbage()",
  }) do
    it("is cancelled before the owner's finalizer closes the pool " .. when, function()
      assert.equal(
        "true",
        helpers.output_of([[
          Owner = setmetatable({ pool = luapool.single() }, {
            __gc = function(self) print(self.pool:close(10)) end,
          })
          Owner.ready = luapool.promise()
          Owner.ready:and_then(print, Owner.pool)
        ]] .. ending)
      )
    end)
  end
end)

describe("a worker that waits for a stolen fork", function()
  ---The fork at level 2 leaves one of its own behind, which ends only after level 1 has gone on.
  local function search(level, started, stop, ending)
    started:add()
    if level == 3 then
      return helpers.eventually(function()
        return stop:get() == 1
      end)
    end
    local fork = luapool.fork(search, level + 1, started, stop, ending)
    if level == 2 then
      fork:wait(0.05)
      return ending(fork:status(), 0)
    end
    helpers.eventually(function()
      return started:get() >= 2
    end)
    local succeeded, outcome = fork:result()
    stop:set(1)
    return succeeded and outcome or outcome.value
  end

  for how, ending in pairs({ returns = pools.echo, fails = error }) do
    it(("goes on when that %s, having left its forks alone"):format(how), function()
      local pool = testing.pool({ max = 2 })
      assert.resolves_to(
        pool:submit(search, 1, luapool.counter(), luapool.counter(), ending),
        "pending"
      )
      assert.is_true(pool:wait_idle(PATIENCE))
    end)
  end
end)

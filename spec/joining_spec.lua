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
end)

describe("a worker that waits for a stolen fork", function()
  local function await_count(counter, count)
    helpers.eventually(function()
      return counter:get() >= count
    end)
  end

  -- No task here waits for its fork before another worker has started that.
  local function hand_down(started, level, last, delay)
    started:add()
    if level == last then
      return { luapool.thread_name() }
    end
    luapool.sleep(level == last - 1 and delay or 0)
    local fork = luapool.fork(hand_down, started, level + 1, last, delay)
    await_count(started, level + 1)
    local names = fork:get()
    table.insert(names, 1, luapool.thread_name())
    return names
  end

  for when, delay in pairs({ ["at once"] = 0, ["much later"] = 0.02 }) do
    it("runs the forks with which that recurses " .. when, function()
      local pool = testing.pool({ max = 2 })
      local names = pool:submit(hand_down, luapool.counter(), 1, 5, delay):get(PATIENCE)
      assert.same({ names[1], names[2], names[1], names[2], names[1] }, names)
      assert.not_equal(names[1], names[2])
      local stats = pool:stats()
      assert.same({ 4, 5, 5 }, { stats.steals, stats.submitted, stats.done })
    end)
  end

  ---The status, after a while, of a fork that the stolen one makes with these arguments.
  local function status_of_descendant(is_same_function, ...)
    local function work(level, started, arguments)
      if level == 1 then
        local fork = luapool.fork(work, 2, started, arguments)
        await_count(started, 1)
        return fork:get()
      elseif level == 2 then
        started:add()
        local descendant = luapool.fork(is_same_function and work or type, 3, arguments)
        descendant:wait(0.05)
        return descendant:status()
      end
    end
    return testing.pool({ max = 2 }):submit(work, 1, luapool.counter(), { ... }):get(PATIENCE)
  end

  it("leaves a fork of another function alone", function()
    assert.equal("pending", status_of_descendant(false))
  end)

  for name, make in pairs({
    ["a channel"] = luapool.channel,
    ["a promise"] = luapool.promise,
    ["a store"] = luapool.store,
    ["a share of a channel"] = function()
      return luapool.share({ luapool.channel() })
    end,
  }) do
    it("leaves a fork alone that might wait on " .. name, function()
      assert.equal("pending", status_of_descendant(true, make()))
    end)
  end

  it("leaves a fork alone that is older than the one that it waits for", function()
    local pool, forks, gate = testing.pool({ max = 2 }), luapool.channel(), luapool.promise()
    local waiter = pool:submit(function()
      local fork = forks:receive()
      helpers.eventually(function()
        return fork:status() ~= "pending"
      end)
      fork:get()
      gate:get()
    end)
    local function work(output)
      if not output then
        return luapool.sleep(0.05)
      end
      local older, awaited = luapool.fork(work), luapool.fork(work)
      output:send(awaited)
      awaited:get()
      return older:status()
    end
    assert.resolves_to(pool:submit(work, forks), "pending")
    gate:resolve()
    assert.resolves_to(waiter)
  end)
end)

local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local WHOLE_STARTED, PART_RAN = 1, 2

local function await_flag(flags, flag)
  while flags[flag] == 0 do
    luapool.sleep(0.001)
  end
end

describe("a worker that joins a stolen fork", function()
  local pool, flags
  before_each(function()
    pool, flags = testing.pool({ core = 2 }), luapool.array("u8", 2)
  end)

  -- The whole keeps the other worker busy until its part has run, so only the joiner can run that.
  local function divide(role, signals, delay, extra)
    if role == "part" then
      signals[PART_RAN] = 1
      return luapool.thread_name()
    elseif role == "whole" then
      signals[WHOLE_STARTED] = 1
      luapool.sleep(delay)
      local part = luapool.fork(divide, "part", signals, delay, extra)
      await_flag(signals, PART_RAN)
      return part:get()
    end
    local whole = luapool.fork(divide, "whole", signals, delay, extra)
    await_flag(signals, WHOLE_STARTED)
    return (role == "all" and luapool.all({ whole }):get()[1] or whole:get())
      == luapool.thread_name()
  end

  for title, arguments in pairs({
    ["runs the forks that it has made of the same function"] = { "root", 0 },
    ["runs one that is made after it has gone to sleep"] = { "root", 0.05 },
    ["does so through all"] = { "all", 0 },
    ["runs one that carries a share of data"] = { "root", 0, luapool.share({ 1 }) },
  }) do
    it(title, function()
      local role, delay, extra = table.unpack(arguments)
      assert.resolves_to(pool:submit(divide, role, flags, delay, extra), true)
      assert.equal(2, pool:stats().steals)
    end)
  end

  describe("leaves alone a fork", function()
    local function stranger() end

    local function abandon(role, signals, plan)
      if role == "whole" then
        signals[WHOLE_STARTED] = 1
        local left = luapool.fork(plan.is_stranger and stranger or abandon, "part", plan.extra)
        luapool.sleep(0.05)
        return left:status()
      elseif role == "root" then
        local whole = luapool.fork(abandon, "whole", signals, plan)
        await_flag(signals, WHOLE_STARTED)
        return whole:get()
      end
    end

    for title, plan in pairs({
      ["of another function"] = { is_stranger = true },
      ["that carries a promise"] = { extra = luapool.promise() },
      ["that carries a channel inside a table"] = { extra = { luapool.channel() } },
      ["that carries a counter inside a share"] = { extra = luapool.share({ luapool.counter() }) },
    }) do
      it(title, function()
        assert.resolves_to(pool:submit(abandon, "root", flags, plan), "pending")
      end)
    end

    it("of a function that has never joined itself", function()
      local function spawn(role, signals)
        if role == "whole" then
          signals[WHOLE_STARTED] = 1
          local endless = luapool.fork(spawn, "endless")
          luapool.sleep(0.05)
          return endless
        end
        luapool.sleep(math.huge)
      end
      local function root(signals)
        local whole = luapool.fork(spawn, "whole", signals)
        await_flag(signals, WHOLE_STARTED)
        return whole:get():interrupt()
      end
      assert.resolves_to(pool:submit(root, flags), true)
    end)
  end)

  it("adds up uneven trees on any number of workers, with balanced counters", function()
    helpers.seed("uneven forks")
    local function sum(from, to, share)
      if to - from < 50 then
        return (from + to) * (to - from + 1) // 2
      end
      local middle = from + (to - from) * share // 10
      local left = luapool.fork(sum, from, middle, share)
      return sum(middle + 1, to, share) + left:get()
    end
    for _ = 1, 20 do
      local workers, count = testing.pool({ core = math.random(2, 6) }), math.random(50000)
      assert.resolves_to(workers:submit(sum, 1, count, math.random(2, 8)), count * (count + 1) // 2)
      local stats = workers:stats()
      assert.equal(stats.submitted, stats.done)
    end
  end)

  it("is interrupted at exit if that fork waits for it in turn", function()
    local run = helpers.run_script([[
      local pool, met = luapool.forkjoin(3), luapool.counter()
      local function wait_for_other(inbox)
        local other = inbox:receive()
        met:add()
        while met:get() < 2 do luapool.sleep(0.001) end
        other:result()
      end
      pool:invoke(function()
        local first, second = luapool.channel(), luapool.channel()
        second:send(luapool.fork(wait_for_other, first))
        first:send(luapool.fork(wait_for_other, second))
      end)
    ]])
    assert.equal(0, run.status)
    assert.matches("waits that nothing can end", run.stderr)
  end)
end)

local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local function resolved(...)
  local promise = luapool.promise()
  promise:resolve(...)
  return promise
end

local function failed(value)
  local promise = luapool.promise()
  promise:fail(value)
  return promise
end

describe("luapool.all", function()
  it("lists the first results in the order of the futures", function()
    local late = luapool.promise()
    local all = luapool.all({ late, resolved(2, "ignored"), resolved(), resolved(false) })
    assert.equal("pending", all:status())
    late:resolve({ 1 })
    assert.resolves_to(all, { { 1 }, 2, nil, false, n = 4 })
  end)

  it("keeps each result in its place when scalars and other values are mixed", function()
    local scalars = table.pack(nil, true, false, 0, math.mininteger, 1.0, -0.0, math.huge)
    local others = { "", "short", ("long"):rep(100), { 1, { 2 } } }
    for _, count in ipairs({ 1, 2, 7, 1000 }) do
      local futures, expected = {}, { n = count }
      for i = 1, count do
        if i % 3 == 2 then
          expected[i] = others[i % #others + 1]
        else
          expected[i] = scalars[i % scalars.n + 1]
        end
        futures[i] = expected[i] == nil and resolved() or resolved(expected[i], { "ignored" })
      end
      local all = luapool.all(futures)
      futures = nil -- luacheck: ignore 311
      collectgarbage()
      local list = all:get(helpers.PATIENCE)
      assert.same(expected, list)
      for i = 1, count do
        if type(list[i]) == "number" then
          assert.equal(("%q"):format(expected[i]), ("%q"):format(list[i]))
        end
      end
    end
  end)

  it("lists results that have been passed along", function()
    local function passed(...)
      return luapool.race({ resolved(...):timeout(60) })
    end
    local all = luapool.all({ passed(1.5), passed({ 2 }), passed(nil), passed("four"), passed(5) })
    collectgarbage()
    assert.resolves_to(all, { 1.5, { 2 }, nil, "four", 5, n = 5 })
  end)

  it("gives an empty list for no futures", function()
    assert.resolves_to(luapool.all({}), { n = 0 })
  end)

  it("takes the same future twice, and other lists", function()
    local one = resolved(1)
    assert.resolves_to(luapool.all({ one, luapool.all({ one }) }), { 1, { 1, n = 1 }, n = 2 })
  end)

  it("carries functions, handles and cycles", function()
    local counter, ring = luapool.counter(), {}
    ring.next = ring
    local function answer()
      return 42
    end
    local list = luapool.all({ resolved(ring), resolved(counter), resolved(answer) }):get()
    assert.equal(list[1], list[1].next)
    assert.is_true(counter == list[2])
    assert.equal(42, list[3]())
  end)

  it("fails with the first failure without waiting for the rest", function()
    local never = luapool.promise()
    assert.fails_with(luapool.all({ never, failed("boom") }), "error", "boom")
    assert.equal("pending", never:status())
  end)

  it("takes nil and a message for a failure", function()
    assert.fails_with(luapool.all({ resolved(1), resolved(nil, "no file") }), "error", "no file")
  end)

  it("ends as cancelled when shutdown_now drops one of its tasks", function()
    local pool = testing.pool({ core = 1 })
    local all = luapool.all({ pool:submit(luapool.sleep, math.huge), pool:submit(math.abs, 1) })
    pool:shutdown_now()
    assert.fails_with(all, "cancelled")
  end)

  it("runs its tasks when it is awaited on their only worker", function()
    local pool = testing.pool({ core = 1 })
    assert.resolves_to(
      pool:submit(function()
        return luapool.all({ pool:submit(math.abs, -1), pool:submit(math.abs, -2) }):get()
      end),
      { 1, 2, n = 2 }
    )
  end)

  it("is reported once when nobody looks at its failure", function()
    local run = helpers.run_script([[
      luapool.all({ luapool.fixed(1):submit(error, "lost" .. " cause") })
    ]])
    assert.equal(1, select(2, run.stderr:gsub("lost cause", "")), run.stderr)
  end)
end)

describe("luapool.any", function()
  it("gives all the results of the first success", function()
    local never, winner = luapool.promise(), luapool.promise()
    local any = luapool.any({ failed("early"), never, winner })
    assert.equal("pending", any:status())
    winner:resolve(1, nil, 3)
    assert.resolves_to(any, 1, nil, 3)
  end)

  it("fails once every future has", function()
    local last = luapool.promise()
    local any = luapool.any({ failed("boom"), last })
    last:fail("boom")
    assert.fails_with(any, "error", "boom")
  end)
end)

describe("luapool.race", function()
  it("ends as the first future to settle does, and leaves the others", function()
    local slow, quick = luapool.promise(), luapool.promise()
    local race = luapool.race({ slow, quick })
    quick:resolve("quick", 2)
    assert.is_true(slow:resolve("slow"))
    assert.resolves_to(race, "quick", 2)
  end)

  it("fails if that one failed", function()
    local never = luapool.promise()
    assert.fails_with(luapool.race({ never, failed("boom") }), "error", "boom")
  end)
end)

describe("luapool.as_completed", function()
  it("yields each index and future as it settles, failed or not", function()
    local futures, order = { luapool.promise(), failed("boom"), luapool.promise() }, {}
    local next_up = { [2] = futures[3], [3] = futures[1] }
    for index, future in luapool.as_completed(futures) do
      assert.equal(futures[index], future)
      order[#order + 1] = { index, (future:result(0)) }
      if next_up[index] then
        next_up[index]:resolve()
      end
    end
    assert.same({ { 2, false }, { 3, true }, { 1, true } }, order)
  end)

  it("yields nothing for no futures", function()
    assert.is_nil(luapool.as_completed({})())
  end)

  it("yields what has settled, then raises timeout", function()
    local never = luapool.promise()
    local next_done = luapool.as_completed({ never, resolved() }, 0)
    assert.equal(2, (next_done()))
    assert.equal("timeout", helpers.raised(next_done).kind)
    assert.equal("pending", never:status())
  end)

  it("runs its tasks when it is used on their only worker", function()
    local pool = testing.pool({ core = 1 })
    assert.resolves_to(
      pool:submit(function()
        local first, total = pool:submit(math.abs, -1), 0
        for _, future in luapool.as_completed({ first:and_then(math.abs), first }) do
          total = total + future:get()
        end
        return total
      end),
      2
    )
  end)

  it("names a negative or NaN timeout", function()
    assert.matches("timeout.*%-1", helpers.raised(luapool.as_completed, {}, -1))
    assert.matches("timeout.*nan", helpers.raised(luapool.as_completed, {}, 0 / 0))
  end)
end)

describe("a list of futures", function()
  for _, name in ipairs({ "all", "any", "race", "as_completed" }) do
    local function complaint(...)
      local arguments = table.pack(...)
      return tostring(helpers.raised(function()
        luapool[name](table.unpack(arguments, 1, arguments.n))
      end))
    end

    it("has its non-future named at the caller's line by " .. name, function()
      local message = complaint({ resolved(), 42 })
      assert.matches("combinators_spec.lua:%d+: " .. name .. ".*item 2.*future.*42", message)
      assert.matches("item 1.*channel", complaint({ luapool.channel() }))
    end)

    it("has its hole named by " .. name, function()
      assert.matches("item 2.*nil", complaint({ [1] = resolved(), [3] = resolved() }))
    end)

    it("is required by " .. name, function()
      assert.matches("list", complaint(resolved(), resolved()))
      assert.matches("list", complaint())
    end)

    if name == "any" or name == "race" then
      it("must not be empty for " .. name, function()
        assert.matches(name .. ".*empty", complaint({}))
      end)
    end
  end
end)

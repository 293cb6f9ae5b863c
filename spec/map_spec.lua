local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local range = helpers.range

local function double(x)
  return 2 * x
end

local function fail_at(bad)
  return function(x)
    if x == bad then
      error("bad item " .. x)
    end
    return x
  end
end

describe("pool:map", function()
  local pool
  before_each(function()
    pool = testing.pool({ core = 2 })
  end)

  it("takes a chunk that is larger than Lua's stack", function()
    local results = testing.pool():map(type, { n = 1100000 }, { chunk = 2000000 })
    assert.same({ 1100000, "nil" }, { results.n, results[1100000] })
  end)

  it("returns the first results in order, with n", function()
    local results = pool:map(function(x)
      return x * x, "ignored"
    end, { 1, 2, 3 })
    assert.same({ 1, 4, 9, n = 3 }, results)
  end)

  it("gives an empty list for an empty list", function()
    assert.same({ n = 0 }, pool:map(double, {}))
    assert.same({ { n = 0 }, {} }, { pool:map(double, {}, { keep_going = true }) })
    assert.equal(0, pool:stats().submitted)
  end)

  it("keeps nil and false among items and results", function()
    local results = pool:map(function(x)
      return x
    end, table.pack(nil, false, 3, nil))
    assert.same({ nil, false, 3, nil, n = 4 }, results)
  end)

  it("takes a callable table or the name of a function", function()
    local negate = setmetatable({}, {
      __call = function(_, x)
        return -x
      end,
    })
    assert.same({ -1, n = 1 }, pool:map(negate, { 1 }))
    assert.same({ "A", "B", n = 2 }, pool:map("string.upper", { "a", "b" }))
  end)

  it("reads a list through its metamethods", function()
    local proxy = setmetatable({}, {
      __len = function()
        return 3
      end,
      __index = function(_, i)
        return i
      end,
    })
    assert.same({ 2, 4, 6, n = 3 }, pool:map(double, proxy))
  end)

  it("leaves the caller's items as they were", function()
    local items = { { 1 }, { 2 } }
    pool:map(table.remove, items)
    assert.same({ { 1 }, { 2 } }, items)
  end)

  it("lets the task recognise the class of its items, as submit does", function()
    local Point = {}
    local results = pool:map(function(item)
      return getmetatable(item) == Point
    end, { setmetatable({}, Point) })
    assert.is_true(results[1])
  end)

  it("keeps the order for any length and chunk size", function()
    helpers.seed("map")
    for _ = 1, 40 do
      local count = math.random(0, 300)
      local expected = range(count)
      expected.n = count
      local chunk = math.random(2) == 1 and math.random(350) or nil
      assert.same(expected, pool:map(math.abs, range(count), { chunk = chunk }))
    end
  end)

  it("puts many cheap items in one task", function()
    assert.equal(40000, pool:map(double, range(20000))[20000])
    assert.is_true(pool:stats().submitted < 10000)
  end)

  describe("with items that turn out slow after cheap ones", function()
    -- The last three only end if they run at the same time.
    local function meeting_at_the_end(count, runs)
      local arrived, all_here = luapool.counter(), luapool.promise()
      return function(x)
        runs:add()
        if x > count - 3 and arrived:add() == 3 then
          all_here:resolve()
        elseif x > count - 3 then
          all_here:get(30)
        end
        return x % 7 ~= 0 and x or error("a multiple of seven")
      end
    end

    for _, count in ipairs({ 20, 100, 5000 }) do
      it(("shares out the last of %d, and runs each item once"):format(count), function()
        local three, runs = testing.pool({ core = 3 }), luapool.counter()
        three:map(double, range(1000)) -- a cold worker's items do not look cheap
        local results, errors =
          three:map(meeting_at_the_end(count, runs), range(count), { keep_going = true })
        for i = 1, count do
          assert.equal(i % 7 ~= 0 and i or nil, results[i])
          assert.equal(i % 7 == 0 and i or nil, errors[i] and errors[i].index)
        end
        assert.equal(count, runs:get())
      end)
    end

    local POOLS = { fixed = { core = 3 }, growing = { core = 0, max = 3, queue = 0 } }
    for name, options in pairs(POOLS) do
      it(("shares out some in the middle of a long chunk, on a %s pool"):format(name), function()
        local runs, count = luapool.counter(), 20000
        local meeting = meeting_at_the_end(count // 2, runs)
        local results = testing.pool(options):map(function(x)
          return x > count // 2 and x or meeting(x)
        end, range(count), { keep_going = true })
        assert.same(
          { count // 2, count // 2, count },
          { runs:get(), results[count // 2], results[count] }
        )
      end)

      it(("shares out the last of an iterator's, on a %s pool"):format(name), function()
        local runs, taken, failures = luapool.counter(), 0, 0
        local meeting = meeting_at_the_end(3000, runs)
        local function rows()
          taken = taken + 1
          return taken <= 3000 and { taken } or nil
        end
        for index, value, err in
          testing.pool(options):imap(function(row)
            return meeting(row[1])
          end, rows, { keep_going = true })
        do
          assert.equal(index % 7 ~= 0 and index or nil, value)
          failures = failures + (err and 1 or 0)
        end
        assert.same({ 3000, 3000 // 7 }, { runs:get(), failures })
      end)
    end

    it("shares them out for a map in another pool's task", function()
      local three, runs = testing.pool({ core = 3 }), luapool.counter()
      local meeting = meeting_at_the_end(10000, runs)
      local future = pool:submit(function()
        return three:map(function(x)
          return x > 10000 and x or meeting(x)
        end, range(20000), { keep_going = true })[10000]
      end)
      assert.resolves_to(future, 10000)
    end)

    it("runs them in order on one worker", function()
      local last = luapool.counter()
      local results = testing.pool({ max = 1 }):map(function(x)
        luapool.sleep(x % 50 == 0 and 0.003 or 0)
        return last:add()
      end, range(200))
      assert.same(range(200), { table.unpack(results) })
    end)

    it("keeps imap's order and window", function()
      helpers.seed("recall")
      for _ = 1, 30 do
        local count, window, started = math.random(400), math.random(300), luapool.counter()
        local slow, yielded = math.random(count), 0
        local function task(x)
          started:add()
          luapool.sleep(x >= slow and x < slow + 3 and 0.003 or 0)
          return x
        end
        for index, value in pool:imap(task, range(count), { window = window }) do
          assert.is_true(started:get() - yielded <= window)
          yielded = yielded + 1
          assert.same({ yielded, yielded }, { index, value })
        end
        assert.same({ count, count }, { yielded, started:get() })
      end
    end)
  end)

  it("runs hooks, counts and copies upvalues once for each chunk", function()
    local hooks, calls = luapool.counter(), 0
    local hooked = testing.pool({
      core = 1,
      before = function()
        hooks:add()
      end,
    })
    local results = hooked:map(function()
      calls = calls + 1
      return calls
    end, range(5), { chunk = 2 })
    assert.same({ 1, 2, 1, 2, 1, n = 5 }, results)
    assert.same({ 3, 3, 0 }, { hooks:get(), hooked:stats().done, calls })
  end)

  it("gives its items the context of its view", function()
    local results = pool:with({ context = { user = "ann" } }):map(function()
      return luapool.context().user
    end, { 1 })
    assert.equal("ann", results[1])
  end)

  for _, policy in ipairs({ "abort", "discard", "discard_oldest", "caller_runs" }) do
    it("waits for room when the policy is " .. policy, function()
      local small = testing.pool({ max = 1, queue = 1, on_reject = policy })
      local results = small:map(function()
        return luapool.worker() ~= nil
      end, range(50), { chunk = 1 })
      for i = 1, 50 do
        assert.is_true(results[i])
      end
      assert.equal(0, small:stats().rejected)
    end)
  end

  it("nests 64 levels deep", function()
    local single = testing.pool({ max = 1 })
    local function depth(left)
      return left == 0 and 0 or single:map(depth, { left - 1 })[1] + 1
    end
    assert.equal(64, depth(64))
  end)

  it("stops between the items of a chunk whose task is a C function", function()
    local stopped, spared = testing.pool({ max = 1 }), testing.pool({ max = 1 })
    local err = helpers.raised(
      stopped.map,
      stopped,
      stopped.shutdown_now,
      { stopped, spared },
      { chunk = 2 }
    )
    assert.is_true(stopped:await_termination(helpers.PATIENCE))
    assert.same({ "cancelled", "running" }, { err.kind, spared:state() })
  end)

  it("has chunks that the script can run itself after shutdown_now", function()
    local stopped, sum = testing.pool({ max = 1 }), luapool.counter()
    stopped:execute(luapool.sleep, math.huge)
    local caller = testing.pool():submit(function()
      stopped:map(function(x)
        sum:add(x)
      end, range(4), { chunk = 4 })
    end)
    helpers.eventually(function()
      local stats = stopped:stats()
      return stats.submitted == 2 and stats.queued == 1
    end)
    local queued = stopped:shutdown_now()
    assert.fails_with(caller, "cancelled")
    queued[#queued]:run():get(helpers.PATIENCE)
    assert.equal(10, sum:get())
  end)

  it("nests on one worker, whatever the queue holds", function()
    for _, queue in ipairs({ 0, 1, 1024 }) do
      local single = testing.pool({ max = 1, queue = queue })
      assert.resolves_to(
        single:submit(function()
          return single:map(function(row)
            return single:map(double, row)
          end, { { 1, 2 }, { 3 }, {} })
        end),
        { { 2, 4, n = 2 }, { 6, n = 1 }, { n = 0 }, n = 3 }
      )
    end
  end)

  describe("when an item fails", function()
    it("raises its error with the index, the worker and the caller's line", function()
      local err = helpers.raised(function()
        pool:map(fail_at(700), range(1000))
      end)
      assert.same({ "error", 700, pool:stats().name }, { err.kind, err.index, err.pool })
      assert.matches("bad item 700", err.message)
      assert.matches("map_spec.lua", err.traceback)
      assert.matches("thread", err.thread)
      assert.matches("map_spec.lua:%d+", err.origin)
    end)

    it("keeps a raised table, false or nil as the error's value", function()
      local _, errors = pool:map(error, table.pack({ code = 7 }, false, nil), { keep_going = true })
      assert.same({ code = 7 }, errors[1].value)
      assert.is_false(errors[2].value)
      assert.same({ 3 }, { errors[3].index, errors[3].value })
    end)

    it("takes nil and a message for a failure", function()
      local err = helpers.raised(pool.map, pool, function(x)
        return nil, "no " .. x
      end, { "luck" })
      assert.same({ "no luck", 1 }, { err.message, err.index })
    end)

    it("stops the items that run and starts no more", function()
      local started = luapool.counter()
      local err = helpers.raised(pool.map, pool, function(x)
        started:add()
        if x == 1 then
          error("first")
        end
        luapool.sleep(math.huge)
      end, range(1000))
      assert.equal(1, err.index)
      assert.is_true(pool:wait_idle(helpers.PATIENCE))
      assert.is_true(started:get() <= 3)
    end)

    it("does not wait for an earlier item that never ends", function()
      local err = helpers.raised(pool.map, pool, function(x)
        if x == 2 then
          error("second")
        end
        luapool.sleep(math.huge)
      end, { 1, 2 })
      assert.equal(2, err.index)
      assert.is_true(pool:wait_idle(helpers.PATIENCE))
    end)

    it("returns results and errors by index with keep_going", function()
      local results, errors = pool:map(fail_at(2), range(3), { keep_going = true, chunk = 3 })
      assert.same({ 1, nil, 3, n = 3 }, results)
      assert.same({ 2, 2 }, { next(errors), errors[2].index })
      assert.is_nil(next(errors, 2))
    end)

    it("gives every item its own error when they raise the same object", function()
      local cause = helpers.failure(pool:submit(error, "no connection"))
      local _, errors = pool:map(function()
        error(cause)
      end, range(3), { keep_going = true, chunk = 3 })
      for i = 1, 3 do
        assert.equal(i, errors[i] and errors[i].index)
      end
    end)

    it("gives the outer index to an error from a nested map", function()
      local nested = pool
      local err = helpers.raised(pool.map, pool, function(row)
        return nested:map(fail_at(9), row)
      end, { { 1 }, { 1, 2, 9 } })
      assert.equal(2, err.index)
      assert.matches("bad item 9", err.message)
    end)

    it("applies time_limit to each item", function()
      local results, errors = pool:with({ time_limit = 0.3 }):map(function(x)
        luapool.sleep(x == 2 and math.huge or 0)
        return x
      end, range(3), { keep_going = true, chunk = 3 })
      assert.same({ 1, nil, 3, n = 3 }, results)
      assert.same({ "time_limit", 2 }, { errors[2].kind, errors[2].index })
    end)

    it("fails only the item that calls os.exit", function()
      local results, errors = pool:map(function(x)
        return x == 2 and os.exit(1) or x
      end, range(3), { keep_going = true, chunk = 3 })
      assert.same({ 1, nil, 3, n = 3 }, results)
      assert.matches("os.exit", errors[2].message)
    end)

    it("names an item that cannot cross and leaves no task behind", function()
      local items = range(100)
      items[60] = { conn = coroutine.create(print) }
      local err = helpers.raised(pool.map, pool, type, items)
      assert.same({ "transfer", 60 }, { err.kind, err.index })
      assert.matches("item #60.conn", err.message)
      assert.equal(0, pool:stats().queued)
      assert.is_true(pool:wait_idle(helpers.PATIENCE))
    end)

    it("fails only the item or the result that cannot cross with keep_going", function()
      local results, errors = pool:map(function(x)
        return x == 3 and coroutine.create(print) or x
      end, { 1, coroutine.create(print), 3, 4 }, { keep_going = true, chunk = 4 })
      assert.same({ 1, nil, nil, 4, n = 4 }, results)
      assert.same({ "transfer", "transfer" }, { errors[2].kind, errors[3].kind })
    end)

    it("gives the text of a raised value that cannot cross, and keeps the other results", function()
      local results, errors = pool:map(function(x)
        return x == 2 and error({ message = "no line", line = coroutine.create(print) }) or { x }
      end, range(3), { keep_going = true, chunk = 3 })
      assert.same({ { 1 }, nil, { 3 }, n = 3 }, results)
      assert.same({ "error", "no line", 2 }, { errors[2].kind, errors[2].value, errors[2].index })
    end)

    it("runs each item once when an error object has a field that cannot cross", function()
      local runs = luapool.counter()
      local results, errors = pool:map(function(x)
        runs:add()
        if x == 2 then
          local _, err = luapool.promise():result(0)
          err.file, err.attempts = coroutine.create(print), 3
          error(err)
        end
        return x
      end, range(3), { keep_going = true, chunk = 3 })
      assert.equal(3, runs:get())
      assert.same({ 1, nil, 3, n = 3 }, results)
      assert.same({ "timeout", 2, 3 }, { errors[2].kind, errors[2].index, errors[2].attempts })
    end)

    it("runs each item once when the results cross alone but not together", function()
      local runs = luapool.counter()
      local _, errors = pool:map(function(x)
        runs:add()
        local tries = 0
        return x == 1 and x
          or setmetatable({}, {
            __transfer = function()
              tries = tries + 1
              return assert(tries == 2 and tostring, "not now")
            end,
          })
      end, range(2), { keep_going = true, chunk = 2 })
      assert.equal(2, runs:get())
      assert.same(
        { "transfer", "transfer", 2 },
        { errors[1].kind, errors[2].kind, errors[2].index }
      )
    end)

    it("keeps the other results when an item's own fill the stack", function()
      local counts = { 1 }
      for count = 999900, 1000000, 10 do
        counts[#counts + 1] = count
      end
      local results = pool:map(function(count)
        return table.unpack({ "first" }, 1, count)
      end, counts, { keep_going = true, chunk = #counts })
      assert.equal("first", results[1])
    end)

    it("fails only the item that cannot be rebuilt with keep_going", function()
      local broken = setmetatable({}, {
        __transfer = function()
          return error, "cannot rebuild"
        end,
      })
      local results, errors = pool:map(double, { 1, broken, 3 }, { keep_going = true, chunk = 3 })
      assert.matches("cannot rebuild", errors[2].message)
      assert.same({ 2, nil, 6, n = 3 }, results)
    end)

    it("reports nothing as unobserved", function()
      local run = helpers.run_script([[
        local pool = luapool.fixed(2)
        print(pcall(pool.map, pool, error, { "a", "b", "c", "d" }) == false)
        pool:with({ time_limit = 0.01 }):map(luapool.sleep, { 9, 9 }, { keep_going = true })
      ]])
      assert.same({ stdout = "true\n", stderr = "", status = 0 }, run)
    end)
  end)

  describe("and shutdown", function()
    it("raises rejected on a pool that has shut down", function()
      pool:shutdown()
      assert.equal("rejected", helpers.raised(pool.map, pool, double, { 1 }).kind)
    end)

    it("ends when shutdown_now stops its items", function()
      local started, mapped = luapool.promise(), pool
      local caller = testing.pool():submit(function()
        return mapped:map(function()
          started:resolve()
          luapool.sleep(math.huge)
        end, range(100))
      end)
      started:get(helpers.PATIENCE)
      pool:shutdown_now()
      assert.matches(helpers.failure(caller).kind, "cancelled rejected")
    end)

    it("stops its items when the task that called it is interrupted", function()
      local started, mapped = luapool.promise(), pool
      local caller = testing.pool():submit(function()
        return mapped:map(function()
          started:resolve()
          luapool.sleep(math.huge)
        end, range(100))
      end)
      started:get(helpers.PATIENCE)
      caller:interrupt()
      assert.is_true(pool:wait_idle(helpers.PATIENCE))
    end)
  end)

  describe("given bad input", function()
    local cases = {
      { "the list", double, "abc" },
      { "the list", double },
      { "task", nil, { 1 } },
      { "task", 42, {} },
      { "chunk", double, { 1 }, { chunk = 0 } },
      { "chunk", double, { 1 }, { chunk = 1.5 } },
      { "progress", double, { 1 }, { progress = "bar" } },
      { "unknown option 'chunks'", double, { 1 }, { chunks = 2 } },
      { "list", double, { n = -1 } },
    }
    for number, case in ipairs(cases) do
      it(("names %s at the caller's line (case %d)"):format(case[1], number), function()
        local err = helpers.raised(function()
          pool:map(case[2], case[3], case[4])
        end)
        assert.matches("map_spec.lua:%d+:.*" .. case[1], tostring(err))
      end)
    end

    it("notices a dot in place of the colon", function()
      assert.matches("colon", tostring(helpers.raised(pool.map, double, { 1 })))
    end)

    it("raises transfer for a task that cannot cross", function()
      local thread = coroutine.create(print)
      local err = helpers.raised(pool.map, pool, function()
        return thread
      end, { 1 }, { keep_going = true })
      assert.equal("transfer", err.kind)
      assert.equal(0, pool:stats().submitted)
    end)
  end)
end)

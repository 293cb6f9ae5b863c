local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local function double(x)
  return 2 * x
end

--- An iterator over 1 to `last`, and a function that tells how many items it has given.
local function counting(last)
  local given = 0
  local function iterator()
    if given < last then
      given = given + 1
      return given
    end
  end
  return iterator, function()
    return given
  end
end

local function collect(...)
  local rows = {}
  for index, first, second in ... do
    rows[#rows + 1] = { index, first, second }
  end
  return rows
end

describe("pool:imap", function()
  local pool
  before_each(function()
    pool = testing.pool({ core = 2 })
  end)

  it("says that an iterator which needs a state cannot be its source", function()
    local own = testing.pool()
    assert.matches("needs a state", helpers.raised(own.imap, own, print, ipairs({ 1 })))
  end)

  it("yields the index and all results, in order", function()
    local rows = collect(pool:imap(function(x)
      return x:upper(), #x
    end, { "a", "bc" }))
    assert.same({ { 1, "A", 1 }, { 2, "BC", 2 } }, rows)
  end)

  it("yields nil and a message as the results that they are", function()
    local rows = collect(pool:imap(function()
      return nil, "missing"
    end, { 1 }))
    assert.same({ { 1, nil, "missing" } }, rows)
  end)

  for _, chunk in ipairs({ 1, 4, 100 }) do
    it(("yields as many results as each item has, in chunks of %d"):format(chunk), function()
      local kinds = {
        table.pack(),
        table.pack(nil),
        table.pack(false),
        table.pack("one"),
        table.pack(nil, nil),
        table.pack(nil, "missing"),
        table.pack(1, nil, { 3 }, nil),
        table.pack(table.unpack(helpers.range(300))),
        table.pack({ n = 2 }),
      }
      local function results_of(i)
        local results = kinds[i % #kinds + 1]
        return table.unpack(results, 1, results.n)
      end
      local step, _, _, closer = pool:imap(results_of, helpers.range(30), { chunk = chunk })
      local _ <close> = closer
      for i = 1, 30 do
        assert.same(table.pack(i, results_of(i)), table.pack(step()))
      end
      assert.is_nil(step())
    end)
  end

  it("fails only the item with a further result that cannot cross", function()
    local seen = {}
    for index, first, second in
      pool:imap(function(x)
        return x, x == 2 and coroutine.create(print) or "fine"
      end, helpers.range(3), { keep_going = true, chunk = 3 })
    do
      seen[index] = { first, luapool.is_error(second) and second.kind or second }
    end
    assert.same({ { 1, "fine" }, { nil, "transfer" }, { 3, "fine" } }, seen)
  end)

  it(
    "gives no later row to an item that could not cross, if the iterator reuses its table",
    function()
      local row, seen = { 0 }, {}
      local function rows()
        row[1] = row[1] + 1
        row.thread = row[1] == 2 and coroutine.running() or nil
        return row[1] <= 3 and row or nil
      end
      for index, first, err in pool:imap(table.unpack, rows, { chunk = 4, keep_going = true }) do
        seen[index] = first or err.kind
      end
      assert.same({ 1, "transfer", 3 }, seen)
    end
  )

  it("copies an iterator's functions and userdata as they come, too", function()
    local step, cursor, seen = 0, io.tmpfile(), {}
    cursor:close()
    debug.setmetatable(cursor, {
      __transfer = function()
        return tostring, step
      end,
    })
    local function current()
      return step
    end
    local function items()
      step = step + 1
      return ({ current, cursor, current, cursor })[step]
    end
    local function read(item)
      return type(item) == "function" and item() or item
    end
    for index, value in pool:imap(read, items, { chunk = 5 }) do
      seen[index] = value
    end
    assert.same({ 1, "2", 3, "4" }, seen)
  end)

  it("sends an iterator's tables whole: classes, handles, long strings and cycles", function()
    local Row, counter, long = {}, luapool.counter(), ("x"):rep(5000)
    Row.__index = Row
    function Row:visit()
      return self, self.counter:add() > 0 and self.itself == self and self.text
    end
    local index, count = 0, 0
    local function rows()
      index = index + 1
      local row = setmetatable({ counter = counter, text = long .. index }, Row)
      row.itself = row
      collectgarbage()
      return index <= 20 and row or nil
    end
    for position, row, text in pool:imap(Row.visit, rows, { chunk = 7 }) do
      assert.equal(Row, getmetatable(row))
      assert.equal(long .. position, text)
      count = count + 1
    end
    assert.same({ 20, 20 }, { count, counter:get() })
  end)

  it("lets an iterator's function use the globals of init, in its own pool", function()
    local prepared = testing.pool({ core = 1, init = load("HITS = { count = 0 }") })
    local future = prepared:submit(function()
      local hit = load("HITS.count = HITS.count + 1")
      local items = { hit, hit, hit }
      local function source()
        return table.remove(items)
      end
      for _, succeeded in luapool.worker().pool:imap(pcall, source) do
        assert(succeeded)
      end
      return load("return HITS.count")()
    end)
    assert.resolves_to(future, 3)
  end)

  it("frees a chunk's results as it reads them, whoever still has a handle to them", function()
    local core, results = require("luapool.core"), {}
    local outcome = pool:invoke(
      core.run_chunk,
      tostring,
      nil,
      nil,
      false,
      false,
      table.unpack(helpers.range(100))
    )
    core.open_chunk(outcome, results, 1)
    assert.same({ 100, "100" }, { #results, results[100] })
    assert.equal("luapool.share (0 bytes)", tostring(outcome))
  end)

  it("yields nothing for an empty source", function()
    assert.same({}, collect(pool:imap(double, {})))
    assert.same({}, collect(pool:imap(double, (counting(0)))))
  end)

  it("reads from the standard iterators", function()
    local scratch <close> = helpers.scratch()
    local expected = { { 1, "A" }, { 2, "B" } }
    assert.same(expected, collect(pool:imap(string.upper, io.lines(scratch.file("f", "a\nb\n")))))
    assert.same(expected, collect(pool:imap(string.upper, ("a b"):gmatch("%a"))))
    assert.same(
      expected,
      collect(pool:imap(
        string.upper,
        coroutine.wrap(function()
          coroutine.yield("a")
          coroutine.yield("b")
        end)
      ))
    )
  end)

  it("copies each item as it is read, so that a source may reuse its table", function()
    local source, row = counting(200), {}
    for index, id in
      pool:imap(table.unpack, function()
        row[1] = source()
        return row[1] and row
      end, { chunk = 4 })
    do
      assert.equal(index, id)
    end
  end)

  it("can be called by hand, and past its end", function()
    local next_result = pool:imap(double, { 4 })
    assert.same({ 1, 8 }, { next_result() })
    assert.is_nil(next_result())
    assert.is_nil(next_result())
  end)

  it("yields every item once and keeps to its window, whatever the options", function()
    helpers.seed("imap")
    for _ = 1, 40 do
      local count, seen, yielded = math.random(0, 200), {}, 0
      local options = {
        window = math.random(40),
        chunk = math.random(2) == 1 and math.random(50) or nil,
        ordered = math.random(2) == 1,
      }
      local source, given = counting(count)
      for index, result in pool:imap(double, source, options) do
        assert.is_true(given() - yielded <= options.window)
        yielded = yielded + 1
        assert.same({ options.ordered and yielded or index, 2 * index }, { index, result })
        assert.is_nil(seen[index])
        seen[index] = true
      end
      assert.equal(count, yielded)
    end
  end)

  it("reads an endless source only so far ahead", function()
    local source, given = counting(math.huge)
    for index in pool:imap(double, source) do
      if index == 20000 then
        break
      end
    end
    assert.is_true(given() < 200000)
  end)

  it("keeps the workers busy behind a slow item, but not without end", function()
    local far_on, source, given = luapool.promise(), counting(math.huge)
    local function task(x)
      if x == 20 then
        far_on:resolve()
      end
      return x == 1 and far_on:wait(helpers.PATIENCE) and not luapool.promise():wait(0.05)
    end
    local _, has_seen_them = testing.pool({ core = 2 }):imap(task, source, { chunk = 1 })()
    assert.is_true(has_seen_them)
    assert.is_true(given() <= 24)
  end)

  -- Before it widens, a map on this pool has at most four chunks under way.
  it("has a pool grow for items that wait only briefly", function()
    local growing, naps = testing.pool({ core = 1, max = 16, growth = "eager" }), {}
    for i = 1, 200 do
      naps[i] = 0.001
    end
    helpers.eventually(function()
      assert.equal(#naps, #collect(growing:imap(luapool.sleep, naps)))
      return growing:stats().largest > 4
    end, "the pool to grow")
  end)

  it("wants more workers while those that it has are waiting", function()
    local waiting, gate = testing.pool({ core = 1 }), luapool.promise()
    local widening = require("luapool.widening").new(waiting)
    helpers.hold(waiting, gate)
    helpers.eventually(function()
      return widening:wants_more_than(4 * luapool.cpus())
    end, "the advice to grow")
    gate:resolve()
  end)

  it("yields as items finish with ordered = false", function()
    local gate, order = luapool.promise(), {}
    for index in
      pool:imap(function(x)
        return x == 1 and gate:get()
      end, { 1, 2 }, { ordered = false })
    do
      order[#order + 1] = index
      gate:resolve()
    end
    assert.same({ 2, 1 }, order)
  end)

  it("serves a source that waits for the last result, with a window of one", function()
    local requests = luapool.channel()
    requests:send(1)
    local last
    for _, result in
      pool:imap(double, function()
        return (requests:receive(0))
      end, { window = 1 })
    do
      last = result
      if result < 100 then
        requests:send(result)
      end
    end
    assert.equal(128, last)
  end)

  it("does not hold results back to fill chunks from a slow source", function()
    local source, given = counting(80)
    for index in
      pool:imap(double, function()
        pool:wait_idle(helpers.PATIENCE)
        luapool.sleep(0.003)
        return source()
      end)
    do
      assert.is_true(given() - index < 20, "the source was read far ahead")
    end
  end)

  it("cancels the rest when the loop is left", function()
    for index in
      pool:imap(function(x)
        luapool.sleep(x == 1 and 0 or math.huge)
      end, (counting(100)))
    do
      if index == 1 then
        break
      end
    end
    assert.equal(0, pool:stats().queued)
    assert.is_true(pool:wait_idle(helpers.PATIENCE))
  end)

  it("cancels the rest when the loop's body raises", function()
    assert.equal(
      "body",
      helpers.raised(function()
        for _ in pool:imap(luapool.sleep, { 0, math.huge, math.huge, math.huge }) do
          error("body", 0)
        end
      end)
    )
    assert.is_true(pool:wait_idle(helpers.PATIENCE))
  end)

  it("yields the items before a failure, then raises with its index", function()
    local last
    local err = helpers.raised(function()
      for index in pool:imap(double, { 1, 2, {}, 4 }) do
        last = index
      end
    end)
    assert.same({ 2, 3, "error" }, { last, err.index, err.kind })
  end)

  it("yields nil and the error with keep_going", function()
    local rows = collect(pool:imap(double, { {}, 2 }, { keep_going = true }))
    assert.same({ 1, 1 }, { rows[1][1], rows[1][3].index })
    assert.same({ 2, 4 }, rows[2])
  end)

  for _, options in ipairs({ {}, { keep_going = true }, { ordered = false } }) do
    it("reports where its source raised, with " .. (next(options) or "no options"), function()
      local source, yielded = counting(math.huge), 0
      local err = helpers.raised(function()
        for _ in
          pool:imap(double, function()
            local item = source()
            return item < 50 and item or error("source broke")
          end, options)
        do
          yielded = yielded + 1
        end
      end)
      assert.equal(50, err.index)
      assert.matches("source broke", err.message)
      assert.equal(0, pool:stats().queued)
      assert.is_true(options.ordered == false or yielded == 49)
    end)
  end

  it("names an item that cannot cross", function()
    local err = helpers.raised(collect, pool:imap(type, { 1, 2, coroutine.create(print), 4 }))
    assert.same({ "transfer", 3 }, { err.kind, err.index })
    assert.is_true(pool:wait_idle(helpers.PATIENCE))
  end)

  it("applies time_limit to each item", function()
    local limited = pool:with({ time_limit = 0.3 })
    local rows = collect(limited:imap(luapool.sleep, { 0, math.huge, 0 }, { keep_going = true }))
    assert.same({ { 1 }, "time_limit", { 3 } }, { rows[1], rows[2][3].kind, rows[3] })
  end)

  it("nests on one worker", function()
    local single = testing.pool({ max = 1, queue = 1 })
    assert.resolves_to(
      single:submit(function()
        local total = 0
        for _, result in single:imap(double, (counting(100))) do
          total = total + result
        end
        return total
      end),
      10100
    )
  end)

  it("feeds another imap", function()
    local doubled = pool:imap(double, { 1, 2 })
    assert.same(
      { { 1, 4 }, { 2, 8 } },
      collect(pool:imap(double, function()
        return (select(2, doubled()))
      end))
    )
  end)

  it("raises rejected when the pool shuts down under it", function()
    local err = helpers.raised(function()
      for _ in pool:imap(double, (counting(math.huge))) do
        pool:shutdown()
      end
    end)
    assert.equal("rejected", err.kind)
  end)

  it("takes math.huge for an unbounded window", function()
    assert.same({ { 1, 2 } }, collect(pool:imap(double, { 1 }, { window = math.huge })))
  end)

  it("names a bad source or window", function()
    assert.matches("source.*got 5", helpers.raised(pool.imap, pool, double, 5))
    assert.matches("window.*got 0", helpers.raised(pool.imap, pool, double, {}, { window = 0 }))
  end)
end)

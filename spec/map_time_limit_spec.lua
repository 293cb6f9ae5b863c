local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local stopping = require("spec.support.stopping")

local range = helpers.range

-- Long enough that a busy machine stops no quick item.
local LIMIT = 0.3

local function spin_at(...)
  local is_late = {}
  for _, item in ipairs({ ... }) do
    is_late[item] = true
  end
  return function(x)
    repeat
    until not is_late[x]
    return x
  end
end

local function kinds(errors)
  local found = {}
  for index, err in pairs(errors) do
    assert.equal(index, err.index)
    found[index] = err.kind
  end
  return found
end

describe("a map under a time limit", function()
  local pool, limited
  before_each(function()
    pool = stopping.pool({ core = 2 })
    limited = pool:with({ time_limit = LIMIT })
  end)

  it("puts several items into one task", function()
    assert.same({ "1", "2", "3", "4", n = 4 }, limited:map(tostring, range(4), { chunk = 2 }))
    assert.equal(2, pool:stats().submitted)
  end)

  it("keeps to one item in each under expires, and inside the pool's own task", function()
    limited:with({ expires = 600 }):map(tostring, range(4), { chunk = 2 })
    assert.equal(4, pool:stats().submitted)
    pool:invoke(limited.map, limited, tostring, range(4), { chunk = 2 })
    assert.equal(9, pool:stats().submitted)
  end)

  it("gives each item of a chunk the whole limit", function()
    local results = pool:with({ time_limit = 1 }):map(function(x)
      luapool.sleep(0.3)
      return x
    end, range(5), { chunk = 5 })
    assert.same({ 1, 2, 3, 4, 5, n = 5 }, results)
  end)

  it("fails only the late items, wherever they are in their chunks", function()
    local results, errors =
      limited:map(spin_at(1, 6, 7, 12), range(12), { chunk = 4, keep_going = true })
    assert.same({ nil, 2, 3, 4, 5, nil, nil, 8, 9, 10, 11, nil, n = 12 }, results)
    local late = "time_limit"
    assert.same({ [1] = late, [6] = late, [7] = late, [12] = late }, kinds(errors))
    assert.equal("ran past its time limit of 0.3 s", errors[6].message)
  end)

  it("raises for the late item, and starts none after it", function()
    local runs, task = luapool.counter(), spin_at(3)
    local err = helpers.raised(limited.map, limited, function(x)
      runs:add()
      return task(x)
    end, range(5), { chunk = 5 })
    stopping.await_idle(pool)
    assert.same({ "time_limit", 3, 3 }, { err.kind, err.index, runs:get() })
  end)

  it("has the earlier results and errors while the late item is still in a C call", function()
    local scratch <close> = helpers.scratch()
    local fifo = scratch.file("fifo")
    assert(os.execute("mkfifo " .. fifo))
    local results, errors = limited:map(function(x)
      assert(x ~= 2, "the second")
      return x == 3 and io.open(fifo):close() or { x }
    end, range(4), { chunk = 4, keep_going = true })
    assert(io.open(fifo, "w")):close()
    assert.same({ { 1 }, nil, nil, { 4 }, n = 4 }, results)
    assert.same({ [2] = "error", [3] = "time_limit" }, kinds(errors))
  end)

  it("does not wait for room to send the rest of a chunk again", function()
    local scratch <close> = helpers.scratch()
    local fifo, seen = scratch.file("fifo"), {}
    assert(os.execute("mkfifo " .. fifo))
    local view = stopping.pool({ queue = 0 }):with({ time_limit = LIMIT })
    local function task(x)
      return x == "b" and io.open(fifo):close() or x
    end
    local options = { chunk = 4, keep_going = true }
    for index, value, err in view:imap(task, ("abc"):gmatch("."), options) do
      seen[index] = value or assert(io.open(fifo, "w")):close() and err.kind
    end
    assert.same({ "a", "time_limit", "c" }, seen)
  end)

  it("keeps the items' order on one worker", function()
    local order, task = luapool.channel(), spin_at(2)
    stopping.pool():with({ time_limit = LIMIT }):map(function(x)
      order:send(x)
      return task(x)
    end, range(8), { chunk = 4, keep_going = true })
    assert.same(range(8), require("spec.support.pools").drain(order))
  end)

  it("blames no item for the time that another takes to arrive", function()
    local endless = setmetatable({}, {
      __transfer = function()
        return luapool.sleep, math.huge
      end,
    })
    local results, errors = limited:map(type, { 1, endless, "" }, { chunk = 3, keep_going = true })
    assert.same({ "number", nil, "string", n = 3 }, results)
    assert.same({ [2] = "time_limit" }, kinds(errors))
  end)

  it("fails only the item whose result cannot be sent, or be rebuilt", function()
    local results, errors = limited:map(function(x)
      local broken = setmetatable({}, {
        __transfer = function()
          return error, "cannot rebuild"
        end,
      })
      return x == 2 and coroutine.create(print) or x == 3 and broken or x
    end, range(4), { chunk = 4, keep_going = true })
    assert.same({ 1, nil, nil, 4, n = 4 }, results)
    assert.equal("transfer", errors[2].kind)
    assert.matches("cannot rebuild", errors[3].message)
  end)

  it("spares a child process that an earlier item has left running", function()
    local single = stopping.pool()
    single:with({ time_limit = LIMIT }):map(function(x)
      local state = luapool.worker().state
      state.child = state.child or io.popen("read line; exit 7", "w")
      return spin_at(2)(x)
    end, range(2), { chunk = 2, keep_going = true })
    local closing = single:submit(function()
      return luapool.worker().state.child:close()
    end)
    assert.resolves_to(closing, nil, "exit", 7)
  end)

  it("keeps what had ended before shutdown_now", function()
    local stopped = pool
    local results, errors = pool:with({ time_limit = 600 }):map(function(x)
      return x == 2 and stopped:shutdown_now() or x
    end, range(3), { chunk = 3, keep_going = true })
    assert.same({ 1, n = 3 }, results)
    assert.same({ [2] = "cancelled", [3] = "cancelled" }, kinds(errors))
  end)

  it("works inside a task of its only worker", function()
    local view = stopping.pool():with({ time_limit = LIMIT })
    local future = view:with({ time_limit = math.huge }):submit(function(task)
      local results, errors = view:map(task, range(4), { chunk = 4, keep_going = true })
      return results, errors[2].kind
    end, spin_at(2))
    assert.resolves_to(future, { 1, nil, 3, 4, n = 4 }, "time_limit")
  end)

  it("gives imap all results of an iterator's tables, in order", function()
    local row, seen, task = { 0 }, {}, spin_at(2)
    local function rows()
      row[1] = row[1] + 1
      return row[1] <= 5 and row or nil
    end
    local function twice(item)
      return task(item[1]), -item[1]
    end
    for index, first, second in limited:imap(twice, rows, { chunk = 5, keep_going = true }) do
      table.insert(seen, { index, first or second.kind, first and second })
    end
    assert.same(
      { { 1, 1, -1 }, { 2, "time_limit" }, { 3, 3, -3 }, { 4, 4, -4 }, { 5, 5, -5 } },
      seen
    )
  end)

  it("runs no item twice and loses none when items end just as their time does", function()
    helpers.seed("time limit")
    local function work(item)
      item.runs[item.index] = item.runs[item.index] + 1
      local ends_at = luapool.now() + item.seconds
      repeat
      until luapool.now() >= ends_at
      return item.index
    end
    for _ = 1, 10 do
      local items, runs = {}, luapool.array("i64", 200)
      for index = 1, #runs do
        local seconds = math.random(4) == 1 and 0.0002 + math.random() * 0.0004 or 0
        items[index] = { index = index, runs = runs, seconds = seconds }
      end
      local options = { keep_going = true, chunk = ({ nil, 7, 200 })[math.random(3)] }
      local results, errors = pool:with({ time_limit = 0.0003 }):map(work, items, options)
      stopping.await_idle(pool)
      for index = 1, #runs do
        if errors[index] then
          assert.same({ "time_limit", true }, { errors[index].kind, runs[index] <= 1 })
          assert.is_nil(results[index])
        else
          assert.same({ index, 1 }, { results[index], runs[index] })
        end
      end
    end
  end)
end)

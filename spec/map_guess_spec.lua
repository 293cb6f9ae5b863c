local Pacing = require("luapool.pacing")
local core = require("luapool.core")
local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local range = helpers.range

describe("a map whose task's last list was quick", function()
  local pool

  before_each(function()
    pool = testing.pool({ core = 2 })
  end)

  local function pacing_for(name, count, other_pool)
    return Pacing.new(other_pool or pool, {}, {}, count, { name = name, copy_seconds = 0 })
  end

  -- The times are given, since a real list is only quick on a quiet machine.
  local function as_quick(task, count)
    pacing_for(select(2, core.seal(task, "the task")), count):learn(count, 0, 0)
    return task
  end

  local function first_size(name, count, other_pool)
    return (pacing_for(name, count, other_pool):next_size(0))
  end

  it("goes as one chunk, up to twice that length, and once", function()
    pacing_for("quick", 50):learn(50, 1e-7, 1e-6)
    assert.same({ 100, 1 }, { first_size("quick", 100), first_size("quick", 100) })
    pacing_for("quick", 50):learn(50, 1e-7, 1e-6)
    assert.equal(1, first_size("quick", 101))
  end)

  it("does not after a list that was slow to run, slow to copy or unfinished", function()
    pacing_for("slow to run", 50):learn(50, 1e-5, 0)
    pacing_for("slow to copy", 50):learn(50, 0, 1e-3)
    pacing_for("unfinished", 50):learn(49, 0, 0)
    for _, name in ipairs({ "slow to run", "slow to copy", "unfinished" }) do
      assert.equal(1, first_size(name, 50), name)
    end
  end)

  it("does not on one worker, or on a pool that can grow", function()
    for _, options in ipairs({ { core = 1 }, { core = 2, max = 4, queue = 2 } }) do
      pacing_for("quick elsewhere", 50):learn(50, 0, 0)
      assert.equal(1, first_size("quick elsewhere", 50, testing.pool(options)))
      assert.equal(50, first_size("quick elsewhere", 50))
    end
  end)

  it("lets no item expire that was recalled from a chunk which had started", function()
    local gate, view = luapool.promise(), pool:with({ expires = 0.5 })
    helpers.hold(pool, gate)
    local task = as_quick(function(x)
      return x == 1 and luapool.promise():wait(0.7) or x
    end, 3)
    assert.same({ 1, 2, 3, n = 3 }, view:map(task, range(3)))
    gate:resolve()
  end)

  it("remembers a bounded number of tasks", function()
    for i = 1, 1000 do
      pacing_for("task " .. i, 2):learn(2, 0, 0)
    end
    assert.same({ 1, 2 }, { first_size("task 1", 2), first_size("task 1000", 2) })
  end)

  it("still runs slow items side by side and in order, reading and running each once", function()
    local arrived, both_here, reads = luapool.counter(), luapool.promise(), 0
    local task = as_quick(function(x)
      local turn = arrived:add()
      if turn == 2 then
        both_here:resolve()
      end
      both_here:get(helpers.PATIENCE)
      return { x, turn }
    end, 100)
    local proxy = setmetatable({ n = 100 }, {
      __index = function(_, index)
        reads = reads + 1
        return index
      end,
    })
    local results = pool:map(task, proxy)
    for i = 1, 100 do
      assert.equal(i, results[i][1])
    end
    assert.same({ 3, 100, 100 }, { results[1][2] + results[2][2], reads, arrived:get() })
  end)

  it("shares out slow items that follow a quick one", function()
    local third_began = luapool.promise()
    local task = as_quick(function(x)
      if x == 3 then
        third_began:resolve()
      end
      return x ~= 2 or third_began:wait(helpers.PATIENCE)
    end, 100)
    assert.is_true(pool:map(task, range(100))[2])
  end)

  it("gives the same results and errors wherever it turns slow", function()
    helpers.seed("guess")
    for _ = 1, 40 do
      local count, runs = math.random(2, 120), luapool.counter()
      local slow, window, yielded = math.random(count), math.random(count // 2, 2 * count), 0
      local function task(x)
        runs:add()
        luapool.sleep(x == slow and 0.003 or 0)
        return x % 7 ~= 0 and x or error("a multiple of seven")
      end
      local results, errors = pool:map(as_quick(task, count), range(count), { keep_going = true })
      local options = { keep_going = true, window = window }
      for index, value, err in pool:imap(as_quick(task, count), range(count), options) do
        assert.is_true(runs:get() - count - yielded <= window)
        yielded = yielded + 1
        local wanted = index % 7 ~= 0 and { yielded, index } or { yielded, nil, index }
        assert.same(wanted, { index, value, err and err.index })
        assert.same(wanted, { index, results[index], errors[index] and errors[index].index })
      end
      assert.same({ count, 2 * count }, { yielded, runs:get() })
    end
  end)
end)

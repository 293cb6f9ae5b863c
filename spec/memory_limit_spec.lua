local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local stopping = require("spec.support.stopping")

local MIB = 1 << 20
local LIMIT = 4 * MIB

local function hoard()
  local kept = {}
  while true do
    kept = { kept, ("x"):rep(1000) }
  end
end

local function use(bytes)
  return #("x"):rep(bytes // 4):rep(2)
end

describe("memory_limit", function()
  local pool

  local function assert_carries_on()
    assert.resolves_to(pool:submit(use, LIMIT // 2), LIMIT // 4)
  end

  before_each(function()
    pool = stopping.pool({ memory_limit = LIMIT })
  end)

  for _, case in ipairs({
    { "grows bit by bit", hoard },
    {
      "grows one table",
      function()
        local list = {}
        for i = 1, math.huge do
          list[i] = i
        end
        return list
      end,
    },
    {
      "doubles a string",
      function()
        local text = "x"
        while true do
          text = text .. text
        end
      end,
    },
    {
      "asks for far too much at once",
      function()
        return #("x"):rep(1 << 30)
      end,
    },
    {
      "holds a little too much and returns",
      function()
        local kept = {}
        for i = 1, 5 do
          kept[i] = ("x"):rep(MIB)
        end
        return #kept
      end,
    },
    {
      "recurses without end",
      function()
        local function recurse()
          return 1 + recurse()
        end
        recurse()
      end,
    },
    {
      "retries in pcall",
      function()
        while true do
          pcall(hoard)
        end
      end,
    },
    {
      "retries one huge string in pcall",
      function()
        while true do
          pcall(string.rep, "x", 1 << 30)
        end
      end,
    },
    {
      "retries in coroutines",
      function()
        while true do
          coroutine.resume(coroutine.create(hoard))
        end
      end,
    },
    {
      "grows in a __close handler as well",
      function()
        local _ <close> = setmetatable({}, { __close = hoard })
        hoard()
      end,
    },
    {
      "grows a global",
      function()
        while true do
          rawset(_G, "hoarded", { rawget(_G, "hoarded"), ("x"):rep(1000) })
        end
      end,
    },
    {
      "grows the worker's state",
      function()
        local state = luapool.worker().state
        while true do
          state[#state + 1] = ("x"):rep(1000)
        end
      end,
    },
  }) do
    it("fails only a task that " .. case[1], function()
      helpers.logged(function()
        local future = pool:submit(case[2])
        assert.fails_with(future, "memory_limit", tostring(LIMIT))
        assert.equal("failed", future:status())
        assert_carries_on()
      end)
    end)
  end

  it("fails a task whose argument is too big", function()
    assert.fails_with(pool:submit(string.len, ("x"):rep(3 * LIMIT)), "memory_limit")
    assert_carries_on()
  end)

  it("does not count garbage, even with the collector stopped", function()
    assert.resolves_to(
      pool:submit(function()
        collectgarbage("stop")
        for _ = 1, 40 do
          use(MIB)
        end
        return "finished"
      end),
      "finished"
    )
  end)

  it("does not blame a task for what earlier ones dropped", function()
    for _ = 1, 20 do
      assert.resolves_to(pool:submit(string.len, ("x"):rep(3 * MIB)), 3 * MIB)
    end
  end)

  it("does not blame a task for the upvalues of an earlier one", function()
    for i = 1, 10 do
      local big = tostring(i % 10):rep(3 * MIB)
      assert.resolves_to(
        pool:submit(load("local big = ... return function() return #big + " .. i .. " end")(big)),
        3 * MIB + i
      )
    end
  end)

  it("does not count shared arrays", function()
    assert.resolves_to(
      pool:submit(function()
        return #luapool.array("u8", 4 * LIMIT)
      end),
      4 * LIMIT
    )
  end)

  it("runs the task's __close handlers, and keeps the worker", function()
    local closed = luapool.promise()
    assert.fails_with(
      pool:submit(function()
        local function note(_, err)
          closed:resolve(err.kind)
        end
        local _ <close> = setmetatable({}, { __close = note })
        hoard()
      end),
      "memory_limit"
    )
    assert.resolves_to(closed, "memory_limit")
    assert.resolves_to(
      pool:submit(function()
        return luapool.worker().index
      end),
      1
    )
  end)

  it("fails a nested task and not the one that waits for it", function()
    assert.resolves_to(
      pool:submit(function()
        return select(2, pool:submit(hoard):result()).kind
      end),
      "memory_limit"
    )
  end)

  it("fails only the guilty item of a map", function()
    local results, errors = pool:map(function(item)
      return item == 2 and hoard() or item
    end, { 1, 2, 3 }, { keep_going = true, chunk = 3 })
    assert.same({ 1, 3, "memory_limit" }, { results[1], results[3], errors[2].kind })
  end)

  it("fails the tasks, and says why, when init passes it", function()
    helpers.logged(function()
      local future = stopping.pool({ memory_limit = LIMIT, init = hoard }):submit(os.time)
      assert.matches("memory limit", helpers.failure(future).message)
    end)
  end)

  it("is refused when it is too small for a worker", function()
    assert.matches("memory_limit.*65536", helpers.raised(luapool.new, { memory_limit = 1000 }))
  end)

  it("leaves room for a small task at its smallest", function()
    assert.resolves_to(stopping.pool({ memory_limit = 65536 }):submit(math.abs, -1), 1)
  end)
end)

local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local SIZE = 1 << 16

local function big(mark)
  return ("%8s"):format(mark):rep(SIZE // 8)
end

local function echo(...)
  return ...
end

describe("a big string", function()
  local pool
  before_each(function()
    pool = testing.pool({ max = 1 })
  end)

  it("comes back as the very string that was sent", function()
    local text = big("home")
    local address = ("%p"):format(text)
    helpers.eventually(function() -- a collection in the worker can make it forget
      return ("%p"):format(pool:invoke(echo, text)) == address
    end)
  end)

  it("takes the worker's heap once, however many tasks get it", function()
    local text = big("once")
    pool:invoke(collectgarbage, "stop")
    local gate, futures = luapool.promise(), {}
    helpers.hold(pool, gate)
    local before = pool:stats().workers[1].heap
    for i = 1, 100 do
      futures[i] = pool:submit(string.len, text)
    end
    gate:resolve()
    luapool.all(futures):get(helpers.PATIENCE)
    assert.is_true(pool:stats().workers[1].heap - before < 3 * SIZE)
  end)

  it("is never mistaken for another of its size, whatever is collected meanwhile", function()
    helpers.seed("big strings")
    local function task(first, second, choice)
      local results = { first, second, first:upper() }
      if choice % 2 == 0 then
        collectgarbage()
      end
      return results[choice % 3 + 1], results[choice % 2 + 1]
    end
    local texts, pending = { big("a"), big("b"), big("c") }, {}
    for i = 1, 600 do
      texts[math.random(3)] = math.random(2) == 1 and big("t" .. i) or texts[math.random(3)]
      local first, second, choice = texts[math.random(3)], texts[math.random(3)], math.random(6)
      local marks = { first:sub(1, 8), second:sub(1, 8), first:sub(1, 8):upper() }
      pending[i] =
        { pool:submit(task, first, second, choice), marks[choice % 3 + 1], marks[choice % 2 + 1] }
      local checked = pending[i - math.random(0, 3)]
      if checked then
        local one, other = checked[1]:get(helpers.PATIENCE)
        assert.is_true(one == big(checked[2]) and other == big(checked[3]))
      end
      pending[i - 3] = nil
      if i % 7 == 0 then
        collectgarbage()
      end
    end
  end)

  it("outlives the state that sent it, also after it has been handed on", function()
    local sender = testing.pool({ max = 1 })
    local future = sender:invoke(function()
      local forwarded = pool:submit(echo, big("far"))
      forwarded:wait()
      return forwarded
    end)
    sender:close()
    pool:close()
    assert.is_true(future:get() == big("far"))
  end)
end)

local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local function drain(channel)
  local values = {}
  for value in channel:each() do
    values[#values + 1] = value
  end
  return values
end

local function complaint(call, ...)
  return tostring(helpers.raised(call, ...))
end

describe("a channel", function()
  it("delivers copies in order, false included", function()
    local channel, sent = luapool.channel(), { "at the call" }
    assert.is_true(channel:send(sent))
    sent[1] = "later"
    channel:send(false)
    channel:send(3)
    assert.equal(3, #channel)
    channel:close()
    assert.same({ { "at the call" }, false, 3 }, drain(channel))
  end)

  it("holds 1024 values by default", function()
    local channel = luapool.channel()
    while channel:send(true, 0) do
      assert.is_true(#channel <= 1024)
    end
    assert.equal(1024, #channel)
  end)

  it("keeps its order as it grows without bound", function()
    local channel, received = luapool.channel(math.huge), 0
    for i = 1, 6000 do
      channel:send(i, 0)
      if i % 3 == 0 then
        received = received + 1
        assert.equal(received, channel:receive(0))
      end
    end
    assert.equal(4000, #channel)
  end)

  it("times out when it is full or empty, and loses nothing", function()
    local channel = luapool.channel(1)
    assert.same({ nil, "timeout" }, { channel:receive(0.01) })
    channel:send("first")
    assert.same({ false, "timeout" }, { channel:send("second", 0.01) })
    assert.same({ "first" }, { channel:receive(0) })
    assert.same({ nil, "timeout" }, { channel:receive(0) })
  end)

  it("holds a sender back until there is room", function()
    local channel = luapool.channel(1)
    channel:send(1)
    local sender = testing.pool():submit(function()
      return channel:send(2)
    end)
    assert.is_false(sender:wait(0.02))
    assert.equal(1, channel:receive())
    assert.resolves_to(sender, true)
    assert.equal(2, channel:receive())
  end)

  it("with no capacity takes a value only when a receiver waits", function()
    local channel = luapool.channel(0)
    assert.same({ false, "timeout" }, { channel:send("unwanted", 0.01) })
    local receiver = testing.pool():submit(function()
      return channel:receive()
    end)
    assert.eventually(function()
      return channel:send("wanted", 0)
    end)
    assert.resolves_to(receiver, "wanted")
  end)

  it("with no capacity lets a poll take the value of a waiting sender", function()
    local channel = luapool.channel(0)
    local sender = testing.pool():submit(function()
      return channel:send("offered")
    end)
    assert.eventually(function()
      return channel:receive(0) == "offered"
    end)
    assert.resolves_to(sender, true)
  end)

  it("is drained after it is closed, and then says so", function()
    local channel = luapool.channel()
    channel:send(1)
    channel:close()
    channel:close()
    assert.equal("closed", helpers.raised(channel.send, channel, 2).kind)
    assert.equal(1, channel:receive())
    assert.same({ nil, "closed" }, { channel:receive() })
  end)

  it("wakes its waiting senders and receivers when it is closed", function()
    local pool, empty, full = testing.pool({ max = 2 }), luapool.channel(), luapool.channel(0)
    local receiver = pool:submit(function()
      return empty:receive()
    end)
    local sender = pool:submit(function()
      return full:send(1)
    end)
    assert.is_false(sender:wait(0.02))
    empty:close()
    full:close()
    assert.resolves_to(receiver, nil, "closed")
    assert.fails_with(sender, "closed")
    assert.same({}, drain(full))
  end)

  it("is closed at the end of a <close> scope", function()
    local channel = luapool.channel()
    do
      local _ <close> = channel
    end
    assert.same({ nil, "closed" }, { channel:receive(0) })
  end)

  it("carries functions and other channels", function()
    local requests, reply = luapool.channel(), luapool.channel()
    testing.pool():execute(function()
      local request = requests:receive()
      request.reply:send(request.work(20))
    end)
    requests:send({
      reply = reply,
      work = function(x)
        return x + 1
      end,
    })
    assert.equal(21, reply:receive(helpers.PATIENCE))
  end)

  it("gives no value to a receiver that was interrupted", function()
    local pool, channel = testing.pool({ max = 1 }), luapool.channel()
    local receiver = pool:submit(drain, channel)
    channel:send("proves that it runs")
    assert.eventually(function()
      return #channel == 0
    end)
    receiver:interrupt()
    assert.is_true(pool:wait_idle(helpers.PATIENCE))
    channel:send("kept")
    assert.equal("kept", channel:receive(0))
  end)

  for _, capacity in ipairs({ 0, 1, 64 }) do
    it(("of capacity %d gives each value to one of many receivers"):format(capacity), function()
      local pool, channel = testing.pool({ max = 6 }), luapool.channel(capacity)
      local senders, receivers, seen = {}, {}, {}
      for i = 1, 3 do
        receivers[i] = pool:submit(drain, channel)
        senders[i] = pool:submit(function()
          for value = i, 1500, 3 do
            repeat
            until channel:send(value, value % 2 * 1e-5)
          end
        end)
      end
      luapool.all(senders):get(helpers.PATIENCE)
      channel:close()
      for _, values in ipairs(luapool.all(receivers):get(helpers.PATIENCE)) do
        table.move(values, 1, #values, #seen + 1, seen)
      end
      table.sort(seen)
      assert.equal(1500, #seen)
      for i, value in ipairs(seen) do
        assert.equal(i, value)
      end
    end)
  end

  it("is freed without recursion when 100,000 hold one another", function()
    local run = helpers.run_script([[
      local head = luapool.channel(1)
      for _ = 1, 100000 do
        local outer = luapool.channel(1)
        outer:send(head)
        head = outer
      end
      collectgarbage()
      head = nil
      collectgarbage()
      print("freed")
    ]])
    assert.same({ stdout = "freed\n", stderr = "", status = 0 }, run)
  end)

  it("shows its state", function()
    local channel = luapool.channel(4)
    channel:send(1)
    assert.matches("channel.*open.*1 of 4", tostring(channel))
  end)

  it("names the cause of a wrong call", function()
    local channel = luapool.channel()
    assert.matches("nil cannot be sent", complaint(channel.send, channel, nil))
    assert.matches("colon", complaint(channel.send, 1))
    for _, timeout in ipairs({ -1, 0 / 0, "1" }) do
      assert.matches("timeout", complaint(channel.receive, channel, timeout))
    end
    for _, capacity in ipairs({ -1, 1.5, 0 / 0, "1", {} }) do
      assert.matches("capacity", complaint(luapool.channel, capacity))
    end
  end)
end)

describe("luapool.select", function()
  local first, second
  before_each(function()
    first, second = luapool.channel(), luapool.channel(0)
  end)

  it("waits for whichever channel gets a value", function()
    testing.pool():execute(function()
      second:send("hello")
    end)
    local channel, value = luapool.select({ first, second }, helpers.PATIENCE)
    assert.equal(second, channel)
    assert.equal("hello", value)
  end)

  it("times out", function()
    assert.same({ nil, "timeout" }, { luapool.select({ first, second }, 0.01) })
  end)

  it("says closed only when every channel is closed and drained", function()
    second:close()
    assert.same({ nil, "timeout" }, { luapool.select({ first, second }, 0) })
    first:send(1)
    first:close()
    assert.equal(first, (luapool.select({ second, first })))
    assert.same({ nil, "closed" }, { luapool.select({ first, second }) })
  end)

  it("takes one value, even from a channel that is listed twice", function()
    first:send(1)
    first:send(2)
    assert.equal(1, select(2, luapool.select({ first, first })))
    assert.equal(1, #first)
  end)

  it("starves no channel", function()
    local other = luapool.channel()
    for i = 1, 200 do
      first:send(i)
      other:send(i)
    end
    for _ = 1, 200 do
      luapool.select({ first, other })
    end
    assert.is_true(#first < 200 and #other < 200)
  end)

  it("loses and repeats nothing when several tasks select in opposite orders", function()
    local pool = testing.pool({ max = 2 })
    local function sum_until_closed(channels)
      local total = 0
      while true do
        local channel, value = luapool.select(channels)
        if not channel then
          return total
        end
        total = total + value
      end
    end
    local left = pool:submit(sum_until_closed, { first, second })
    local right = pool:submit(sum_until_closed, { second, first })
    for i = 1, 1000 do
      (i % 2 == 0 and first or second):send(i, helpers.PATIENCE)
    end
    first:close()
    second:close()
    assert.equal(500500, left:get(helpers.PATIENCE) + right:get(helpers.PATIENCE))
  end)

  it("names the cause of a wrong call", function()
    assert.matches("at least one channel", complaint(luapool.select, {}))
    assert.matches("list.*got a channel", complaint(luapool.select, first))
    assert.matches("item 2.*a counter", complaint(luapool.select, { first, luapool.counter() }))
  end)
end)

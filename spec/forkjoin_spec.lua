local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local function sum(from, to)
  if to - from <= 1000 then
    local total = 0
    for i = from, to do
      total = total + i
    end
    return total
  end
  local mid = (from + to) // 2
  local left = luapool.fork(sum, from, mid)
  return sum(mid + 1, to) + left:get()
end

local function fibonacci(n)
  if n < 2 then
    return n
  end
  local first, second = luapool.fork(fibonacci, n - 1), luapool.fork(fibonacci, n - 2)
  return first:get() + second:get()
end

local function send(channel, value)
  channel:send(value)
end

local function pool_name()
  return luapool.worker().pool:stats().name
end

describe("fork and join", function()
  local made = {}
  local function forkjoin(...)
    made[#made + 1] = luapool.forkjoin(...)
    return made[#made]
  end
  after_each(function()
    for i = #made, 1, -1 do
      made[i]:shutdown_now()
      table.remove(made):await_termination(helpers.PATIENCE)
    end
  end)

  for _, workers in ipairs({ 1, 2, 5 }) do
    it(("divide and conquer on %d workers, with balanced counters"):format(workers), function()
      local pool = forkjoin(workers)
      assert.equal(500000500000, pool:submit(sum, 1, 1000000):get(helpers.PATIENCE))
      assert.equal(610, pool:submit(fibonacci, 15):get(helpers.PATIENCE))
      local stats = pool:stats()
      assert.same({ stats.submitted, 0 }, { stats.done, stats.queued })
      assert.is_true(stats.largest <= workers)
    end)
  end

  it("work on an ordinary pool, and take no queue slot", function()
    local pool = testing.pool({ max = 1, queue = 0 })
    assert.resolves_to(pool:submit(fibonacci, 10), 55)
    assert.equal(0, pool:stats().rejected)
  end)

  it("use the worker's pool inside, and the common pool outside", function()
    local pool = forkjoin(1, { name = "splitter" })
    assert.resolves_to(
      pool:submit(function()
        return luapool.fork(pool_name):get()
      end),
      "splitter"
    )
    assert.resolves_to(luapool.fork(pool_name), luapool.common():stats().name)
  end)

  it("have a worker take its own newest task first", function()
    local pool, order = forkjoin(1), luapool.channel()
    pool:invoke(function()
      for i = 1, 3 do
        luapool.fork(send, order, i)
      end
    end)
    assert.is_true(pool:wait_idle(helpers.PATIENCE))
    assert.same({ 3, 2, 1 }, { order:receive(0), order:receive(0), (order:receive(0)) })
  end)

  it("have another worker steal the oldest first", function()
    local pool, gate = forkjoin(2), luapool.promise()
    helpers.hold(pool, gate)
    assert.resolves_to(
      pool:submit(function()
        local order = luapool.channel()
        for i = 1, 3 do
          luapool.fork(send, order, i)
        end
        gate:resolve()
        return order:receive(), order:receive(), (order:receive())
      end),
      1,
      2,
      3
    )
    assert.equal(3, pool:stats().steals)
  end)

  it("start a second worker for a fork", function()
    assert.resolves_to(
      forkjoin(2):submit(function()
        local replies = luapool.channel()
        luapool.fork(send, replies, "stolen")
        return (replies:receive())
      end),
      "stolen"
    )
  end)

  describe("that a stolen one has made", function()
    local function while_joined(whole)
      return forkjoin(2):submit(function()
        local started = luapool.promise()
        local stolen = luapool.fork(whole, started)
        started:get()
        return stolen:get()
      end)
    end

    -- The first part ends only after the second, and is under way before the joiner looks.
    local function with_all(started, block)
      local second_ran = luapool.channel()
      local function first()
        luapool.all({ luapool.fork(math.abs, 1) }):get()
        started:resolve()
        return block(second_ran)
      end
      local parts = { luapool.fork(first), luapool.fork(send, second_ran, true) }
      return luapool.all(parts):get()[1]
    end

    for name, block in pairs({
      ["a channel"] = function(channel)
        return (channel:receive())
      end,
      ["a future"] = function(channel)
        return luapool.common():invoke(channel.receive, channel)
      end,
    }) do
      for depth = 0, 1 do
        local title = "are run by its joiner if it waits for all, %d deep, beneath a wait for %s"
        it(title:format(depth, name), function()
          local future = while_joined(function(started)
            return depth == 0 and with_all(started, block)
              or luapool.fork(with_all, started, block):get()
          end)
          assert.resolves_to(future, true)
        end)
      end
    end

    it("are left alone until then, so that a search can still cancel them", function()
      local function search(started)
        if not started then
          return
        end
        luapool.fork(search):get()
        local unwanted = luapool.fork(search)
        started:resolve()
        luapool.sleep(0.05)
        return unwanted:cancel()
      end
      assert.resolves_to(while_joined(search), true)
    end)

    it("do not hold up its joiner if an error leaves them behind", function()
      local is_over = luapool.array("u8", 1)
      local function search(is_root)
        while not is_root and is_over[1] == 0 do
          luapool.sleep(0.001)
        end
        if is_root then
          local other = luapool.fork(search)
          error("found")
          other:get()
        end
      end
      local future = while_joined(function(started)
        pcall(search, true)
        started:resolve()
        luapool.sleep(0.05)
        return true
      end)
      assert.resolves_to(future, true)
      is_over[1] = 1
    end)
  end)

  it("pass a deep failure up unchanged", function()
    local function descend(depth)
      return depth == 0 and error({ code = 7 }) or luapool.fork(descend, depth - 1):get()
    end
    assert.same({ code = 7 }, helpers.failure(forkjoin(2):submit(descend, 60)).value)
  end)

  it("raise instead of crashing when joins nest too deep", function()
    local function descend(depth)
      return depth > 0 and luapool.fork(descend, depth - 1):get()
    end
    local pool = forkjoin(1, { on_error = type })
    assert.fails_with(pool:submit(descend, 300), "error", "levels deep")
    assert.resolves_to(pool:submit(fibonacci, 5), 5)
  end)

  it("give a fork its parent's context and a copy of its values", function()
    assert.resolves_to(
      forkjoin(1):with({ context = { user = "ann" } }):submit(function()
        local list = { 1 }
        luapool.fork(table.remove, list):get()
        return luapool.fork(luapool.context):get(), list
      end),
      { user = "ann" },
      { 1 }
    )
  end)

  it("cancel a fork that has not started", function()
    assert.resolves_to(
      forkjoin(1):submit(function()
        local fork = luapool.fork(error, "ran")
        return fork:cancel(), fork:status()
      end),
      true,
      "cancelled"
    )
  end)

  it("go on after shutdown", function()
    local pool, gate = forkjoin(2), luapool.promise()
    local future = pool:submit(function()
      return fibonacci(gate:get())
    end)
    pool:shutdown()
    gate:resolve(10)
    assert.resolves_to(future, 55)
  end)

  it("leave no fork hanging after shutdown_now", function()
    local pool, forks = forkjoin(1), luapool.channel()
    pool:execute(function()
      forks:send(luapool.fork(print))
      luapool.sleep(math.huge)
    end)
    local fork = forks:receive(helpers.PATIENCE)
    assert.equal(1, #pool:shutdown_now())
    assert.fails_with(fork, "cancelled")
  end)

  it("stop a large computation at shutdown_now", function()
    local pool = forkjoin(2, { on_error = type })
    local future = pool:submit(fibonacci, 40)
    helpers.eventually(function()
      return pool:stats().done > 100
    end)
    pool:shutdown_now()
    assert.fails_with(future, "cancelled")
    assert.is_true(pool:await_termination(helpers.PATIENCE))
  end)

  it("run the forks that a retired worker leaves", function()
    assert.resolves_to(
      forkjoin(1, { max_tasks = 1 }):invoke(function()
        return luapool.all({ luapool.fork(math.abs, -1), luapool.fork(math.abs, -2) })
      end),
      { 1, 2, n = 2 }
    )
  end)

  it("name a bad task or size", function()
    assert.matches("task.*nil", helpers.raised(luapool.fork))
    assert.matches("forkjoin.*0", helpers.raised(luapool.forkjoin, 0))
  end)
end)

describe("luapool.common", function()
  it("is the same pool in every state", function()
    assert.is_true(luapool.common() == testing.pool():invoke(luapool.common))
  end)

  it("starts only when it is needed, with a worker for each CPU", function()
    local run = helpers.run_script([[
      print(#luapool.pools())
      print(luapool.common():stats().max == luapool.cpus(), #luapool.pools())
    ]])
    assert.equal("0\ntrue\t1\n", run.stdout)
  end)

  it("finishes its work at exit", function()
    local run = helpers.run_script([[
      luapool.fork(function() luapool.sleep(0.02); luapool.fork(print, "finished") end)
    ]])
    assert.same({ stdout = "finished\n", stderr = "", status = 0 }, run)
  end)

  it("outlives the worker that first asked for it", function()
    local run = helpers.run_script([[
      local pool = luapool.fixed(1)
      pool:invoke(function() return luapool.common():invoke(math.abs, 1) end)
      pool:close()
      collectgarbage()
      print(luapool.fork(math.abs, -2):get())
    ]])
    assert.same({ stdout = "2\n", stderr = "", status = 0 }, run)
  end)

  it("still serves everybody else after one user has closed it", function()
    local run = helpers.run_script([[
      do local pool <close> = luapool.common() end
      print(luapool.fork(math.abs, -2):get())
    ]])
    assert.same({ stdout = "2\n", stderr = "", status = 0 }, run)
  end)
end)

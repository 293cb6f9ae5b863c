local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local PATIENCE = helpers.PATIENCE

local function read_own(name)
  local file <close> = io.open("/proc/thread-self/" .. name)
  return file:read("a")
end

local function os_name()
  return (read_own("comm"):gsub("\n$", ""))
end

local function own_nice()
  return tonumber(read_own("stat"):match("%) " .. ("%S+ "):rep(16) .. "(%S+)"))
end

local function own_cpus()
  return read_own("status"):match("Cpus_allowed_list:%s*(%S+)")
end

local function planned(plan, options)
  options = options or {}
  options.thread_factory = function(info)
    return type(plan) == "function" and plan(info) or plan
  end
  return testing.pool(options)
end

describe("a thread's name", function()
  it("is the pool's name and a number by default, and main in the script", function()
    local pool = testing.pool({ name = "100%d", core = 2 })
    assert.equal("100%d-thread-1", pool:invoke(luapool.thread_name))
    assert.equal("100%d-thread-2", pool:invoke(luapool.thread_name))
    assert.equal("main", luapool.thread_name())
  end)

  it("follows a format", function()
    for format, name in pairs({ ["io-%02d"] = "io-01", ["%d%%"] = "1%", plain = "plain" }) do
      assert.equal(name, testing.pool({ thread_factory = format }):invoke(luapool.thread_name))
    end
  end)

  it("shows in errors, stats and the operating system", function()
    local pool = testing.pool({ core = 1, thread_factory = "biz-pool-%d" })
    assert.equal("biz-pool-1", helpers.failure(pool:submit(error)).thread)
    assert.equal("biz-pool-1", pool:stats().workers[1].name)
    assert.equal("biz-pool-1", pool:invoke(os_name))
  end)

  it("keeps its number when the operating system shortens it", function()
    local pool = testing.pool({ name = "order-processing", core = 12 })
    pool:prestart()
    local numbers = {}
    for i, name in ipairs(pool:broadcast(os_name):get(PATIENCE)) do
      assert.matches("^order", name)
      numbers[i] = tonumber(name:match("%d+$"))
    end
    table.sort(numbers)
    assert.same({ 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12 }, numbers)
  end)

  it("keeps a number that is not at its end", function()
    local pool = testing.pool({ thread_factory = "order-processing-%d-worker" })
    assert.matches("1", pool:invoke(os_name))
  end)

  it("is shortened between characters", function()
    for _, prefix in ipairs({ "", "x" }) do
      local pool = testing.pool({ thread_factory = prefix .. ("é"):rep(10) .. "-%d" })
      assert.is_number(utf8.len(pool:invoke(os_name)))
    end
  end)
end)

describe("a thread factory", function()
  it("gets the name of the pool, an index that is never reused and a unique id", function()
    local ids = {}
    for _, name in ipairs({ "left", "right" }) do
      local pool = planned(function(info)
        return ("%s %d %d"):format(info.pool, info.index, info.id)
      end, { name = name, core = 1, max_tasks = 1 })
      for index = 1, 3 do
        local prefix, id = pool:invoke(luapool.thread_name):match("(.*) (%d+)")
        assert.equal(name .. " " .. index, prefix)
        assert.is_nil(ids[id])
        ids[id] = true
      end
    end
  end)

  it("is one copy that is called once at a time, whoever submits", function()
    local count = 0
    local pool = planned(function()
      local seen = count
      luapool.sleep(0.001)
      count = seen + 1
      return tostring(count)
    end, { core = 6 })
    local submitters = testing.pool({ core = 3 })
    for _ = 1, 6 do
      submitters:execute(pools.call, pool, "execute", pools.echo)
    end
    submitters:wait_idle(PATIENCE)
    local names = pool:broadcast(luapool.thread_name):get(PATIENCE)
    table.sort(names)
    assert.equal("123456", table.concat(names))
  end)

  it("may leave the name out", function()
    assert.equal("kept-thread-1", planned({}, { name = "kept" }):invoke(luapool.thread_name))
  end)

  it("sets the nice value of that thread alone", function()
    local before = own_nice()
    assert.equal(19, planned({ nice = 19 }):invoke(own_nice))
    assert.equal(before, own_nice())
  end)

  it("binds that thread alone to its CPUs", function()
    local before = own_cpus()
    local first = before:match("%d+")
    assert.equal(first, planned({ cpus = { tonumber(first) } }):invoke(own_cpus))
    assert.equal(before, own_cpus())
  end)

  it("does not pass a worker's CPUs on to a worker that it happens to start", function()
    local bound = planned({ cpus = { tonumber(own_cpus():match("%d+")) } })
    assert.equal(own_cpus(), bound:invoke(pools.call, testing.pool(), "invoke", own_cpus))
  end)

  it("does not pass a worker's nice value on to a worker that it happens to start", function()
    local humble = planned({ nice = 19 })
    assert.equal(own_nice(), humble:invoke(pools.call, testing.pool(), "invoke", own_nice))
  end)

  it("does not pass a worker's settings on to its replacement", function()
    local first = tonumber(own_cpus():match("%d+"))
    local pool = planned(function(info)
      return info.index == 1 and { nice = 19, cpus = { first } } or {}
    end, { core = 1, max_tasks = 1 })
    pool:invoke(pools.echo)
    assert.same({ own_cpus(), own_nice() }, { pool:invoke(own_cpus), pool:invoke(own_nice) })
  end)

  it("cannot make the stack too small for Lua's deepest recursion", function()
    local function recurse()
      return ("x"):gsub(".", recurse)
    end
    assert.fails_with(planned({ stack_size = 1 }):submit(recurse), "error", "stack overflow")
  end)

  it("gives a thread an init of its own, which runs as well as the pool's", function()
    local pool = planned(function(info)
      return {
        init = function(worker)
          worker.state.shard = info.index * 10
        end,
      }
    end, {
      init = function(worker)
        worker.state.shared = true
      end,
    })
    assert.same(
      { shard = 10, shared = true },
      pool:invoke(function()
        return luapool.worker().state
      end)
    )
  end)

  it("gives a thread an on_error of its own", function()
    local reported = luapool.promise()
    planned({
      name = "guarded",
      on_error = function(err)
        reported:resolve(err.thread, err.value)
      end,
    }):execute(error, "boom")
    assert.resolves_to(reported, "guarded", "boom")
  end)

  for cause, plan in pairs({
    ["no threads today"] = function()
      error("no threads today")
    end,
    ["name must be a string"] = 42,
    ["unknown field 'priority'"] = { priority = 1 },
    ["nice must be"] = { nice = 99 },
    ["stack_size must be"] = { stack_size = "big" },
    ["cpus must be"] = { cpus = {} },
    ["bind the thread"] = { cpus = { 1000 } },
    ["init must be"] = { init = true },
  }) do
    it("fails the task with the cause: " .. cause, function()
      local pool = planned(plan)
      assert.fails_with(pool:submit(pools.echo), "error", cause)
      assert.is_true(pool:close(PATIENCE))
    end)
  end

  it("is tried again for the next task after it has failed", function()
    local pool = planned(function(info)
      return info.index == 1 and error("not yet") or "second"
    end, { core = 1 })
    assert.fails_with(pool:submit(pools.echo), "error", "not yet")
    assert.resolves_to(pool:submit(luapool.thread_name), "second")
  end)

  it("leaves the task to another worker when it fails", function()
    helpers.logged(function()
      local pool = planned(function(info)
        return info.index == 1 and "only" or error("no more")
      end, { core = 2 })
      pool:invoke(pools.echo)
      assert.resolves_to(pool:submit(luapool.thread_name), "only")
      pool:close()
    end)
  end)
end)

describe("an idle pool", function()
  local function context_switches(threads)
    local total = 0
    for _, thread in ipairs(threads) do
      local status = helpers.read_file(("/proc/self/task/%d/status"):format(thread))
      if not status:find("State:%s*S") then
        return nil
      end
      for count in status:gmatch("ctxt_switches:%s*(%d+)") do
        total = total + tonumber(count)
      end
    end
    return total
  end

  it("has workers that sleep without waking", function()
    local pool = testing.pool({ core = 3 })
    for _ = 1, 1000 do
      pool:execute(math.abs, 1)
    end
    local threads = pool
      :broadcast(function()
        return tonumber(read_own("stat"):match("%d+"))
      end)
      :get(PATIENCE)
    assert.equal(3, #threads)
    assert.eventually(function()
      local before = context_switches(threads)
      luapool.sleep(0.25)
      return before ~= nil and before == context_switches(threads)
    end)
  end)
end)

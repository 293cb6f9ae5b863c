local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

-- Well past the point at which both sides begin to reuse a function.
local OFTEN = 300

-- Globals need a script of their own, since busted gives a spec a proxy for them.
local function output_of(source)
  return helpers.output_of(([[
    local function often(...)
      for _ = 1, %d do pool:invoke(...) end
      print(pool:invoke(...))
    end
  ]]):format(OFTEN) .. source)
end

describe("a function that is sent often", function()
  local pool
  before_each(function()
    pool = testing.pool({ max = 1 })
  end)

  local function often(...)
    for _ = 1, OFTEN do
      pool:invoke(...)
    end
    return pool:invoke(...)
  end

  it("is decoded once, and not for each task", function()
    local function is_known()
      local state = luapool.worker().state
      local was_known = state.last == is_known
      state.last = is_known
      return was_known
    end
    assert.is_true(often(is_known))
  end)

  it("has each new value of an upvalue, however much it looks like the last", function()
    local value
    local function read()
      return value
    end
    local values = table.pack(1, 1.0, 0.0, -0.0, 0, false, nil, true, "1", ("x"):rep(50), 0 / 0, 1)
    for i = 1, values.n do
      value = values[i]
      assert.equal(("%q"):format(value), ("%q"):format(pool:invoke(read)))
      assert.equal(("%q"):format(value), ("%q"):format(often(read)))
    end
  end)

  it("keeps its values and its options when calls of several take turns", function()
    helpers.seed("turns")
    local targets = { pool, pool:with({ context = { view = 2 } }), testing.pool({ max = 1 }) }
    local readers, setters, values = {}, {}, {}
    for i = 1, 12 do
      local value = 0
      readers[i], values[i] =
        function(argument)
          return i, value, type(argument), (luapool.context() or {}).view
        end, 0
      setters[i] = function(new)
        value, values[i] = new, new
      end
    end
    for step = 1, 6000 do
      local variety = step // 500 + 1
      local i, place = math.random(math.min(variety, #readers)), math.random(math.min(variety, 3))
      local argument = math.random(50) == 1 and {} or step
      if math.random(100) == 1 then
        setters[i](step)
      end
      assert.same(
        { i, values[i], type(argument), place == 2 and 2 or nil },
        { targets[place]:invoke(readers[i], argument) }
      )
    end
  end)

  it("has the values that it was submitted with, while later ones wait beside it", function()
    local gate, value, futures = luapool.promise(), 0, {}
    local function read()
      return value
    end
    helpers.hold(pool, gate)
    for i = 1, 1000 do
      value = i // 100
      futures[i] = pool:submit(read)
    end
    gate:resolve()
    for i, future in ipairs(futures) do
      assert.equal(i // 100, future:get())
    end
  end)

  it("follows changes to a helper, and to the helper's upvalues", function()
    local factor = 2
    local function helper(x)
      return x * factor
    end
    local function task(x)
      return helper(x)
    end
    assert.equal(10, often(task, 5))
    factor = 3
    assert.equal(15, pool:invoke(task, 5))
    often(task, 5)
    helper = math.sqrt
    assert.equal(3.0, pool:invoke(task, 9))
  end)

  it("starts each task from the submitter's upvalues when it assigns to them", function()
    local count, list = 0, {}
    assert.equal(
      1,
      often(function()
        local function add()
          count = count + 1
        end
        add()
        return count
      end)
    )
    assert.equal(
      1,
      often(function()
        list[#list + 1] = true
        return #list
      end)
    )
  end)

  it("starts each task afresh when it changes itself through the debug library", function()
    local require, value = require, "sent"
    local function read()
      return value
    end
    local function task(changes)
      local before = read()
      if changes then
        require("debug").setupvalue(read, 1, "changed")
      end
      return before
    end
    often(task, false)
    assert.equal("sent", pool:invoke(task, true))
    assert.equal("sent", pool:invoke(task, false))
  end)

  it("forks itself as it is now, after the debug library has changed it", function()
    local require, value = require, "sent"
    local function read()
      return value
    end
    local function task(step)
      if step == "change" then
        require("debug").setupvalue(read, 1, "changed")
      end
      return step and luapool.fork(task):get() or read()
    end
    assert.equal("sent", often(task, "fork"))
    assert.equal("changed", pool:invoke(task, "change"))
  end)

  it("is not changed by a fork of itself that uses the debug library", function()
    local debug, value = debug, "sent"
    local function read()
      return value
    end
    local function task(depth)
      if depth == 0 then
        return debug.setupvalue(read, 1, "changed")
      end
      luapool.fork(task, depth - 1):get()
      return read()
    end
    assert.equal("sent", often(task, 3))
  end)

  it("still shares upvalues, and its identity, with what its arguments hold", function()
    local count = 0
    local function add()
      count = count + 1
    end
    local function task(given)
      if given then
        given.add()
      end
      return count, given and given.task == task
    end
    often(task)
    assert.same({ 1, true }, { pool:invoke(task, { add = add, task = task }) })
    assert.same({ 0 }, { often(task) })
  end)

  it("calls an argument's __transfer once", function()
    local calls = 0
    local value = setmetatable({}, {
      __transfer = function()
        calls = calls + 1
        return tostring, 7
      end,
    })
    local function echo(given)
      return given
    end
    often(echo, 1)
    assert.equal("7", pool:invoke(echo, value))
    assert.equal(1, calls)
  end)

  it("keeps its name, and the numbers of its arguments, in errors", function()
    local function divide(x)
      return 1 // x
    end
    local first = helpers.failure(pool:submit(divide, 0))
    often(divide, 1)
    assert.equal(first.task, helpers.failure(pool:submit(divide, 0)).task)
    local err = helpers.raised(pool.submit, pool, divide, 1, coroutine.create(print))
    assert.matches("argument #2 ", err.message)
    often(string.rep, "x", 1)
    assert.equal("string.rep", helpers.failure(pool:submit(string.rep)).task)
  end)

  it("is refused by name once an upvalue cannot cross", function()
    local value
    local function read()
      return value
    end
    often(read)
    value = coroutine.create(print)
    for _ = 1, OFTEN do
      assert.matches("the task's upvalue value", helpers.raised(pool.submit, pool, read).message)
    end
  end)

  it("can be unpacked, and forwarded after shutdown_now", function()
    local offset, other = 1, testing.pool({ max = 1 })
    local function add(x)
      return x + offset
    end
    often(add, 1)
    helpers.hold(pool, luapool.promise())
    pool:submit(add, 10)
    pool:submit(add, 20)
    offset = 2
    local stopped = pool:shutdown_now()
    local task, argument = stopped[1]:unpack()
    assert.equal(11, task(argument))
    assert.resolves_to(stopped[2]:forward(other), 21)
  end)

  it("follows its globals: new, changed, removed and computed", function()
    assert.equal(
      "nil 1 2 nil computed",
      output_of([[
        local function read() return Setting end
        often(read)
        Setting = 1; often(read)
        Setting = 2; print(pool:invoke(read))
        Setting = nil; often(read)
        setmetatable(_G, { __index = function() return "computed" end })
        print(pool:invoke(read))
      ]])
    )
  end)

  it("keeps a task's globals from the next one", function()
    assert.equal("1", output_of("often(function() Count = (Count or 0) + 1 return Count end)"))
  end)

  it(
    "keeps them from it when it reaches them through _ENV, or through the debug library",
    function()
      assert.equal(
        "nil nil nil",
        output_of([[
        Sent = 1
        often(function(key)
          local env = _ENV
          local _ = env.Sent
          local seen = env[key]
          env[key] = true
          return seen
        end, "Left")
        often(function(key)
          local env = _ENV
          local _ = env.type
          local seen = env[key]
          env[key] = true
          return seen
        end, "Left")
        local function task()
          local _, env = require("debug").getupvalue(task, 1)
          local seen = env.Left
          env.Left = Sent
          return seen
        end
        often(task)
      ]])
      )
    end
  )

  it("starts afresh in the script's own thread too, whatever the debug library did", function()
    assert.equal(
      "true sent nil nil",
      output_of([[
        pool:configure({ core = 1, max = 1, queue = 0, on_reject = "caller_runs" })
        local gate = luapool.promise()
        pool:execute(gate.get, gate)
        local function itself() return tostring(itself) end
        local keep, same = {}, 0
        for i = 1, 300 do
          keep[i] = pool:invoke(itself)
          same = same + (keep[i] == keep[i - 1] and 1 or 0)
        end
        print(same > 250)
        local value = "sent"
        local function read() return value end
        often(function()
          local before = read()
          require("debug").setupvalue(read, 1, "changed")
          return before
        end)
        Sent = 1
        local function adds_global()
          local _, env = require("debug").getupvalue(adds_global, 1)
          local seen = env.Left
          env.Left = Sent
          return seen
        end
        often(adds_global)
        local function replaces_metatable()
          local _, env = require("debug").getupvalue(replaces_metatable, 1)
          local seen = getmetatable(env).left
          setmetatable(env, { left = Sent })
          return seen
        end
        often(replaces_metatable)
        gate:resolve()
      ]])
    )
  end)

  it("gets what the worker's module now has under a function's name", function()
    assert.equal(
      "100 200 1 2",
      output_of([[
        local time = os.time
        local function now() return time() end
        for _, value in ipairs({ 100, 200 }) do
          pool:invoke(function() os.time = function() return value end end)
          often(now)
        end
        package.preload.levels = function()
          local levels, level = {}, 0
          function levels.get() end
          function levels.set(new)
            level, levels.get = new, levels.live or function() return level end
            levels.live = levels.get
          end
          return levels
        end
        local levels = require("levels")
        pool:invoke(levels.set, 0)
        for _ = 1, 20 do pool:invoke(levels.get) end
        for level = 1, 2 do
          print(pool:invoke(function()
            levels.set(level)
            return luapool.fork(levels.get):get()
          end))
        end
      ]])
    )
  end)

  it("gets a copy of a module that its submitter has since loaded again", function()
    assert.equal(
      "file old",
      output_of([[
        package.preload.settings = function() return { origin = "file" } end
        local settings = require("settings")
        local function read() return settings.origin end
        often(read)
        package.loaded.settings, settings.origin = nil, "old"
        require("settings")
        pool:invoke(type, {})
        print(pool:invoke(read))
      ]])
    )
  end)

  it("sees the worker's own globals as they are now", function()
    assert.equal(
      "1 nil number 1 set patched",
      output_of([[
        Sent = 1
        local function read() return Sent, Own, type(1) end
        often(read)
        pool:invoke(function() _G.Own, _G.type = "set", function() return "patched" end end)
        print(pool:invoke(read))
      ]])
    )
  end)

  it("gets a module that the worker has loaded again", function()
    assert.equal(
      "1 2",
      output_of([[
        package.preload.versioned = function()
          _G.loads = (_G.loads or 0) + 1
          return { version = _G.loads }
        end
        local versioned = require("versioned")
        local function read() return versioned.version end
        often(read)
        pool:invoke(function() package.loaded.versioned = nil end)
        print(pool:invoke(read))
      ]])
    )
  end)

  it("gets the submitter's search path, as do a stage and a hook", function()
    assert.equal(
      "1 first second third",
      output_of([[
        local function load(name) return (require(name)) end
        local function call(given, name) return given and (given(name)) end
        local function nothing() end
        package.preload.one = function() return 1 end
        often(load, "one")
        package.preload.first = function() return "first" end
        print(pool:invoke(load, "first"))
        for _ = 1, 20 do pool:invoke(call) end
        local source = luapool.promise()
        source:resolve(require, "second")
        package.preload.second = function() return "second" end
        print(source:and_then(call, pool):get())
        local hooked <close> = luapool.single({
          before = function() if package.preload.third then print((require("third"))) end end,
        })
        for _ = 1, 20 do hooked:invoke(nothing) end
        package.preload.third = function() return "third" end
        hooked:invoke(nothing)
      ]])
    )
  end)

  it("still works after a finalizer has brought it back", function()
    local saved
    do
      local task = load("return function(x) return x + 1 end")()
      often(task, 1)
      often(function() end)
      setmetatable({ task }, {
        __gc = function(box)
          saved = box[1]
          pool:invoke(saved, 1)
        end,
      })
    end
    helpers.eventually(function()
      collectgarbage()
      return saved
    end)
    for _ = 1, 3 do
      collectgarbage()
    end
    assert.equal(3, often(saved, 2))
  end)

  it("lets go of what it had when the program does", function()
    local seen = setmetatable({}, { __mode = "v" })
    do
      local value = 1
      local function read()
        return value
      end
      often(read)
      value = {}
      seen.value = value
    end
    helpers.eventually(function()
      collectgarbage()
      return seen.value == nil
    end)
  end)
end)

describe("a fork that its own task runs", function()
  it("leaves that task's search path as it was", function()
    assert.resolves_to(
      testing.pool({ max = 1 }):submit(function()
        local child = luapool.fork(os.time)
        package.path = "changed"
        child:get()
        return package.path
      end),
      "changed"
    )
  end)
end)

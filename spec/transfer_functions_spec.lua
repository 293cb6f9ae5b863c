local helpers = require("spec.support.helpers")
local testing = require("luapool.busted")

-- Globals need a script of their own, since busted gives a spec a proxy for them.
local output_of = helpers.output_of

describe("a function that crosses", function()
  local pool
  setup(function()
    pool = testing.pool({ max = 1 })
  end)

  local function new_counter()
    local count = 0
    local function add()
      count = count + 1
    end
    return add, function()
      return count
    end
  end

  it("still shares an upvalue with another, there and back", function()
    local add, get = pool:invoke(function(add, get)
      add()
      return add, get
    end, new_counter())
    add()
    assert.equal(2, get())
  end)

  it("does not share upvalues with another closure of the same code", function()
    local add = new_counter()
    local _, get = new_counter()
    assert.equal(
      0,
      pool:invoke(function()
        add()
        return get()
      end)
    )
  end)

  it("takes the values that its upvalues have at each call", function()
    local value
    local function task()
      return value
    end
    for _, current in ipairs({ 1, "text", { 2 }, false, print, 3 }) do
      value = current
      assert.same(current, pool:invoke(task))
    end
  end)

  it("is not disturbed by a nested run of itself", function()
    local level = 0
    local function descend()
      level = level + 1
      local inner = level < 3 and pool:invoke(descend) or ""
      return level .. inner
    end
    assert.equal("123", pool:invoke(descend))
  end)

  it("may be mutually recursive", function()
    local is_odd
    local function is_even(n)
      return n == 0 or is_odd(n - 1)
    end
    function is_odd(n)
      return n ~= 0 and is_even(n - 1)
    end
    assert.is_true(pool:invoke(is_odd, 1001))
  end)

  it("is told from another on the same line", function()
    local first, second = load("return function() return 1 end, function() return 2 end")()
    assert.same({ 1, 2 }, { pool:invoke(first), pool:invoke(second) })
  end)

  it("keeps its file and line numbers", function()
    local task = load("\n\nerror('boom')", "@some/file.lua", "t", _G)
    assert.fails_with(pool:submit(task), "error", "^some/file%.lua:3: boom")
  end)

  it("may have the most upvalues that Lua allows", function()
    local names, parts = {}, {}
    for i = 1, 255 do
      names[i], parts[i] = "v" .. i, ("local v%d = %d "):format(i, i)
    end
    local source = "%s return function() %s return function() return %s end end"
    local outer, inner = table.concat(parts, "", 1, 128), table.concat(parts, "", 129)
    local task = assert(load(source:format(outer, inner, table.concat(names, "+"))))()()
    assert.equal(255 * 128, pool:invoke(task))
  end)

  it("may be a callable table", function()
    local scale = setmetatable({ factor = 3 }, {
      __call = function(self, x)
        return self.factor * x
      end,
    })
    assert.equal(6, pool:invoke(scale, 2))
  end)

  it("stays inside the sandbox that it was loaded in", function()
    local task = load("return allowed, os, print", "=sandbox", "t", { allowed = 1 })
    assert.resolves_to(pool:submit(task), 1, nil, nil)
  end)

  it("stays inside a sandbox that has a metatable", function()
    local sandbox = setmetatable({}, { __index = { allowed = 1 } })
    assert.resolves_to(pool:submit(load("return allowed, os", "=sandbox", "t", sandbox)), 1, nil)
  end)

  it("reads each global from its own environment", function()
    local function reader(value)
      return load("return name", "=reader", "t", setmetatable({ name = value }, { __index = _G }))
    end
    assert.equal(
      "aba",
      pool:invoke(function(a, b, c)
        return a() .. b() .. c()
      end, reader("a"), reader("b"), reader("a"))
    )
  end)

  it("takes a global that a spec defined", function()
    -- luacheck: globals triple
    function triple(x)
      return 3 * x
    end
    assert.equal(
      6,
      pool:invoke(function()
        return triple(2)
      end)
    )
  end)

  it("takes a global of a spec when it is stripped", function()
    local task = load(string.dump(load("return greeting, type(1)"), true), "=task", "b", _ENV)
    greeting = "hello" -- luacheck: globals greeting
    assert.resolves_to(pool:submit(task), "hello", "number")
  end)

  it("arrives though the cache lets go of its code while it is being sent", function()
    assert.equal(
      "42",
      output_of([[
        local function make(value) return function() return value end end
        pool:invoke(make(0))
        local flood = setmetatable({}, { __transfer = function()
          for i = 1, 3000 do luapool.share(load("return " .. i)) end
          collectgarbage()
          collectgarbage()
          return type, nil
        end })
        print(pool:invoke(function(sent) return sent() end, make(42), flood))
      ]])
    )
  end)

  it("leaves the caches bounded, however many distinct ones there are", function()
    local padding = ("x"):rep(4000)
    local function heap()
      collectgarbage()
      collectgarbage()
      return collectgarbage("count")
    end
    local own, workers = heap(), pool:invoke(heap)
    for i = 1, 12000 do
      local future = pool:submit(load(("return %d, #'%s'"):format(i, padding), "=distinct"))
      if i % 200 == 0 then
        assert.resolves_to(future, i, #padding)
      end
    end
    local kibibytes_of_code = 12000 * #padding / 1024
    assert.is_true(heap() - own < kibibytes_of_code / 2)
    assert.is_true(pool:invoke(heap) - workers < kibibytes_of_code / 2)
  end)
end)

describe("a global that a task names", function()
  it("is copied, with those that it names in turn", function()
    assert.equal(
      "21 31",
      output_of([[
      config = { scale = 10 }
      function scale(x) return x * config.scale end
      function task(x) return (function() return scale(x) + 1 end)() end
      print(pool:invoke(task, 2))
      config.scale = 15
      print(pool:invoke(task, 2))
    ]])
    )
  end)

  it("does not take the globals that it does not name", function()
    assert.equal(
      "1 nil",
      output_of([[
      wanted, unwanted = 1, coroutine.create(print)
      print(pool:invoke(function() return wanted, _G["un" .. "wanted"] end))
    ]])
    )
  end)

  it("may be false, or have a long name", function()
    assert.equal(
      "false 2",
      output_of(([[
      flag, NAME = false, 2
      print(pool:invoke(function() return flag, NAME end))
    ]]):gsub("NAME", ("long_"):rep(70)))
    )
  end)

  it("is found after hundreds of other constants", function()
    assert.equal(
      "7",
      output_of([[
      late = 7
      local constants = {}
      for i = 1, 400 do constants[i] = ("%q"):format("constant " .. i) end
      print(pool:invoke(load("local _ = {" .. table.concat(constants, ",") .. "} return late")))
    ]])
    )
  end)

  it("is gone for the next task once the script has removed it", function()
    assert.equal(
      "1 nil",
      output_of([[
      local function task() return setting end
      setting = 1
      print(pool:invoke(task))
      setting = nil
      print(pool:invoke(task))
    ]])
    )
  end)

  it("is the script's when it replaces a standard one, for that task only", function()
    assert.equal(
      "replaced 1",
      output_of([[
      local original = tostring
      local function task() return tostring(1) end
      tostring = function() return "replaced" end
      local first = pool:invoke(task)
      tostring = original
      print(first, pool:invoke(task))
    ]])
    )
  end)

  it("is assigned for that task and its helpers only", function()
    assert.equal(
      "1 1 nil nil",
      output_of([[
      function bump() total = (total or 0) + 1 end
      local function task() bump() return total end
      print(pool:invoke(task), pool:invoke(task), pool:invoke(function() return total end), total)
    ]])
    )
  end)

  it("is nil once the task has assigned nil to it", function()
    assert.equal(
      "nil nil from init",
      output_of([[
      local other <close> = luapool.single({ init = function() cache = "from init" end })
      mine = 1
      print(other:invoke(function() mine, cache = nil, nil return mine, cache end))
      print(other:invoke(function() return cache end))
    ]])
    )
  end)

  it("is the worker's own when init assigned it", function()
    assert.equal(
      "1 2",
      output_of([[
      local other <close> = luapool.single({ init = function() seen = {} end })
      local function task() seen[#seen + 1] = true return #seen end
      print(other:invoke(task), other:invoke(task))
    ]])
    )
  end)

  it("is seen by a subtask as the task left it", function()
    assert.equal(
      "2",
      output_of([[
      level = 1
      print(pool:invoke(function()
        level = 2
        return pool:invoke(function() return level end)
      end))
    ]])
    )
  end)

  it("is the worker's table when it is _G, also in an upvalue or an argument", function()
    assert.equal(
      "true true nil",
      output_of([[
      unsent = coroutine.create(print)
      local globals = _G
      print(pool:invoke(function(given) return globals == _G, given == _G, _G.unsent end, _G))
    ]])
    )
  end)

  it("is copied for stripped bytecode", function()
    assert.equal(
      "12",
      output_of([[
      local source = "local k = 2 function helper() return 6 end " ..
        "return function() return k * helper() end"
      print(pool:invoke(load(string.dump(load(source), true))()))
    ]])
    )
  end)

  it("comes back with a function that the task made", function()
    assert.equal(
      "5 nil",
      output_of([[
      local get = pool:invoke(function() made = 5 return function() return made end end)
      print(get(), made)
    ]])
    )
  end)

  it("is not found through a local _ENV, which does not name it literally", function()
    assert.equal(
      "2",
      output_of([[
      outer = 1
      print(pool:invoke(function()
        local _ENV = setmetatable({ inner = 2 }, { __index = _ENV })
        return outer or inner
      end))
    ]])
    )
  end)
end)

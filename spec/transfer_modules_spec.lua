local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local SHAPES = [[
  local shapes = { settings = { unit = "cm" }, solid = {} }
  local calls = 0
  local Private = { __index = { kind = "private" } }
  shapes.Circle = {}
  shapes.Circle.__index = shapes.Circle
  function shapes.circle() return setmetatable({}, shapes.Circle) end
  function shapes.private() return setmetatable({}, Private) end
  function shapes.is_private(value) return getmetatable(value) == Private end
  function shapes.count() calls = calls + 1 return calls end
  function shapes.adder(n) return function(x) return x + n end end
  function shapes.solid.cube(x) return x * x * x end
  return shapes
]]

describe("a module that a task names", function()
  local pool, scratch, path, loaded

  local function install(name, source)
    scratch.file(name .. ".lua", source)
    return name
  end

  before_each(function()
    pool, scratch = testing.pool({ max = 1 }), helpers.scratch()
    pool:prestart()
    path, loaded = package.path, {}
    package.path = ("%s/?.lua;%s/?/init.lua;%s"):format(scratch.path, scratch.path, path)
    for name in pairs(package.loaded) do
      loaded[name] = true
    end
    install("shapes", SHAPES)
  end)

  after_each(function()
    local _ <close> = scratch
    package.path, package.preload.embedded = path, nil
    for name in pairs(package.loaded) do
      package.loaded[name] = loaded[name] and package.loaded[name] or nil
    end
  end)

  local function echo(value)
    return pool:invoke(select, 1, value)
  end

  it("arrives whole when several files build it", function()
    install("z_base", "local base = {} function base.is_ready() return base.ready end return base")
    install("whole_of_it", "local base = require('z_base') base.ready = true return base")
    local whole = require("whole_of_it")
    assert.resolves_to(pool:submit(whole.is_ready), true)
    assert.resolves_to(
      testing.pool():submit(function()
        return whole.ready
      end),
      true
    )
  end)

  it("is refused when one of its names is another module's file", function()
    install("b", "return {}")
    package.loaded.b = require("shapes")
    assert.fails_with(pool:submit(type, package.loaded.b), "transfer", "'b' and 'shapes'")
  end)

  it("brings the functions that it has added to a standard library", function()
    install("extender", "function utf8.twice(text) return text .. text end return utf8")
    local future = pool:submit(require("extender").twice, "a")
    rawset(utf8, "twice", nil)
    assert.resolves_to(future, "aa")
  end)

  it("arrives although the script has given it a name that no file has", function()
    local shapes = require("shapes")
    package.loaded.a = shapes
    assert.resolves_to(
      pool:submit(function()
        return shapes.solid.cube(2)
      end),
      8
    )
  end)

  it("is the worker's own, which lasts from task to task", function()
    local shapes = require("shapes")
    shapes.count()
    local function task()
      return shapes.count(), shapes == require("shapes")
    end
    assert.resolves_to(pool:submit(task), 1, true)
    assert.resolves_to(pool:submit(task), 2, true)
  end)

  it("arrives without the changes that were made to it", function()
    local shapes = require("shapes")
    shapes.settings.unit = "inch"
    assert.equal(
      "cm",
      pool:invoke(function()
        return shapes.settings.unit
      end)
    )
  end)

  it("comes back as itself, and so do its exports", function()
    local shapes = require("shapes")
    for _, value in ipairs({ shapes, shapes.count, shapes.Circle, shapes.solid.cube }) do
      assert.equal(value, echo(value))
    end
  end)

  it("gives the worker's own standard libraries, functions and files", function()
    for _, value in ipairs({ string, string.rep, print, require, pcall, io.stdout, io.stdin }) do
      assert.equal(value, echo(value))
    end
    assert.is_true(pool:invoke(function(stderr, wrap)
      return stderr == io.stderr and wrap == coroutine.wrap
    end, io.stderr, coroutine.wrap))
  end)

  it("gives its objects the receiver's class, exported or private", function()
    local shapes = require("shapes")
    assert.is_true(pool:invoke(function(circle, private)
      return getmetatable(circle) == shapes.Circle and shapes.is_private(private)
    end, shapes.circle(), shapes.private()))
    assert.is_true(shapes.is_private(pool:invoke(shapes.private)))
  end)

  it("is loaded at home for an object that the task made", function()
    local circle = pool:invoke("shapes.circle")
    assert.equal(require("shapes").Circle, getmetatable(circle))
  end)

  it("gives the receiver's own sentinel, as JSON and YAML modules have for null", function()
    local json = require(install("json", "return { null = setmetatable({}, { __name = 'null' }) }"))
    assert.is_true(pool:invoke(function(value)
      return value == json.null
    end, json.null))
  end)

  it("may be a function", function()
    local count = require(install("count", "local n = 0 return function() n = n + 1 return n end"))
    assert.same({ 1, 2 }, { pool:invoke(count), pool:invoke(count) })
  end)

  it("may be a folder with an init.lua", function()
    os.execute("mkdir " .. helpers.quote(scratch.file("folder")))
    install("folder/init", SHAPES)
    local count = require("folder").count
    assert.same({ 1, 2 }, { pool:invoke(count), pool:invoke(count) })
  end)

  it("may export functions that it defined in a file of another name", function()
    package.path = scratch.file("?-1.0.lua;") .. package.path
    install("versioned-1.0", SHAPES)
    local count = require("versioned").count
    assert.same({ 1, 2 }, { pool:invoke(count), pool:invoke(count) })
  end)

  it("may be stripped bytecode", function()
    local shapes = require(install("stripped", string.dump(load(SHAPES), true)))
    assert.same({ 1, 2 }, { pool:invoke(shapes.count), pool:invoke(shapes.count) })
    assert.is_true(shapes.is_private(pool:invoke(shapes.private)))
  end)

  it("may have a second name in package.loaded", function()
    local shapes = require("shapes")
    for i = 1, 50 do
      package.loaded["alias" .. i] = shapes
    end
    assert.equal(8, pool:invoke(shapes.solid.cube, 2))
  end)

  it("has a closure that it made copied", function()
    assert.equal(5, pool:invoke(require("shapes").adder(2), 3))
  end)

  it("has a closure that it made copied when the script stores that in it", function()
    local shapes = require(install(
      "hooks",
      [[
      local hooks = {}
      function hooks.adder(n) return function(x) return x + n end end
      hooks.step = hooks.adder(1)
      return hooks
    ]]
    ))
    shapes.step = shapes.adder(10)
    assert.equal(10, pool:invoke(shapes.step, 0))
  end)

  it("has a patch copied", function()
    local shapes = require("shapes")
    function shapes.count()
      return "patched"
    end
    assert.equal("patched", pool:invoke(shapes.count))
  end)

  it("has a class of the script copied when the script stores that in it", function()
    local shapes, Square =
      require("shapes"), {
        __index = { sides = 4 },
        __len = function()
          return 4
        end,
      }
    shapes.Square = Square
    assert.equal(Square, getmetatable(echo(setmetatable({}, Square))))
  end)

  it("has an object that it holds copied with its changes", function()
    local registry = require(install(
      "registry",
      [[
      return { current = { __typename = "User", name = "nobody" } }
    ]]
    ))
    registry.current.name = "somebody"
    assert.equal("somebody", pool:invoke(rawget, registry.current, "name"))
  end)

  it("has a handle that it holds shared", function()
    local jobs = require(install("jobs", "return { done = require('luapool').counter() }"))
    pool:invoke(jobs.done.add, jobs.done)
    assert.equal(1, jobs.done:get())
  end)

  it("fails that future alone when the worker cannot load it", function()
    local shapes = require("shapes")
    os.remove(scratch.file("shapes.lua"))
    assert.fails_with(pool:submit(shapes.count), "transfer", "module 'shapes'.*not found")
    install("shapes", SHAPES)
    assert.resolves_to(pool:submit(shapes.count), 1)
  end)

  it("is searched for on the submitter's paths as they were at the call", function()
    local gate, cpath = luapool.promise(), package.cpath
    local function paths()
      return package.path, package.cpath
    end
    helpers.hold(pool, gate)
    local before = pool:submit(paths)
    package.cpath = cpath .. ";/nowhere/?.so"
    local after = pool:submit(paths)
    package.cpath = cpath
    gate:resolve()
    assert.resolves_to(before, package.path, cpath)
    assert.resolves_to(after, package.path, cpath .. ";/nowhere/?.so")
  end)

  it("is searched for on the submitter's path after a task has changed the worker's", function()
    pool:invoke(function()
      package.path = ""
    end)
    assert.resolves_to(pool:submit("shapes.count"), 1)
  end)

  it("is found by init, by a stage, by map and by a subtask in another pool", function()
    local other = testing.pool({
      init = function()
        require("shapes")
      end,
    })
    assert.equal(8, pool:invoke(other.invoke, other, "shapes.solid.cube", 2))
    assert.resolves_to(pool:submit(math.abs, 2):and_then("shapes.solid.cube", testing.pool()), 8)
    assert.equal(8, testing.pool():map("shapes.solid.cube", { 2 })[1])
  end)

  describe("and that only a stage's input names", function()
    local function is_round(value)
      return value.is_round
    end

    -- A function that is sent often and names nothing travels without a search path.
    local function send_often(method, stage)
      local other = testing.pool({ max = 1 })
      for _ = 1, 300 do
        local source = other:submit(stage)
        source[method](source, stage):result()
      end
    end

    local function circle()
      return require("round").new()
    end

    before_each(function()
      install(
        "round",
        [[
        local Round = { is_round = true }
        Round.__index = Round
        function Round.new() return setmetatable({}, Round) end
        return Round
      ]]
      )
    end)

    it("is found when a task made the input", function()
      send_often("and_then", is_round)
      assert.resolves_to(testing.pool():submit(circle):and_then(is_round, pool), true)
    end)

    it("is found when a promise has the input", function()
      local promise = luapool.promise()
      promise:resolve(circle())
      send_often("and_then", is_round)
      assert.resolves_to(promise:and_then(is_round, pool), true)
    end)

    it("is found when the input is what init raised", function()
      local function rescue(err)
        return err and err.value.is_round
      end
      local broken = testing.pool({
        init = function()
          error(circle())
        end,
      })
      send_often("catch", rescue)
      assert.resolves_to(broken:submit(rescue):catch(rescue, pool), true)
    end)

    it("is found when an earlier stage has followed a future", function()
      local promise, other = luapool.promise(), testing.pool({ max = 1 })
      promise:resolve(circle())
      local function nothing() end
      local function follow()
        return promise
      end
      local source
      for _ = 1, 300 do
        source = other:submit(nothing):and_then(follow)
      end
      send_often("and_then", is_round)
      assert.resolves_to(source:and_then(is_round, pool), true)
    end)
  end)

  it("is found by a stage's function when its source names nothing", function()
    local function two()
      return 2
    end
    local require = require -- busted's globals would keep the function from being reused
    local function cube(x)
      return require("shapes").solid.cube(x)
    end
    local other = testing.pool({ max = 1 })
    for _ = 1, 300 do
      other:submit(two):and_then(cube):get(helpers.PATIENCE)
    end
    assert.resolves_to(other:submit(two):and_then(cube, pool), 8)
  end)

  it("is named in the error when a result needs it and only the task could find it", function()
    local folder = scratch.path
    package.path = path
    local future = pool:submit(function()
      package.path = folder .. "/?.lua;" .. package.path
      return require("shapes").circle()
    end)
    local err = helpers.raised(future.get, future)
    assert.equal("transfer", err.kind)
    assert.matches("cannot load module 'shapes'", err.message)
  end)

  describe("from package.preload", function()
    it("is loaded by the submitter's loader", function()
      package.preload.embedded = load(SHAPES, "=embedded")
      local count = require("embedded").count
      assert.same({ 1, 2 }, { pool:invoke(count), pool:invoke("embedded.count") })
    end)

    it("is loaded in a pool that a task uses", function()
      package.preload.embedded = load(SHAPES, "=embedded")
      local other = testing.pool()
      assert.equal(1, pool:invoke(other.invoke, other, "embedded.count"))
    end)

    it("gives its objects and functions back by name", function()
      package.preload.embedded = load(SHAPES, "=embedded")
      local embedded = require("embedded")
      assert.equal(embedded.count, echo(embedded.count))
      assert.is_true(embedded.is_private(pool:invoke(embedded.private)))
    end)

    it("may have a loader that returns a table of the script", function()
      local config = { answer = 42 }
      function package.preload.embedded()
        return config
      end
      assert.equal(42, pool:invoke(rawget, require("embedded"), "answer"))
    end)

    it("troubles only the tasks that need it when its loader cannot cross", function()
      local thread = coroutine.create(print)
      function package.preload.embedded()
        return { run = thread }
      end
      assert.resolves_to(pool:submit(type, 1), "number")
      assert.fails_with(pool:submit("embedded.run"), "transfer", "upvalue thread %(coroutine%)")
    end)

    it("is forgotten when the submitter removes it", function()
      package.preload.embedded = load(SHAPES)
      pool:invoke(type, 1)
      package.preload.embedded = nil
      assert.fails_with(pool:submit("embedded.count"), "transfer", "not found")
    end)
  end)

  describe('as "module.function"', function()
    it("is loaded in the worker only", function()
      assert.equal(1, pool:invoke("shapes.count"))
      assert.is_nil(package.loaded.shapes)
    end)

    it("may be a standard library, a submodule or a nested table", function()
      os.execute("mkdir " .. helpers.quote(scratch.file("shapes")))
      install("shapes/flat", "return { square = function(x) return x * x end }")
      assert.equal("aa", pool:invoke("string.rep", "a", 2))
      assert.equal(4, pool:invoke("shapes.flat.square", 2))
      assert.equal(8, pool:invoke("shapes.solid.cube", 2))
    end)

    it("names the task in its error", function()
      assert.equal("string.rep", helpers.failure(pool:submit("string.rep")).task)
    end)

    it("says whether the module or the function is missing", function()
      assert.fails_with(pool:submit("absent.run"), "transfer", "module 'absent' not found")
      assert.fails_with(pool:submit("shapes.run"), "transfer", "'shapes' has no function 'run'")
    end)

    it("says so when the name is not that of a function", function()
      assert.matches("shapes.*settings", helpers.failure(pool:submit("shapes.settings")).message)
    end)

    it("shows why the module failed to load", function()
      install("broken", "error('no licence')")
      install("needy", "require('absent')")
      assert.fails_with(pool:submit("broken.run"), "transfer", "broken.lua:1: no licence")
      assert.fails_with(pool:submit("needy.a.b"), "transfer", "module 'absent' not found")
    end)

    it("is refused at once when it is no such name", function()
      for _, name in ipairs({ "", "shapes", "shapes.", ".count" }) do
        assert.matches("module", tostring(helpers.raised(pool.submit, pool, name)))
      end
    end)
  end)
end)

-- In a script, since busted's helpers make every message look through package.loaded.
describe("a module that appears after tables have crossed", function()
  local function output_of(source)
    return helpers.output_of([[
      package.preload.late = function() return { origin = "file", code = function() end } end
      package.preload.data = function() return { origin = "file" } end
      local function origin_of(module) return module.origin end
      local function send(module)
        module.origin = "copy"
        print(pool:invoke(origin_of, module))
      end
      send({})
    ]] .. source)
  end

  it("crosses by name, though it is only data", function()
    assert.equal("copy file", output_of('send((require("data")))'))
  end)

  it("crosses by name when it has replaced another, and has code", function()
    assert.equal(
      "copy file file",
      output_of([[
        send((require("late")))
        package.loaded.late = { fresh = function() return "new code" end }
        send(package.loaded.late)
      ]])
    )
  end)

  it("crosses by name when the program has taken over the metatable of package.loaded", function()
    assert.equal(
      "copy copy file",
      output_of([[
        send({})
        getmetatable(package.loaded).__newindex = rawset
        send((require("data")))
      ]])
    )
  end)

  it("crosses by name when package.loaded has the program's metatable, which stays", function()
    assert.equal(
      "copy copy file true",
      output_of([[
        local own = {}
        setmetatable(package.loaded, own)
        send({})
        send((require("data")))
        print(getmetatable(package.loaded) == own)
      ]])
    )
  end)
end)

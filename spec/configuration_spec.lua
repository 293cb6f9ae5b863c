local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local operating = require("spec.support.operating")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local sizes = operating.sizes

describe("luapool.load", function()
  local function load(source)
    local scratch <close> = helpers.scratch()
    return luapool.load(scratch.file("pools.lua", source))
  end

  after_each(function()
    operating.stop_pools("db")
  end)

  it("makes the pools that the file names, and returns them by name", function()
    local loaded, job = load([[return {
      db_reads = { core = 2, max = 4, queue = 10, thread_factory = "read-%d" },
      ["db writes"] = { core = 1, queue = math.huge },
    }]])
    assert.same({ 2, 4, 10 }, sizes(loaded.db_reads))
    assert.same({ 1, 1, math.huge }, sizes(loaded["db writes"]))
    assert.equal(loaded.db_reads, luapool.pool("db_reads"))
    assert.equal("read-1", loaded.db_reads:invoke(luapool.thread_name))
    assert.is_nil(job)
  end)

  it("keeps a pool whose handles are all dropped", function()
    load("return { db = {} }")
    collectgarbage()
    collectgarbage()
    assert.equal("running", luapool.pool("db"):state())
  end)

  it("allows locals, arithmetic and shared tables", function()
    local loaded = load("local o = { core = 6 / 2, queue = 1e3 } return { db1 = o, db2 = o }")
    assert.same({ 3, 3, 1000 }, sizes(loaded.db1))
    assert.same({ 3, 3, 1000 }, sizes(loaded.db2))
  end)

  it("accepts a byte-order mark and CRLF", function()
    local loaded = load("\239\187\191-- pools\r\nreturn {\r\n  db = { core = 3 },\r\n}\r\n")
    assert.equal(3, loaded.db:stats().core)
  end)

  for _, options in ipairs({
    "{}",
    "{ max = 3 }",
    "{ core = 0 }",
    "{ max = math.huge, queue = 0 }",
    "{ core = 1, max = math.huge, queue = 0 }",
    "{ autosize = { min = 3, max = 3 } }",
  }) do
    it(("gives %s the same sizes on a reload as on a first load"):format(options), function()
      local fresh = load(("return { db_fresh = %s }"):format(options)).db_fresh
      local old = load("return { db = { core = 5, max = 7, queue = 9 } }").db
      assert.equal(old, load(("return { db = %s }"):format(options)).db)
      assert.same(sizes(fresh), sizes(old))
    end)
  end

  it("reloads a file whose fixed options are unchanged", function()
    local source = [[return { db = { core = %d, thread_factory = "db-%%02d", daemon = false,
      memory_limit = 1e8, max_tasks = math.huge } }]]
    load(source:format(1))
    assert.equal(3, load(source:format(3)).db:stats().core)
  end)

  it("changes only what the file names in a pool that the program made", function()
    local pool, gate = pools.full("discard", "db")
    assert.equal(pool, load("return { db = { keep_alive = 5 } }").db)
    assert.same({ 1, 1, 0 }, sizes(pool))
    assert.fails_with(pool:submit(pools.echo), "rejected")
    gate:resolve()
  end)

  it("starts workers for queued tasks when the file enlarges a pool", function()
    local pool, gate = pools.busy({ name = "db" })
    local queued = pool:submit(pools.echo, "ran")
    load("return { db = { core = 2 } }")
    assert.resolves_to(queued, "ran")
    gate:resolve()
  end)

  it("leaves a pool running when the file no longer names it", function()
    local pool = load("return { db = { core = 3 } }").db
    assert.same({}, load("return {}"))
    assert.resolves_to(pool:submit(pools.echo, 1), 1)
  end)

  it("makes a pool anew after it was closed", function()
    load("return { db = {} }").db:close()
    assert.equal("running", load("return { db = {} }").db:state())
  end)

  it("works in a task, and the pool outlives that worker", function()
    local scratch <close> = helpers.scratch()
    local loader = testing.pool()
    loader:invoke(luapool.load, scratch.file("pools.lua", "return { db = { core = 1 } }"))
    loader:close()
    assert.resolves_to(luapool.pool("db"):submit(pools.echo, 1), 1)
  end)

  it("leaves the program's globals and debug hook alone", function()
    local hook = debug.gethook()
    load("leaked = 1 return { db = {} }")
    assert.is_nil(rawget(_G, "leaked"))
    assert.equal(hook, (debug.gethook()))
  end)

  describe("changes nothing, and names the file and the line, for", function()
    local GOOD_PART = "return {\n  db = { core = 3 }, db_new = {},\n"

    local function rejects(what, source, pattern)
      it(what, function()
        local pool = testing.pool({ name = "db", core = 1, queue = 5 })
        assert.matches("/pools%.lua" .. pattern, helpers.raised(load, source))
        assert.same({ 1, 1, 5 }, sizes(pool))
        assert.is_nil(luapool.pool("db_new"))
      end)
    end

    local function rejects_pool(what, options, pattern)
      rejects(what, GOOD_PART .. "  db_wrong = " .. options .. ",\n}\n", pattern)
    end

    rejects_pool("a syntax error", "{ core = 4 max = 8 }", ":3: .*near 'max'")
    rejects_pool("an unknown option", "{\n cores = 4 }", ":4: .*db_wrong.*'cores'")
    rejects_pool("an unknown alert", "{ alerts = { stuk = 4 } }", ":3: .*'stuk'")
    rejects_pool("a wrong type", '{\n core = "4" }', ':4: .*core must be an integer.*"4"')
    rejects_pool("a negative size", "{ queue = -1 }", ":3: .*queue must be")
    rejects_pool("an unknown policy", '{ on_reject = "drop" }', ":3: .*on_reject.*drop")
    rejects_pool("core above max", "{ core = 4, max = 2 }", ":3: .*core.*above max")
    rejects_pool("options that are no table", "4", ":3: .*must be a table")
    rejects_pool("a function", "{ on_reject = function() end }", ":3: .*function")
    rejects_pool("text without quotes", "{ on_reject = block }", ":3: 'block' is not defined")
    rejects_pool("a standard library", "{ core = os.time() }", ":3: 'os' is not defined")
    rejects_pool("a function of math", "{ core = math.floor(2) }", ":3: 'math.floor'")
    rejects_pool("a method of strings", '{ growth = ("x"):rep(2) }', ":3: .*calls a function")
    rejects_pool(
      "a wrong option that is also the name of an alert",
      '{ alerts = { queue = 0.5 },\n queue = "long" }',
      ":4: .*queue must be"
    )
    rejects(
      "a wrong pool below its older self in a comment",
      GOOD_PART .. "--[[\n db_wrong = { core = 1 },\n]]\n db_wrong = { core = -1 } }",
      ":6: .*core must be"
    )
    rejects(
      "a wrong option after a byte-order mark and CRLF",
      "\239\187\191return {\r\n db = {\r\n core = true } }",
      ":3: .*core must be"
    )
    rejects(
      "a change to an option that is fixed",
      "return { db_new = {},\n db = { core = 3,\n max_tasks = 5 } }",
      ":3: .*max_tasks cannot be changed"
    )
    rejects("an endless loop", "\nwhile true do end", ":2: .*endless loop")
    rejects("endless recursion", "\nlocal function f() return f() end f()", ":2: .*endless loop")
    rejects("a loop that eats memory", '\nlocal s = "x" while s do s = s .. s end', ":2: .*memory")
    rejects("a half-written file", GOOD_PART, ":3: .*<eof>")
    rejects("an empty file", "", ": .*must return a table")
    rejects("a forgotten return", "db = { core = 3 }", ": .*must return a table")
    rejects("a list of pools", "return { { core = 3 } }", ".*name must be a string")
    rejects("UTF-16", "\255\254r\0e\0", ": .*UTF%-16")
    rejects("bytecode", string.dump(pools.echo), ": .*binary")
    rejects("a missing file", nil, ": No such file")
  end)

  it("refuses every truncation of a good file", function()
    local scratch <close> = helpers.scratch()
    local source = "return {\n  db = { core = 12, queue = math.huge },\n}"
    for length = 0, #source - 1 do
      local path = scratch.file("pools.lua", source:sub(1, length))
      assert.matches(path, helpers.raised(luapool.load, path), 1, true)
    end
    assert.is_nil(luapool.pool("db"))
  end)

  it("says so when the path is a directory", function()
    local scratch <close> = helpers.scratch()
    assert.matches("Is a directory", helpers.raised(luapool.load, scratch.path))
  end)

  it("refuses an unknown option of its own", function()
    assert.matches("'wach'", helpers.raised(luapool.load, "pools.lua", { wach = true }))
  end)
end)

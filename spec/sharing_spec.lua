local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local WORKERS = 4

local function complaint(call, ...)
  return tostring(helpers.raised(call, ...))
end

local function on_every_worker(task)
  local pool, futures = testing.pool({ max = WORKERS }), {}
  for i = 1, WORKERS do
    futures[i] = pool:submit(task, i)
  end
  return luapool.all(futures):get(helpers.PATIENCE)
end

describe("a counter", function()
  it("starts at 0 or where it is told, and adds 1 or what it is told", function()
    assert.equal(0, luapool.counter():get())
    local counter = luapool.counter(10)
    assert.same({ 11, 6, 6 }, { counter:add(), counter:add(-5), counter:get() })
    counter:set(2.0)
    assert.equal("integer", math.type(counter:get()))
    assert.matches("counter.*2", tostring(counter))
  end)

  it("is set by compare_and_set only from the expected value", function()
    local counter = luapool.counter(1)
    assert.is_false(counter:compare_and_set(0, 5))
    assert.is_true(counter:compare_and_set(1, 2))
    assert.equal(2, counter:get())
  end)

  it("wraps around like an integer", function()
    assert.equal(math.mininteger, luapool.counter(math.maxinteger):add())
  end)

  it("loses no update among workers", function()
    local counter = luapool.counter()
    on_every_worker(function()
      for _ = 1, 5000 do
        counter:add()
        repeat
          local old = counter:get()
        until counter:compare_and_set(old, old + 1)
      end
    end)
    assert.equal(WORKERS * 10000, counter:get())
  end)

  it("names the cause of a wrong call", function()
    local counter = luapool.counter()
    assert.matches("integer, got 0.5", complaint(counter.add, counter, 0.5))
    assert.matches("integer, got nil", complaint(counter.set, counter))
    assert.matches("integer, got the string", complaint(luapool.counter, "1"))
    assert.matches(
      "sharing_spec.lua:%d+: add:.*colon",
      complaint(function()
        counter.add(1)
      end)
    )
  end)
end)

describe("a store", function()
  local store
  before_each(function()
    store = luapool.store()
  end)

  it("keeps a copy, and gives a new copy each time", function()
    local value = { 1 }
    store:set("key", value)
    value[1] = 2
    store:get("key")[1] = 3
    assert.same({ 1 }, store:get("key"))
  end)

  it("tells keys apart as a table does", function()
    local expected = {}
    for i, key in ipairs({ 1, "1", 1.0, 1.5, true, false, "", "a\0b", "a\0c", 0, -0.0, 2 ^ 63 }) do
      expected[key] = i
      store:set(key, i)
    end
    store:set(("long"):rep(5000), false)
    expected[("long"):rep(5000)] = false
    assert.same(expected, store:snapshot())
  end)

  it("removes a key that is set or updated to nil", function()
    store:set("set", 1)
    store:set("updated", 1)
    store:set("set", nil)
    store:update("updated", function() end)
    assert.is_nil(store:get("set"))
    assert.same({}, store:snapshot())
  end)

  it("keeps thousands of keys through growth and removal", function()
    local expected = {}
    for i = 1, 6000 do
      expected[i], expected[i // 2] = i, nil
      store:set(i, i)
      store:set(i // 2, nil)
    end
    assert.same(expected, store:snapshot())
  end)

  it("loses no update among workers", function()
    on_every_worker(function(worker)
      for _ = 1, 300 do
        store:update("tally", function(tally)
          tally = tally or { total = 0 }
          tally.total, tally[worker] = tally.total + 1, (tally[worker] or 0) + 1
          return tally
        end)
      end
    end)
    assert.same({ 300, 300, 300, 300, total = 1200 }, store:get("tally"))
  end)

  it("runs an update again when the key changed meanwhile, and returns the new value", function()
    local seen = {}
    store:set("key", 1)
    assert.equal(
      11,
      store:update("key", function(old)
        seen[#seen + 1] = old
        if #seen == 1 then
          store:set("key", 10)
        end
        return old + 1
      end)
    )
    assert.same({ 1, 10 }, seen)
  end)

  it("keeps the old value when an update raises or cannot cross", function()
    store:set("key", "old")
    assert.equal("old", helpers.raised(store.update, store, "key", error))
    assert.equal("transfer", helpers.raised(store.update, store, "key", coroutine.running).kind)
    assert.equal("old", store:get("key"))
  end)

  it("gives objects back with their metatable", function()
    local Class = { __index = { kind = "object" } }
    store:set("key", setmetatable({}, Class))
    assert.equal(Class, getmetatable(store:get("key")))
    assert.equal(Class, getmetatable(store:snapshot().key))
  end)

  it("names the cause of a wrong call", function()
    assert.matches("key.*got nil", complaint(store.get, store))
    assert.matches("key.*got a table", complaint(store.set, store, {}, 1))
    assert.matches("key.*nan", complaint(store.set, store, 0 / 0, 1))
    assert.matches("function, got 1", complaint(store.update, store, "key", 1))
    assert.matches("colon", complaint(store.get, "key"))
  end)
end)

describe("a shared array", function()
  it("starts as zeros of its type, or as a list", function()
    assert.same({ 0, 0 }, luapool.array("u8", 2):read(1, 2))
    assert.equal("float", math.type(luapool.array("f64", { 1 })[1]))
    assert.equal("integer", math.type(luapool.array("i64", { 1.0 })[1]))
    assert.equal(0, #luapool.array("f64", {}))
    assert.matches("array.*3.*i64", tostring(luapool.array("i64", 3)))
  end)

  it("holds the extremes of its type", function()
    for element, list in pairs({
      u8 = { 0, 255 },
      i64 = { math.mininteger, math.maxinteger },
      f64 = { -math.huge, 5e-324 },
    }) do
      assert.same(list, luapool.array(element, list):read(1, 2))
    end
  end)

  it("is one memory for every worker", function()
    local array = luapool.array("u8", 1000)
    on_every_worker(function(worker)
      for i = worker, #array, WORKERS do
        array[i] = i % 256
      end
    end)
    for i = 1, #array do
      assert.equal(i % 256, array[i])
    end
  end)

  it("reads and writes ranges, empty ones too", function()
    local array = luapool.array("i64", 4)
    array:write(3, { 7, 8 })
    array:write(5, {})
    assert.same({ 0, 7, 8 }, array:read(2, 4))
    assert.same({}, array:read(5, 4))
  end)

  it("works with the table library", function()
    local array = luapool.array("i64", { 3, 1, 2 })
    table.sort(array)
    assert.equal("1,2,3", table.concat(array, ","))
  end)

  it("can be walked with pairs", function()
    local copy = {}
    for i, value in pairs(luapool.array("i64", { 5, 6 })) do
      copy[i] = value
    end
    assert.same({ 5, 6 }, copy)
  end)

  it("checks the bounds of every access", function()
    local array = luapool.array("f64", 3)
    for _, index in ipairs({ 0, -1, 4, math.maxinteger, math.mininteger }) do
      local expected = ("index %d is out of range"):format(index)
      assert.matches(
        expected,
        complaint(function()
          return array[index]
        end),
        1,
        true
      )
      assert.matches(
        expected,
        complaint(function()
          array[index] = 1
        end),
        1,
        true
      )
      assert.matches(expected, complaint(array.write, array, index, { 1, 2 }), 1, true)
    end
    assert.matches("index 4", complaint(array.read, array, 1, 4))
    assert.matches("out of range", complaint(array.read, array, math.mininteger, math.maxinteger))
  end)

  it("is unchanged by a write that is too long or has a bad element", function()
    local array = luapool.array("u8", 2)
    assert.matches("out of range", complaint(array.write, array, 1, { 1, 2, 3 }))
    assert.matches("element 2.*0 to 255, got 256", complaint(array.write, array, 1, { 1, 256 }))
    assert.same({ 0, 0 }, array:read(1, 2))
  end)

  it("names the cause of a wrong call", function()
    local array = luapool.array("i64", 1)
    assert.matches('"f64".*"i32"', complaint(luapool.array, "i32", 1))
    assert.matches("size", complaint(luapool.array, "u8", -1))
    assert.matches("size", complaint(luapool.array, "f64", math.maxinteger))
    assert.matches("size", complaint(luapool.array, "u8"))
    assert.matches('number, got the string "1"', complaint(luapool.array, "f64", { "1" }))
    assert.matches(
      "integer, got 1.5",
      complaint(function()
        array[1] = 1.5
      end)
    )
    assert.matches(
      "index.*got 1.5",
      complaint(function()
        return array[1.5]
      end)
    )
  end)
end)

describe("a share", function()
  it("holds its value as it was when it was made", function()
    local value = { 1 }
    local share = luapool.share(value)
    value[1] = 2
    assert.same({ 1 }, share:get())
    assert.is_false(luapool.share(false):get())
  end)

  it("is encoded once, and decoded once in each state", function()
    local encoded, decoded = 0, luapool.counter()
    local function rebuild()
      return { decoded:add() }
    end
    local share = luapool.share(setmetatable({}, {
      __transfer = function()
        encoded = encoded + 1
        return rebuild
      end,
    }))
    local pool = testing.pool({ max = 1 })
    for _ = 1, 5 do
      assert.equal(
        1,
        pool:invoke(function()
          return share:get()[1]
        end)
      )
      pool:invoke(collectgarbage)
      pool:invoke(collectgarbage)
    end
    assert.equal(share:get(), share:get())
    assert.same({ 1, 2 }, { encoded, decoded:get() })
  end)

  it("leaves a worker's heap once nobody holds it", function()
    local pool = testing.pool({ max = 1 })
    local function heap()
      collectgarbage()
      return collectgarbage("count")
    end
    local before = pool:invoke(heap)
    pool:invoke(function(share)
      return #share:get()
    end, luapool.share(("x"):rep(8 << 20)))
    assert.eventually(function()
      collectgarbage()
      return pool:invoke(heap) < before + 1024
    end)
  end)

  it("names the cause of a wrong call", function()
    assert.matches("value", complaint(luapool.share))
    assert.matches("colon", complaint(luapool.share(1).get))
  end)
end)

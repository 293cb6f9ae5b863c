local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local function identity(...)
  return ...
end

local function nest(depth)
  local chain = {}
  for _ = 2, depth do
    chain = { next = chain }
  end
  return chain
end

local function depth_of(chain)
  local depth = 0
  while chain do
    depth, chain = depth + 1, chain.next
  end
  return depth
end

describe("a value that crosses", function()
  local pool
  setup(function()
    pool = testing.pool({ max = 1 })
  end)

  local function echo(...)
    return pool:invoke(identity, ...)
  end

  describe("as a scalar", function()
    it("keeps its nils, wherever they are among the arguments", function()
      assert.same({ n = 5, [2] = false, [3] = true }, table.pack(echo(nil, false, true, nil, nil)))
      assert.equal(0, select("#", echo()))
    end)

    it("stays an integer or a float", function()
      for _, number in ipairs({ 0, 1, 1.0, 2 ^ 53, math.maxinteger, math.mininteger }) do
        assert.equal(number, echo(number))
        assert.equal(math.type(number), math.type(echo(number)))
      end
    end)

    it("keeps every bit of a float", function()
      local payload = string.unpack("d", string.pack("i8", 0x7FF8000000ABCDEF))
      for _, number in ipairs({ -0.0, 0 / 0, -(0 / 0), payload, -math.huge, 5e-324, 0.1 }) do
        assert.equal(string.pack("d", number), string.pack("d", echo(number)))
      end
    end)

    it("keeps every byte of a string of any length", function()
      for size = 0, 600 do
        local text = ("\0\255\n"):rep(size):sub(1, size)
        assert.equal(text, echo(text))
      end
      local large = ("\0x"):rep(1 << 20)
      assert.is_true(large == echo(large))
    end)

    it("stays the same light userdata", function()
      local pointer = debug.upvalueid(echo, 1)
      assert.equal(pointer, echo(pointer))
    end)

    it("may be one of 10,000 arguments", function()
      local list = {}
      for i = 1, 10000 do
        list[i] = i % 2 == 0 and i or { i }
      end
      assert.same(list, { echo(table.unpack(list)) })
    end)
  end)

  describe("as a table", function()
    it("keeps its holes and its keys of every type", function()
      local sent = { 1, nil, 3, [0] = 0, [-1] = 1, [1.5] = 2, [true] = 3, [false] = 4, [""] = 5 }
      sent[math.mininteger], sent[math.huge], sent[print] = 6, 7, 8
      assert.same(sent, echo(sent))
    end)

    it("keeps its cycles, also through keys", function()
      local sent = {}
      sent.self, sent[sent] = sent, sent
      local copy = echo(sent)
      assert.is_false(rawequal(sent, copy))
      assert.is_true(rawequal(copy, copy.self) and rawequal(copy, copy[copy]))
    end)

    it("shares its parts with the other arguments and with the task's upvalues", function()
      local part = {}
      assert.is_true(pool:invoke(function(first, second)
        return first.part == part and second[part] == part
      end, { part = part }, { [part] = part }))
    end)

    it("is copied when the call is made", function()
      local gate, sent = luapool.promise(), { state = "at the call" }
      helpers.hold(pool, gate)
      local future = pool:submit(identity, sent)
      sent.state = "later"
      gate:resolve()
      assert.resolves_to(future, { state = "at the call" })
    end)

    it("is changed neither for the caller nor for the next task", function()
      local list = {}
      local function append()
        list[#list + 1] = true
        return #list
      end
      assert.same({ 1, 1, 0 }, { pool:invoke(append), pool:invoke(append), #list })
    end)

    it("is read and written without its metamethods", function()
      local function refuse()
        error("a metamethod ran")
      end
      local traps = { __index = refuse, __newindex = refuse, __pairs = refuse, __len = refuse }
      assert.equal(2, rawget(echo(setmetatable({ 1, key = 2 }, traps)), "key"))
    end)

    it("may be 100,000 levels deep", function()
      assert.equal(100000, depth_of(echo(nest(100000))))
    end)

    it("may be 200,000 levels deep and no deeper", function()
      local chain = nest(200000)
      assert.equal(200000, pool:invoke(depth_of, chain))
      local err = helpers.raised(echo, { next = chain })
      assert.equal("transfer", err.kind)
      assert.matches("argument #1%.next.*more than 200000 levels", err.message)
      assert.is_true(#err.message < 400)
    end)

    it("may be 100,000 levels deep through keys, metatables and upvalues", function()
      local links = {
        function(inner)
          return { [inner] = true }
        end,
        function(inner)
          return setmetatable({}, inner)
        end,
        function(inner)
          return {
            function()
              return inner
            end,
          }
        end,
      }
      local chain = { "end" }
      for i = 1, 75000 do
        chain = links[i % 3 + 1](chain)
      end
      assert.resolves_to(
        pool:submit(function(link)
          local count = 0
          while link[1] ~= "end" do
            count, link = count + 1, link[1] and link[1]() or next(link) or getmetatable(link)
          end
          return count
        end, chain),
        75000
      )
    end)
  end)

  describe("with a metatable from the script", function()
    local Point = {}
    Point.__index = Point
    local function point(x)
      return setmetatable({ x = x }, Point)
    end
    function Point.__add(left, right)
      return point(left.x + right.x)
    end
    function Point:double()
      return self + self
    end

    it("has its methods and operators in the task", function()
      assert.equal(
        6,
        pool:invoke(function(p)
          return p:double().x
        end, point(3))
      )
    end)

    it("has the original metatable when it comes back", function()
      assert.equal(Point, getmetatable(echo(point(1))))
    end)

    it("has the original metatable when the task made it", function()
      assert.equal(Point, getmetatable(pool:invoke(point, 1)))
    end)

    it("has the original metatable after passing through two pools", function()
      local other = testing.pool()
      assert.equal(
        Point,
        getmetatable(pool:invoke(function()
          return other:invoke(point, 1)
        end))
      )
    end)

    it("leaves the original metatable as it was", function()
      local back = pool:invoke(function(p)
        getmetatable(p).added = true
        return p
      end, point(1))
      assert.is_nil(back.added)
    end)

    it("has one metatable in a task, whether it came as an argument or over a channel", function()
      local channel = luapool.channel()
      channel:send(point(2))
      assert.is_true(pool:invoke(function(p)
        return getmetatable(p) == getmetatable(channel:receive())
      end, point(1)))
    end)

    it("has the task's own metatable when a subtask returns it", function()
      local other = testing.pool()
      assert.is_true(pool:invoke(function()
        return getmetatable(other:invoke(point, 1)) == Point
      end))
    end)

    it("comes home with a metatable that is protected, empty or without metamethods", function()
      for _, metatable in ipairs({ { __metatable = "locked" }, {}, { kind = "tag" } }) do
        assert.equal(metatable, debug.getmetatable(echo(setmetatable({}, metatable))))
      end
    end)

    it("comes home with a plain tag that the task used as a metatable", function()
      local tag = { kind = "tag" }
      assert.equal(
        tag,
        getmetatable(pool:invoke(function()
          return setmetatable({}, tag)
        end))
      )
    end)

    it("comes back with its changes when it is its own metatable", function()
      local object = { count = 1 }
      object.__index = object
      local back = pool:invoke(function(copy)
        copy.count = 2
        return copy
      end, setmetatable(object, object))
      assert.same({ 1, 2 }, { object.count, back.count })
    end)

    it("comes back with its changes when it is the prototype of another result", function()
      local account = { balance = 1 }
      account.__index = account
      local changed = pool:invoke(function(copy)
        copy.balance = 2
        return copy, setmetatable({}, copy)
      end, account)
      assert.equal(2, changed.balance)
    end)

    it("stays weak", function()
      assert.same(
        { kept = {} },
        pool:invoke(function(cache)
          local kept = cache.kept
          collectgarbage()
          return { kept = kept, dropped = cache.dropped }
        end, setmetatable({ kept = {}, dropped = Point }, { __mode = "v" }))
      )
    end)

    it("keeps what only it refers to while it is being sent", function()
      assert.equal(
        "pending 500 500",
        helpers.output_of([[
          local function fill(list, tag)
            for i = 1, 500 do list[i] = { tag } end
            return list
          end
          local function count(list, tag)
            local total = 0
            for _, item in ipairs(list) do total = total + (item[1] == tag and 1 or 0) end
            return total
          end
          local collecting = setmetatable({}, { __transfer = function()
            collectgarbage()
            collectgarbage()
            return assert, fill({}, "new")
          end })
          collectgarbage("stop")
          pool:invoke(collectgarbage, "stop")
          local weak = setmetatable(fill({ promise = luapool.promise() }, "old"), { __mode = "v" })
          print(pool:invoke(function(sent, rebuilt)
            return sent.promise:status(), count(sent, "old"), count(rebuilt, "new")
          end, weak, collecting))
        ]])
      )
    end)
  end)

  describe("with __transfer", function()
    local function transferred(transfer)
      return setmetatable({}, { __transfer = transfer })
    end

    it("arrives as what the returned function makes of the other results", function()
      local value = transferred(function()
        return table.pack, 1, nil, { 3 }, nil
      end)
      assert.same({ 1, nil, { 3 }, n = 4 }, echo(value))
    end)

    it("is rebuilt once, however often it is named", function()
      local rebuilt = luapool.counter()
      local value = transferred(function()
        return function()
          return { rebuilt:add() }
        end
      end)
      assert.is_true(pool:invoke(rawequal, value, value))
      assert.equal(1, rebuilt:get())
    end)

    it("may have a __gc, and be rebuilt on the way back too", function()
      local Resource = { __gc = function() end }
      local function open(hops)
        return setmetatable({ hops = hops }, Resource)
      end
      function Resource.__transfer(resource)
        return open, resource.hops + 1
      end
      assert.equal(2, echo(open(0)).hops)
    end)

    it("has the original metatable when it is rebuilt at home", function()
      local Handle = {}
      local function open()
        return setmetatable({}, Handle)
      end
      function Handle.__transfer()
        return open
      end
      assert.equal(Handle, getmetatable(echo(open())))
    end)

    it("may use the pool while it is being encoded", function()
      local value = transferred(function()
        return identity, echo({ "inner" })
      end)
      assert.same({ "before", { "inner" } }, echo({ "before", value }))
    end)

    it("may be rebuilt as nil", function()
      local value = transferred(function()
        return identity
      end)
      assert.same({ kept = 1 }, echo({ value, kept = 1, dropped = value }))
    end)
  end)

  describe("as a handle", function()
    it("is equal to itself, in the task and back home", function()
      local handles = {
        pool,
        pool:with({ priority = 1 }),
        pool:submit(identity),
        luapool.promise(),
        luapool.channel(),
        luapool.counter(),
        luapool.store(),
        luapool.array("u8", 1),
        luapool.share(1),
      }
      for _, handle in ipairs(handles) do
        assert.is_true(echo(handle) == handle, tostring(handle))
        assert.is_true(pool:invoke(function(other)
          return other == handle
        end, handle))
      end
    end)

    it("still finds its entry in a table that it is a key of", function()
      for _, handle in ipairs({ pool, pool:submit(identity), luapool.channel() }) do
        assert.is_true(({ [handle] = true })[echo(handle)], tostring(handle))
      end
    end)

    it("outlives the state that made it", function()
      local maker = luapool.single()
      local counter = maker:invoke(luapool.counter, 41)
      maker:close()
      assert.equal(42, counter:add())
    end)
  end)
end)

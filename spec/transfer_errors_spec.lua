local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

describe("a value that cannot cross", function()
  local pool, file
  local thread = coroutine.create(print)
  setup(function()
    pool, file = testing.pool({ max = 1 }), io.tmpfile()
  end)
  teardown(function()
    file:close()
  end)

  local function refusal(...)
    local err = helpers.raised(pool.submit, pool, ...)
    assert.is_true(luapool.is_error(err), tostring(err))
    assert.equal("transfer", err.kind)
    return err.message
  end

  local function assert_has(text, message)
    assert.matches(text, message, 1, true)
  end

  local function transferred(transfer)
    return setmetatable({}, { __transfer = transfer })
  end

  it("is named by its argument, its path and its type, with the way out", function()
    local message = refusal(type, 1, { db = { log = file } })
    assert_has("argument #2.db.log (userdata: FILE*)", message)
    assert_has("init", message)
  end)

  it("is named through keys of every kind", function()
    local value = { { ["two words"] = { [1.5] = { [true] = thread } } } }
    assert_has('argument #1[1]["two words"][1.5][true] (coroutine)', refusal(type, value))
  end)

  it("is named when it is a key, or in a metatable", function()
    assert_has("argument #1.set's key (coroutine)", refusal(type, { set = { [thread] = true } }))
    assert_has("#1's metatable.owner", refusal(type, setmetatable({}, { owner = thread })))
  end)

  it("is named through upvalues and globals", function()
    local environment = setmetatable({ jobs = { thread } }, { __index = _G })
    local helper = load("return jobs", "=helper", "t", environment)
    assert_has(
      "upvalue helper's global jobs[1] (coroutine)",
      refusal(function()
        return helper()
      end)
    )
  end)

  it("is named by number in stripped code", function()
    local task = load(string.dump(load("local x = ... return function() return x end"), true))
    assert_has("upvalue #1 (coroutine)", refusal(task(thread)))
  end)

  it("is named on one line, whatever its key holds", function()
    assert.matches("^[%g ]*$", refusal(type, { [("\n\0\255"):rep(100)] = thread }))
  end)

  it("is refused when it is a C closure", function()
    for _, closure in ipairs({ ("a"):gmatch("."), coroutine.wrap(print), (file:lines()) }) do
      assert_has("argument #1 (C function)", refusal(type, closure))
    end
  end)

  it("is refused when it is a table with __gc", function()
    local value = setmetatable({}, { __gc = function() end, __name = "Guard" })
    assert.matches("argument #1 %(table: Guard%).*__gc.*__transfer", refusal(type, value))
  end)

  it("is refused when its __transfer raises, returns no function or returns itself", function()
    assert_has(
      "not today",
      refusal(
        type,
        transferred(function()
          error("not today")
        end)
      )
    )
    assert_has("must return a function", refusal(type, transferred(function() end)))
    assert_has(
      "must return a function",
      refusal(
        type,
        transferred(function()
          return 1
        end)
      )
    )
    assert_has(
      "leads back to it",
      refusal(
        type,
        transferred(function(self)
          return type, self
        end)
      )
    )
  end)

  it("is refused when its __transfer never ends", function()
    local Endless = {}
    function Endless.__transfer()
      return type, setmetatable({}, Endless)
    end
    assert.matches("deep", refusal(type, setmetatable({}, Endless)))
  end)

  it("is refused when its __transfer yields", function()
    assert.matches("__transfer.*yield", coroutine.wrap(refusal)(type, transferred(coroutine.yield)))
  end)

  it("is reported with the line of the call", function()
    local line = debug.getinfo(1, "l").currentline + 2
    local err = helpers.raised(function()
      pool:submit(type, thread)
    end)
    assert_has("transfer_errors_spec.lua:" .. line, tostring(err))
  end)

  it("queues nothing, whichever way it is submitted", function()
    local before = pool:stats().submitted
    for _, method in ipairs({ "submit", "execute", "invoke", "broadcast" }) do
      assert.equal("transfer", helpers.raised(pool[method], pool, type, { 1, thread }).kind)
    end
    assert.equal(before, pool:stats().submitted)
  end)

  it("does not keep the handles that were encoded before it", function()
    local abandoned = luapool.promise()
    local outcome = luapool.all({ abandoned })
    refusal(type, { abandoned, thread })
    abandoned = nil -- luacheck: ignore 311
    helpers.eventually(function()
      collectgarbage()
      return outcome:wait(0)
    end)
    assert.fails_with(outcome, "cancelled")
  end)

  it("fails one future when it is a result", function()
    local future = pool:submit(function()
      return 1, { worker = coroutine.running() }
    end)
    assert.fails_with(future, "transfer", "result #2%.worker %(coroutine%)")
    assert.resolves_to(pool:submit(type, 1), "number")
  end)

  it("fails one future when it cannot be rebuilt", function()
    local future = pool:submit(
      type,
      transferred(function()
        return error, "no such device"
      end)
    )
    assert.fails_with(future, "transfer", "no such device")
    assert.resolves_to(pool:submit(type, 1), "number")
  end)

  it("is an error of result, not a raise, when a result cannot be rebuilt", function()
    local succeeded, err = pool
      :submit(transferred, function()
        return error, "no such device"
      end)
      :result()
    assert.is_false(succeeded)
    assert.equal("transfer", err.kind)
  end)

  it("fails one future when it is rebuilt as a key that no table can have", function()
    local key = transferred(function()
      return function() end
    end)
    assert.fails_with(pool:submit(type, { [key] = 1 }), "transfer")
  end)

  it("arrives as its tostring when it is raised", function()
    local err = helpers.failure(pool:submit(function()
      error(setmetatable({ coroutine.running() }, {
        __tostring = function()
          return "what went wrong"
        end,
      }))
    end))
    assert.same({ "error", "what went wrong" }, { err.kind, err.value })
  end)

  it("is refused by channels, stores, shares and promises, which stay as they were", function()
    local channel, store, promise = luapool.channel(), luapool.store(), luapool.promise()
    local value = { job = thread }
    for _, err in ipairs({
      helpers.raised(channel.send, channel, value),
      helpers.raised(store.set, store, "key", value),
      helpers.raised(promise.resolve, promise, value),
      helpers.raised(luapool.share, value),
    }) do
      assert.equal("transfer", err.kind)
      assert_has(".job (coroutine)", err.message)
    end
    assert.same({ 0, {}, true }, { #channel, store:snapshot(), promise:resolve() })
  end)
end)

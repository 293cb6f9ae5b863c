local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

describe("luapool.busted", function()
  local function complaint(assertion, ...)
    local err = helpers.raised(assertion, ...)
    return type(err) == "table" and err.message or err
  end

  it("accepts a future that resolves to all the given values", function()
    local future = testing.pool():submit(function()
      return 1, nil, { a = { 2 } }
    end)
    assert.resolves_to(future, 1, nil, { a = { 2 } })
    assert.is_not.resolves_to(future, 1)
  end)

  it("shows both values when a future resolves to another", function()
    local future = testing.pool():submit(string.upper, "left")
    assert.matches(
      "right.*LEFT",
      complaint(function()
        assert.resolves_to(future, "right")
      end)
    )
  end)

  it("shows the worker's traceback when a future fails instead", function()
    local function explode()
      error("boom")
    end
    local future = testing.pool():submit(function()
      explode()
    end)
    assert.matches(
      "boom.*stack traceback:.*explode",
      complaint(function()
        assert.resolves_to(future, 1)
      end)
    )
  end)

  it("matches a failure by its kind and its message", function()
    local future = testing.pool():submit(error, "disk 100% full")
    assert.fails_with(future, "error")
    assert.fails_with(future, "error", "%d+%% full")
    assert.is_not.fails_with(future, "timeout")
    assert.matches(
      "disk 100%% full.*stack traceback",
      complaint(function()
        assert.fails_with(future, "error", "network")
      end)
    )
  end)

  it("says what a future resolved to when it should have failed", function()
    assert.matches(
      "resolved to.*42",
      complaint(function()
        assert.fails_with(testing.pool():submit(math.abs, -42), "error")
      end)
    )
  end)

  it("gives up on a future at its deadline, negated or not", function()
    local timeout, promise = testing.timeout, luapool.promise()
    finally(function()
      testing.timeout = timeout
    end)
    testing.timeout = 0.01
    assert.matches(
      "to settle within 0.01 s",
      complaint(function()
        assert.resolves_to(promise, 1)
      end)
    )
    assert.matches(
      "to settle within",
      complaint(function()
        assert.is_not.fails_with(promise, "error")
      end)
    )
  end)

  it("retries a condition, or a function of assertions, until it holds", function()
    local counter = luapool.counter()
    assert.eventually(function()
      return counter:add() == 3
    end)
    assert.eventually(function()
      assert.equal(6, counter:add())
    end)
    assert.matches(
      "within 0.01 s.*not yet",
      complaint(function()
        assert.eventually(function()
          error("not yet")
        end, 0.01)
      end)
    )
  end)

  it("refuses a spy in a task", function()
    local callback = spy.new(function() end)
    local pool = testing.pool()
    local err = helpers.raised(pool.submit, pool, function()
      callback()
    end)
    assert.equal("transfer", err.kind)
    assert.matches("upvalue callback.*spy", err.message)
  end)

  it("refuses a stubbed module until the stub is reverted", function()
    local pool = testing.pool()
    local function task()
      return os.getenv("LUAPOOL_NO_SUCH_VARIABLE")
    end
    local getenv = stub(os, "getenv", "stubbed")
    local succeeded, err = pcall(pool.submit, pool, task)
    getenv:revert()
    assert.is_false(succeeded)
    assert.matches("global os.*'getenv' is a spy or a stub", err.message)
    assert.resolves_to(pool:submit(task), nil)
  end)

  it("stops a pool with its test, and one from setup with its block", function()
    local scratch <close> = helpers.scratch()
    local file = scratch.file(
      "scope_spec.lua",
      [[
      local testing = require("luapool.busted")
      local of_block, of_test
      local of_each = {}
      describe("block", function()
        setup(function() of_block = testing.pool() end)
        before_each(function() table.insert(of_each, testing.pool()) end)
        it("first", function()
          finally(function() end)
          of_test = testing.pool()
          of_test:execute(function() require("luapool").sleep(math.huge) end)
        end)
        it("second", function()
          assert.same({ "terminated", "terminated", "running", "running" },
            { of_test:state(), of_each[1]:state(), of_each[2]:state(), of_block:state() })
        end)
      end)
      it("after", function() assert.equal("terminated", of_block:state()) end)
    ]]
    )
    local run = helpers.shell(('%s "$(command -v busted)" %s'):format(helpers.LUA, file))
    assert.matches("3 successes / 0 failures / 0 errors", run.stdout)
  end)
end)

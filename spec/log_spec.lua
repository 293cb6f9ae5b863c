local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

local PATIENCE = helpers.PATIENCE

local log = luapool.log

describe("the log", function()
  it("writes a line with the time in UTC, the level and the thread", function()
    local before = os.date("!%Y-%m-%dT%H:%M:%S")
    local text = helpers.logged(function()
      testing.pool({ thread_factory = "biz-pool-%d" }):invoke(log.info, "%d of %s", 1, "two")
    end)
    local time = text:match("^(.*)%.%d%d%dZ INFO %[biz%-pool%-1%] 1 of two\n$")
    assert.is_true(time >= before and time <= os.date("!%Y-%m-%dT%H:%M:%S", os.time() + 1))
  end)

  it("goes to stderr from info upwards by default", function()
    local run = helpers.run_script([[
      for _, level in ipairs({ "debug", "info", "warn", "error" }) do luapool.log[level]("x") end
    ]])
    assert.equal("", run.stdout)
    assert.matches("^%S+ INFO %[main%] x\n%S+ WARN %[main%] x\n%S+ ERROR %[main%] x\n$", run.stderr)
  end)

  it("applies a new level in workers that are already running", function()
    finally(function()
      log.configure({ level = "info" })
    end)
    local pool = testing.pool({ core = 1 })
    assert.matches(
      "^%S+ DEBUG %S+ shown\n$",
      helpers.logged(function()
        pool:invoke(log.debug, "hidden")
        log.configure({ level = "debug" })
        pool:invoke(log.debug, "shown")
        log.configure({ level = "error" })
        pool:invoke(log.warn, "hidden")
      end)
    )
  end)

  it("takes a lone argument as it is", function()
    assert.matches(
      "100%% done\n$",
      helpers.logged(function()
        log.info("100% done")
      end)
    )
  end)

  it("does not let text start a line that looks like its own", function()
    assert.not_matches(
      "\n%S",
      helpers.logged(function()
        log.info("%s", "first\nsecond")
      end)
    )
  end)

  it("appends to a file that exists", function()
    local scratch <close> = helpers.scratch()
    log.configure({ file = scratch.file("log", "earlier\n") })
    log.warn("later")
    log.configure({ file = false })
    assert.matches("^earlier\n.*later\n$", helpers.read_file(scratch.file("log")))
  end)

  it("keeps its file when a new one cannot be opened", function()
    local scratch <close> = helpers.scratch()
    assert.matches(
      "still here",
      helpers.logged(function()
        local err = helpers.raised(log.configure, { file = scratch.file("missing/log") })
        assert.matches("missing/log", err)
        log.info("still here")
      end)
    )
  end)

  it("keeps long lines from several threads whole", function()
    local pool = testing.pool({ core = 3 })
    local text = helpers.logged(function()
      for _, letter in ipairs({ "a", "b", "c" }) do
        pool:execute(function()
          for _ = 1, 30 do
            log.info(letter:rep(10000))
          end
        end)
      end
      pool:wait_idle(PATIENCE)
    end)
    assert.equal(90, pools.count(text, "\n"))
    for body in text:gmatch("%] ([^\n]*)") do
      assert.is_true(body == body:sub(1, 1):rep(10000))
    end
  end)
end)

describe("print in a worker", function()
  it("does not interleave with other workers", function()
    local run = helpers.run_script([[
      local pool <close> = luapool.fixed(3)
      local function chatter(word)
        for _ = 1, 2000 do print(word, word, word) end
      end
      for _, word in ipairs({ "a", "b", "c" }) do pool:execute(chatter, word) end
    ]])
    assert.equal(6000, pools.count(run.stdout, "\n"))
    assert.equal(6000, pools.count(run.stdout, "%f[^\n\0](%a)\t%1\t%1\n"))
  end)

  it("shows values as the standard print does", function()
    local run = helpers.run_script([[
      local function show()
        print()
        print(nil, 1.0, "a\0b", setmetatable({}, { __tostring = function() return "own" end }))
      end
      luapool.single():invoke(show)
    ]])
    assert.equal("\nnil\t1.0\ta\0b\town\n", run.stdout)
  end)
end)

describe("the machine", function()
  it("has a clock that sleep advances", function()
    local start = luapool.now()
    luapool.sleep(0.01)
    assert.is_true(luapool.now() - start >= 0.01)
  end)

  it("has as many CPUs as the process may use", function()
    local first = helpers.read_file("/proc/self/status"):match("Cpus_allowed_list:%s*(%d+)")
    local script = helpers.quote("print(require('luapool').cpus())")
    local run = helpers.shell(("taskset -c %d %s -e %s"):format(first, helpers.LUA, script))
    assert.equal("1\n", run.stdout)
  end)
end)

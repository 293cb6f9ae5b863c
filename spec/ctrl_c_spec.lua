local helpers = require("spec.support.helpers")
local stopping = require("spec.support.stopping")

-- Makes a full pool, and announces that the script can be signalled.
local BUSY = [[
  local pool = luapool.single({ name = "busy", queue = 0 })
  local started = luapool.promise()
  local future = pool:submit(function()
    local _ <close> = setmetatable({}, { __close = function() print("closed") end })
    started:resolve()
    luapool.sleep(1000)
  end)
  started:get()
  print("ready")
]]

local function press_ctrl_c(script)
  script:expect("ready")
  script:await_sleep()
  script:ctrl_c()
end

local function interrupted(source)
  local script <close> = stopping.launch(source)
  press_ctrl_c(script)
  return script:finish()
end

describe("Ctrl-C in a script", function()
  for _, wait in ipairs({
    "future:get()",
    "future:result(1000)",
    "luapool.sleep(1000)",
    "luapool.channel():receive()",
    "luapool.channel(0):send(1)",
    "luapool.select({ luapool.channel() })",
    "luapool.as_completed({ future })()",
    "future:on_done(print); luapool.dispatch(1000)",
    "pool:submit(os.time)",
    "pool:map(math.abs, { 1 })",
    "for _ in pool:imap(math.abs, { 1 }) do end",
    "pool:wait_idle()",
    "pool:close()",
    "local _ <close> = pool",
    "local _ <close> = pool; future:get()",
    "coroutine.wrap(function() future:get() end)()",
    "coroutine.wrap(function() local _ <close> = pool; future:get() end)()",
  }) do
    it("raises in `" .. wait .. "`, and stops the tasks", function()
      local run = interrupted(BUSY .. wait)
      assert.same({ "closed\n", 1 }, { run.stdout, run.status })
      assert.matches("interrupted!", run.stderr)
      assert.not_matches("waiting for work", run.stderr)
    end)
  end

  it("raises in a coroutine that polls", function()
    local script <close> = stopping.launch(BUSY:gsub('print%("ready"%)', "") .. [[
      coroutine.wrap(function()
        print("ready")
        repeat os.time() until future:wait(0)
      end)()
    ]])
    script:expect("ready")
    script:ctrl_c()
    local run = script:finish()
    assert.same({ "closed\n", 1 }, { run.stdout, run.status })
  end)

  -- The loops call into libc, since ThreadSanitizer delivers signals only there.
  it("outside a luapool wait, ends the process the second time", function()
    local script <close> = stopping.launch(BUSY .. "while os.time() do end")
    script:expect("ready")
    script:ctrl_c()
    helpers.eventually(function()
      return script:stderr():find("interrupted!")
    end, "the script to fail")
    script:ctrl_c()
    assert.equal(130, script:finish().status)
  end)

  it("stops the tasks of a <close> pool when it comes outside a luapool wait", function()
    local script <close> = stopping.launch("local scope <close> = luapool.single(); " .. [[
      scope:execute(luapool.sleep, 4)
      scope:execute(print, "queued")
      print("ready")
      while os.time() do end
    ]])
    script:expect("ready")
    script:ctrl_c()
    local run = script:finish()
    assert.same({ "", 1 }, { run.stdout, run.status })
  end)

  it("can be caught, and leaves the pool working", function()
    local run = interrupted(BUSY .. [[
      print(pcall(future.get, future))
      future:interrupt()
      print(pool:invoke(math.abs, -1))
    ]])
    assert.matches("^false\t[^\n]*interrupted!\nclosed\n1\n$", run.stdout)
    assert.equal(0, run.status)
  end)

  it("ends the process when it comes a second time", function()
    local script <close> = stopping.launch(BUSY .. [[
      pcall(future.get, future)
      print("ready")
      while os.time() do end
    ]])
    press_ctrl_c(script)
    script:expect("ready")
    script:ctrl_c()
    assert.equal(130, script:finish().status)
  end)

  it("ends the process while it waits for its tasks at exit", function()
    assert.equal(130, interrupted(BUSY).status)
  end)

  it("is not ignored while a worker is in os.execute, whose child is killed", function()
    local script <close> = stopping.launch([[
      luapool.single():invoke(os.execute, "echo $$; echo ready; exec sleep 60")
    ]])
    local child = tonumber(script:expect("^%d+$"))
    press_ctrl_c(script)
    assert.equal(1, script:finish().status)
    assert.is_true(stopping.has_ended(child))
  end)

  it("ends the script when it comes in a task that the script runs as the caller", function()
    local run = interrupted([[
      local pool = luapool.single({ queue = 0, on_reject = "caller_runs" })
      pool:execute(luapool.sleep, 3)
      pool:submit(function() print("ready"); luapool.sleep(1000) end)
      print("went on")
    ]])
    assert.same({ "", 1 }, { run.stdout, run.status })
  end)

  it("ends the script when it comes in a callback that dispatch runs", function()
    local run = interrupted([[
      luapool.single():submit(os.time):on_done(function() print("ready"); luapool.sleep(1000) end)
      luapool.dispatch(1000)
      print("went on")
    ]])
    assert.same({ "", 1 }, { run.stdout, run.status })
  end)

  it("leaves a worker that is inside a C call behind, and names it", function()
    local script <close> = stopping.launch([[
      local pool <close> = luapool.single({ name = "reader" })
      pool:invoke(function()
        local input = io.open("/dev/stdin")
        local _ <close> = setmetatable({}, { __close = function() input:read() end })
        print("ready")
        luapool.sleep(1000)
      end)
    ]])
    press_ctrl_c(script)
    assert.equal("", script.output:read("a")) -- ends with the process, while its input is open
    local run = script:finish()
    assert.equal(1, run.status)
    assert.matches("C call[^\n]*reader%-thread%-1", run.stderr)
  end)
end)

describe("Ctrl-C in the REPL", function()
  local function interrupt_wait(repl)
    local before = #repl:stderr()
    repl:type("print('rea' .. 'dy'); future:get()")
    press_ctrl_c(repl)
    helpers.eventually(function()
      return repl:stderr():find("interrupted!", before + 1)
    end, "the wait to raise")
  end

  local function start()
    local repl = stopping.launch()
    repl:type("pool, gate = luapool.fixed(2), luapool.promise()")
    repl:type("future = pool:submit(function() return gate:get() end)")
    return repl
  end

  it("returns to the prompt each time, with pools and tasks intact", function()
    local repl <close> = start()
    for _ = 1, 3 do
      interrupt_wait(repl)
    end
    repl:type("gate:resolve(21); print('is', pool:state(), future:get() * 2)")
    assert.same({ "running", "42" }, { repl:expect("is\t(%a+)\t(%d+)") })
    assert.equal(0, repl:finish().status)
  end)

  it("does not make a later <close> drop its tasks", function()
    local repl <close> = start()
    interrupt_wait(repl)
    repl:type("do local p <close> = luapool.single(); last = p:submit(luapool.sleep, 0.05) end")
    repl:type("gate:resolve(); print('is', last:status())")
    assert.equal("done", repl:expect("is\t(%a+)"))
  end)
end)

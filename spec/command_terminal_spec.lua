local command = require("spec.support.command")
local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local HOSTILE = "a\27]2;injected\7\27[41mb"

local function assert_not_injected(terminal)
  assert.not_matches("injected", terminal:title())
  assert.not_matches("\27%[41m", terminal:colours())
end

describe("luapool repl", function()
  local function start()
    local terminal = command.terminal("repl")
    terminal:expect("help%(%).*\n>")
    return terminal
  end

  --- Types a line, and waits for its answer and the next prompt.
  local function ask(terminal, line, answer)
    terminal:type(line)
    return terminal:expect(answer .. "\n>%s*$")
  end

  it("runs the new definition of a function that is submitted again", function()
    local terminal <close> = start()
    terminal:type("function step(n) return n + 1 end")
    terminal:type("function task(n) return step(n) end")
    ask(terminal, "pool:invoke(task, 10)", "11")
    terminal:type("function step(n) return n * 5 end")
    assert.matches("11\n.*50\n", ask(terminal, "pool:invoke(task, 10)", "50"))
  end)

  it("returns to its prompt from each Ctrl-C, with the task still running", function()
    local terminal <close> = start()
    terminal:type("gate = luapool.promise() future = pool:submit(function() return gate:get() end)")
    for round = 1, 2 do
      terminal:type(("print('round ' .. %d) future:get()"):format(round))
      terminal:expect("round " .. round .. "\n")
      terminal:press("C-c")
      terminal:expect("round " .. round .. "\n.*interrupted!.*\n>%s*$")
    end
    assert.matches("42", ask(terminal, "gate:resolve(6 * 7) return future:get()", "42"))
  end)

  it("shows tables readably, cycles included", function()
    local terminal <close> = start()
    local screen = ask(terminal, "t = { 1, name = 'x' } t.me = t return t", "}")
    assert.matches('{ 1, me = {...}, name = "x" }', screen, 1, true)
  end)

  it("explains itself in help()", function()
    local terminal <close> = start()
    terminal:type("help()")
    assert.matches("pool:submit", terminal:expect("Ctrl%-D"))
  end)

  it("goes on after a resize, and exits 0 on Ctrl-D", function()
    local terminal <close> = start()
    terminal:resize(50, 20)
    ask(terminal, "pool:invoke(math.abs, -6 * 7)", "42")
    terminal:press("C-d")
    assert.matches("status 0", terminal:expect("status %d+"))
  end)

  for what, value in pairs({
    ["a pool"] = "luapool.single({ name = name })",
    ["a view"] = "pool:with({ name = name })",
    ["a future"] = "pool:with({ name = name }):submit(os.time)",
    ["an error"] = "pool:with({ name = name }):submit(error, 'boom'):result()",
    ["statistics"] = "{ luapool.single({ name = name }):stats().name }",
  }) do
    it("lets no name inject an escape sequence when it shows " .. what, function()
      local terminal <close> = start()
      terminal:type(("name = %q"):format(HOSTILE))
      terminal:type(value)
      ask(terminal, "6 * 7", "42")
      assert_not_injected(terminal)
    end)
  end

  it("reads a session from a pipe, and passes on its exit status", function()
    local run = command.run("repl", "pool:invoke(string.upper, 'piped')\nos.exit(4, true)\n")
    assert.matches("PIPED", run.stdout)
    assert.equal(4, run.status)
  end)
end)

describe("luapool top", function()
  local function publish(scratch)
    helpers.write_file(scratch.file("next"), luapool.metrics())
    assert(os.rename(scratch.file("next"), scratch.file("pools")))
    return scratch.file("pools")
  end

  --- Publishes a pool with one task running and one queued.
  local function publish_busy(scratch, pool_name, task_name)
    local pool, gate = testing.pool({ name = pool_name, core = 1, queue = 8 }), luapool.promise()
    helpers.hold(pool:with({ name = task_name }), gate)
    pool:execute(os.time)
    publish(scratch)
    gate:resolve()
    assert(pool:wait_idle(helpers.PATIENCE))
    return scratch.file("pools")
  end

  it("prints workers, queue and percentiles once, and plainly, without a terminal", function()
    local scratch <close> = helpers.scratch()
    local run = command.run("top " .. publish_busy(scratch, "reads", "resize"))
    assert.same({ "", 0 }, { run.stderr, run.status })
    assert.matches("reads.*1 active of 1.*1 of 8.*p99.*reads%-thread%-1[^\n]*resize", run.stdout)
    assert.not_matches("\27", run.stdout)
  end)

  it("reads a monitor file saved on Windows", function()
    local scratch <close> = helpers.scratch()
    local path = publish_busy(scratch, "reads", "resize")
    local expected = command.run("top " .. path)
    helpers.write_file(
      path,
      "\239\187\191" .. helpers.read_file(path):gsub("\n", "\r\n"):sub(1, -3)
    )
    assert.same(expected, command.run("top " .. path))
  end)

  it("shows a task whose name has quotes and line breaks", function()
    local scratch <close> = helpers.scratch()
    local run = command.run("top " .. publish_busy(scratch, "reads", 'one"}\n\\two\rthree'))
    assert.matches('reads%-thread%-1[^\n]*one"}[^\n]*two[^\n]*three', run.stdout)
  end)

  it("fails when its output cannot be written", function()
    local scratch <close> = helpers.scratch()
    local run = command.run("top " .. publish(scratch) .. " >/dev/full")
    assert.equal(1, run.status)
    assert.matches("No space left", run.stderr)
  end)

  it("follows the file, with rates and sparklines", function()
    local scratch <close> = helpers.scratch()
    local path = publish_busy(scratch, "reads", "resize")
    local terminal <close> = command.terminal("top " .. path)
    terminal:expect("1 of 8")
    publish(scratch)
    assert.matches("tasks/s +█", terminal:expect("2 done"))
  end)

  it("keeps the last figures while the file is gone", function()
    local scratch <close> = helpers.scratch()
    local path = publish_busy(scratch, "reads", "resize")
    local terminal <close> = command.terminal("top " .. path)
    terminal:expect("1 of 8")
    assert(os.remove(path))
    assert.matches("1 of 8", terminal:expect("No such file"))
  end)

  it("fits a window that shrinks, and fills it again when it grows", function()
    local scratch <close> = helpers.scratch()
    local terminal <close> = command.terminal("top " .. publish_busy(scratch, "reads", "resize"))
    terminal:expect("resize")
    terminal:resize(24, 6)
    terminal:expect("^luapool top[^\n]*\n\nreads[^\n]*\n  workers[^\n]*\n  queue[^\n]*\n\n$")
    terminal:resize(100, 30)
    assert.matches("^luapool top.*p99", terminal:expect("resize"))
  end)

  it("lets no name inject an escape sequence", function()
    local scratch <close> = helpers.scratch()
    local terminal <close> = command.terminal("top " .. publish_busy(scratch, HOSTILE, HOSTILE))
    terminal:expect("thread%-1")
    assert_not_injected(terminal)
  end)

  for environment, has_colour in pairs({ ["NO_COLOR="] = true, ["NO_COLOR=1"] = false }) do
    it((has_colour and "uses colour" or "uses no colour") .. " with " .. environment, function()
      local scratch <close> = helpers.scratch()
      local path = publish_busy(scratch, "reads", "resize")
      local terminal <close> = command.terminal("top " .. path, environment)
      terminal:expect("resize")
      assert.equal(has_colour, terminal:colours():find("\27") ~= nil)
    end)
  end

  it("leaves quietly on Ctrl-C, with the terminal as it was", function()
    local scratch <close> = helpers.scratch()
    local terminal <close> = command.terminal("top " .. publish_busy(scratch, "reads", "resize"))
    terminal:expect("resize")
    terminal:press("C-c")
    assert.not_matches("traceback", terminal:expect("status 130"))
    assert.equal("1 1\n", terminal:tmux("display-message -p '#{wrap_flag} #{cursor_flag}'"))
  end)
end)

describe("luapool map in a terminal", function()
  local function screen_of(words)
    local scratch <close> = helpers.scratch()
    local task = command.source(scratch, "return function(s) return tonumber(s), s end")
    local terminal <close> = command.terminal(words:format(task, scratch.file("out", "")))
    return terminal:expect("status %d"), helpers.read_file(scratch.file("out"))
  end

  it("keeps its bar below the results and the failures", function()
    assert.matches(
      "^1%s+1\nluapool: item 2 %(x%): x\n3%s+3\n%[#+%] 3/3[^\n]*\nstatus 1\n",
      (screen_of("map --keep-going %s 1 x 3"))
    )
  end)

  it("keeps its bar out of a file of results", function()
    local screen, results = screen_of("map %s 1 2 >%s")
    assert.matches("^%[#+%] 2/2[^\n]*\nstatus 0\n", screen)
    assert.equal("1\t1\n2\t2\n", results)
  end)
end)

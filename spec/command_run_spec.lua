local cjson = require("cjson")
local command = require("spec.support.command")
local helpers = require("spec.support.helpers")

local LOSES_A_FAILURE = [[
  local pool = luapool.single({ name = "jobs" })
  pool:submit(error, "lost")
  pool:wait_idle()
]]

describe("luapool run", function()
  it("leaves everything after the script to the script", function()
    local run =
      command.with_source("run %s --help -- --stats ''", "print(arg[0]:match('[^/]*$'), #arg, ...)")
    assert.same({ stdout = "source.lua\t4\t--help\t--\t--stats\t\n", stderr = "", status = 0 }, run)
  end)

  it("leaves stdin to the script", function()
    assert.equal("text", command.with_source("run %s", "io.write(io.read())", "text\n").stdout)
  end)

  it("finds the modules next to the script, in workers too", function()
    local scratch <close> = helpers.scratch()
    scratch.file("beside.lua", "return { twice = function(n) return 2 * n end }")
    local script = command.source(scratch, "print(luapool.single():invoke('beside.twice', 21))")
    assert.same({ stdout = "42\n", stderr = "", status = 0 }, command.run("run " .. script))
  end)

  it("finishes the work that the script left", function()
    local run = command.with_source(
      "run %s",
      "luapool.single():execute(function() luapool.sleep(0.05); print(1) end)"
    )
    assert.same({ stdout = "1\n", stderr = "", status = 0 }, run)
  end)

  it("exits with the status that the script gives", function()
    assert.equal(7, command.with_source("run %s", "os.exit(7)").status)
  end)

  it("exits 1 with the script's frames alone when it raises", function()
    local run = command.with_source("run %s", "error('boom')")
    assert.same({ "", 1 }, { run.stdout, run.status })
    assert.matches("source.lua:1: boom\nstack traceback:.*in main chunk\n$", run.stderr)
    assert.not_matches("luapool/cli", run.stderr)
  end)

  it("exits 0 if the script looked at a failure", function()
    local run = command.with_source("run %s", "luapool.single():submit(error, 'seen'):result()")
    assert.same({ stdout = "", stderr = "", status = 0 }, run)
  end)

  for how, source in pairs({
    ["of a dropped future"] = LOSES_A_FAILURE,
    ["of a future in a global"] = "kept = luapool.single():submit(error, 'lost')",
    ["of execute"] = "luapool.single():execute(error, 'lost')",
    ["of a promise"] = "luapool.promise():fail('lost')",
    ["before os.exit(0, true)"] = LOSES_A_FAILURE .. "os.exit(0, true)",
  }) do
    it("exits 1 after an unobserved failure " .. how, function()
      local run = command.with_source("run %s", source)
      assert.matches("unobserved failure: lost", run.stderr)
      assert.same({ "", 1 }, { run.stdout, run.status })
    end)
  end

  it("prints --stats on stderr, for a pool that was closed too", function()
    local run = command.with_source(
      "run --stats %s",
      "local pool <close> = luapool.single({ name = 'jobs' }); pool:invoke(os.time)"
    )
    assert.same({ "", 0 }, { run.stdout, run.status })
    assert.matches("pool jobs: 1 submitted, 1 done, 0 failed", run.stderr)
  end)

  it("makes the pools of --pools before the script starts", function()
    local scratch <close> = helpers.scratch()
    local pools = scratch.file("pools.lua", "return { reads = { core = 3 } }")
    local run = command.with_source(
      "run --pools " .. pools .. " %s",
      "print(luapool.pool('reads'):stats().core)"
    )
    assert.same({ "3\n", 0 }, { run.stdout, run.status })
  end)

  it("writes a --trace with the tasks that end after the script", function()
    local scratch <close> = helpers.scratch()
    command.with_source(
      "run --trace " .. scratch.file("trace") .. " %s",
      "luapool.single():with({ name = 'late' }):execute(luapool.sleep, 0.05)"
    )
    local names = {}
    for _, event in ipairs(cjson.decode(helpers.read_file(scratch.file("trace"))).traceEvents) do
      names[#names + 1] = event.ph == "X" and event.name or nil
    end
    assert.same({ "late" }, names)
  end)

  it("leaves the final figures in the --monitor file", function()
    local scratch <close> = helpers.scratch()
    command.with_source("run --monitor " .. scratch.file("pools") .. " %s", LOSES_A_FAILURE)
    assert.matches("jobs.*0 done, 1 failed", command.run("top " .. scratch.file("pools")).stdout)
  end)

  it("lets no name in a task's error inject an escape sequence", function()
    local run = command.with_source(
      "run %s",
      [[luapool.single({ name = "p\27[1m" }):with({ name = "t\27[2m" }):invoke(error, "boom")]]
    )
    assert.matches("boom", run.stderr)
    assert.not_matches("\27", run.stderr)
  end)

  it("ends quietly when a task prints to a closed pipe", function()
    local run = command.with_source(
      "run %s | head -n 1",
      "luapool.single():invoke(function() while true do print('y') end end)"
    )
    assert.same({ stdout = "y\n", stderr = "", status = 0 }, run)
  end)
end)

describe("Ctrl-C in luapool run", function()
  local BUSY = [[
    local future = luapool.single():submit(function()
      luapool.sleep(0.1) -- the script has usually come to its wait, or its end, by then
      print("ready")
      luapool.sleep(1000)
    end)
  ]]

  local function interrupted(words, source)
    local child <close> = command.start(words, source)
    assert.equal("ready", child:line())
    child:ctrl_c()
    return child:wait()
  end

  for where, rest in pairs({
    ["in a wait"] = "future:get()",
    ["in a loop"] = "while os.time() do end", -- ThreadSanitizer delivers signals only in libc
    ["after the script's end"] = "",
  }) do
    it("ends it " .. where .. ", without a traceback", function()
      local run = interrupted("run %s", BUSY .. rest)
      assert.equal(130, run.status)
      assert.not_matches("traceback", run.stderr)
    end)
  end

  it("leaves a trace that can be read", function()
    local scratch <close> = helpers.scratch()
    interrupted("run --trace " .. scratch.file("trace") .. " %s", BUSY .. "future:get()")
    assert.is_table(cjson.decode(helpers.read_file(scratch.file("trace"))).traceEvents)
  end)
end)

local command = require("spec.support.command")
local helpers = require("spec.support.helpers")
local luapool = require("luapool")

describe("the luapool command", function()
  it("prints its version on stdout", function()
    assert.same(
      { stdout = "luapool " .. luapool.version .. "\n", stderr = "", status = 0 },
      command.run("--version")
    )
  end)

  for words, pattern in pairs({
    ["--help"] = "run.*map.*repl.*top",
    ["run --help"] = "%-%-pools.*%-%-trace.*%-%-monitor.*%-%-stats",
    ["map --help"] = "%-j.*%-%-time%-limit.*%-%-unordered.*%-%-keep%-going",
    ["repl --help"] = "Usage: luapool repl",
    ["top -h"] = "monitor file",
  }) do
    it("answers `" .. words .. "` on stdout", function()
      local run = command.run(words)
      assert.same({ "", 0 }, { run.stderr, run.status })
      assert.matches(pattern, run.stdout)
    end)
  end

  for words, cause in pairs({
    [""] = "a command is required",
    ["mop"] = "unknown command 'mop'",
    ["run"] = "missing argument 'script'",
    ["run --stat job.lua"] = "unknown option '--stat'",
    ["map"] = "missing argument 'task'",
    ["map task.lua -j 0"] = "got '0'",
    ["map task.lua -j 1.5"] = "got '1.5'",
    ["map task.lua --time-limit soon"] = "got 'soon'",
    ["repl now"] = "too many arguments",
    ["top"] = "missing argument 'file'",
  }) do
    it("exits 2 with its usage on stderr for `luapool " .. words .. "`", function()
      local run = command.run(words)
      assert.same({ "", 2 }, { run.stdout, run.status })
      assert.matches("^Usage: luapool", run.stderr)
      assert.matches(cause, run.stderr, 1, true)
    end)
  end
end)

describe("bad input to the command", function()
  local function assert_one_line(run, pattern)
    assert.same({ "", 1 }, { run.stdout, run.status })
    assert.matches("^[^\n]*\n$", run.stderr)
    assert.matches(pattern, run.stderr)
    assert.not_matches("luapool/cli", run.stderr, 1, true)
  end

  for _, name in ipairs({ "run", "map", "top" }) do
    it("gives one line for `" .. name .. "` on a missing file", function()
      assert_one_line(command.run(name .. " no-such-file"), "no%-such%-file: No such file")
    end)

    it("gives one line for `" .. name .. "` on a directory", function()
      assert_one_line(command.run(name .. " spec"), "spec: Is a directory")
    end)
  end

  for _, case in ipairs({
    { "a script with a syntax error", "run %s", "\nx = = 1", "source.lua:2: unexpected symbol" },
    { "a task file with a syntax error", "map %s a", "\nx = = 1", "source.lua:2: unexpected" },
    { "a task file that returns nothing", "map %s a", "", "source.lua must return a function" },
    { "a task file that returns a table", "map %s", "return {}", "function, but returns a table" },
    { "a task file that raises", "map %s a", "error('no key')", "source.lua:1: no key" },
    { "a task file that exits", "map %s a", "os.exit(0)", "source.lua:1: os.exit" },
    { "a task file that lacks a module", "map %s a", "require('gone')", "module 'gone' not found" },
    { "a script given to top", "top %s", "", "source.lua: not a monitor file" },
    { "a missing file of pools", "run --pools gone.lua %s", "print(1)", "gone.lua: No such file" },
    { "a trace that cannot be written", "run --trace gone/t %s", "print(1)", "gone/t" },
    { "a monitor file that cannot be written", "run --monitor gone/m %s", "print(1)", "gone/m" },
    { "a directory as stdin", "map %s <spec", "return string.upper", "stdin: Is a directory" },
  }) do
    it("gives one line for " .. case[1], function()
      assert_one_line(command.with_source(case[2], case[3]), case[4])
    end)
  end

  it("gives one line for a closed stdin", function()
    local child <close> = command.start("map %s <&-", "return string.upper")
    assert_one_line(child:wait(), "stdin")
  end)

  it("gives one line for UTF-16 on stdin", function()
    local run = command.with_source("map %s", "return string.upper", "\255\254a\0\r\0\n\0")
    assert_one_line(run, "UTF%-16")
  end)

  it("gives one line for an empty monitor file", function()
    assert_one_line(command.run("top /dev/null"), "not a monitor file")
  end)

  it("gives one line for a file name with a line break and an escape sequence", function()
    local run = command.run("run " .. helpers.quote("a\n\27[31mb"))
    assert_one_line(run, "No such file")
    assert.not_matches("\27", run.stderr)
  end)
end)

describe("require('luapool')", function()
  it("starts no thread", function()
    local run = helpers.run_script([[
      local status <close> = assert(io.open("/proc/self/status"))
      print(status:read("a"):match("Threads:%s*(%d+)"))
    ]])
    assert.same({ stdout = "1\n", stderr = "", status = 0 }, run)
  end)
end)

local command = require("spec.support.command")
local helpers = require("spec.support.helpers")

local BRACKET = "return function(item) return '<' .. item .. '>' end"

local MOODY = [[
  return function(item)
    if item == "raise" then error("boom") end
    if item == "refuse" then return nil, "not today" end
    if item == "table" then error({ code = 7 }) end
    if item == "exit" then os.exit(0) end
    if item == "spin" then while true do end end
    if item == "hang" then luapool.sleep(1000) end
    return item
  end
]]

local function numbers(from, to)
  local lines = {}
  for i = from, to do
    lines[#lines + 1] = i .. "\n"
  end
  return table.concat(lines)
end

local function succeeded(stdout)
  return { stdout = stdout, stderr = "", status = 0 }
end

describe("luapool map", function()
  it("takes its arguments as items, and then ignores stdin", function()
    local run = command.with_source("map %s -- a '' -b 'c\nd'", BRACKET, "unread\n")
    assert.same(succeeded("<a>\n<>\n<-b>\n<c\nd>\n"), run)
  end)

  it("takes items that end in zero bytes with -0, and asks for it otherwise", function()
    local run = command.with_source("map -0 %s", BRACKET, "a\nb\0\0c")
    assert.same(succeeded("<a\nb>\n<>\n<c>\n"), run)
    run = command.with_source("map %s", BRACKET, "a\0b\0")
    assert.same({ 1, "" }, { run.status, run.stdout })
    assert.matches("pass %-0", run.stderr)
  end)

  it("keeps many lines in order", function()
    local input = numbers(1, 60000)
    assert.is_true(command.with_source("map -j 3 %s", MOODY, input).stdout == input)
  end)

  it("prints each result once with --unordered", function()
    local input = numbers(1, 20000)
    local run = command.with_source("map --unordered -j 3 %s | sort -n", MOODY, input)
    assert.is_true(run.stdout == input)
  end)

  it("keeps the order when items turn slow", function()
    local task = "return function(n) if n + 0 > 2000 then luapool.sleep(0.005) end return n end"
    local input = numbers(1, 2040)
    assert.same(succeeded(input), command.with_source("map -j 4 %s", task, input))
  end)

  it("runs as many items at once as -j says", function()
    local task = [[
      return function()
        local pool = luapool.pools()[1]
        while pool:stats().largest < 3 do luapool.sleep(0.001) end
        return pool:stats().max
      end
    ]]
    assert.same(succeeded("3\n3\n3\n"), command.with_source("map -j 3 %s a b c", task))
  end)

  it("prints nothing for no input", function()
    assert.same(succeeded(""), command.with_source("map %s", BRACKET, ""))
  end)

  it("prints several results with tabs, a table readably, and nothing for nil", function()
    local task = "return function(s) if s == 'a' then return 1, false, { x = { 2 } } end end"
    local run = command.with_source("map %s a b", task)
    assert.same(succeeded("1\tfalse\t{ x = { 2 } }\n"), run)
  end)

  it("passes on empty lines and any bytes", function()
    local run = command.with_source("map %s", BRACKET, "a\0b\n\n \255 \n")
    assert.same(succeeded("<a\0b>\n<>\n< \255 >\n"), run)
  end)

  it("takes a line of a megabyte", function()
    local run = command.with_source("map %s", "return string.len", ("x"):rep(1 << 20) .. "\r\nab")
    assert.same(succeeded("1048576\n2\n"), run)
  end)

  for form, input in pairs({
    ["a byte-order mark"] = "\239\187\191a\nb\n",
    ["CRLF"] = "a\r\nb\r\n",
    ["no final line break"] = "a\nb",
    ["all that Windows does"] = "\239\187\191a\r\nb",
  }) do
    it("gives the same results for input with " .. form, function()
      assert.same(succeeded("<a>\n<b>\n"), command.with_source("map %s", BRACKET, input))
    end)
  end

  it("loads a task file saved on Windows, and the modules next to it", function()
    local scratch <close> = helpers.scratch()
    scratch.file("beside.lua", "return string.upper")
    local task = scratch.file("task.lua", "\239\187\191-- Shouts.\r\nreturn (require('beside'))")
    assert.same(succeeded("A\n"), command.run("map " .. task .. " a"))
  end)

  it("loads a task file that is a pipe", function()
    local line = "echo 'return string.upper' | " .. command.LUAPOOL .. " map -j 2 /dev/stdin a b"
    assert.same(succeeded("A\nB\n"), helpers.shell(line))
  end)
end)

describe("a failure in luapool map", function()
  for item, message in pairs({
    raise = "source.lua:2: boom",
    refuse = "not today",
    table = "code = 7",
    exit = "os.exit",
  }) do
    it("names the item '" .. item .. "', and stops the rest", function()
      local run = command.with_source("map %s a " .. item .. " z", MOODY)
      assert.same({ "a\n", 1 }, { run.stdout, run.status })
      assert.matches("^luapool: item 2 %(" .. item .. "%): [^\n]*\n$", run.stderr)
      assert.matches(message, run.stderr, 1, true)
    end)
  end

  it("comes after every result before it, deep in the input", function()
    local run =
      command.with_source("map %s", MOODY, numbers(1, 9000) .. "raise\n" .. numbers(1, 9000))
    assert.is_true(run.stdout == numbers(1, 9000))
    assert.matches("^luapool: item 9001 %(raise%)", run.stderr)
  end)

  it("costs only its item with --keep-going, and still exits 1", function()
    local part = numbers(1, 3000)
    local input = part .. "raise\nrefuse\n" .. part .. "exit\n" .. part
    local run = command.with_source("map --keep-going %s", MOODY, input)
    assert.is_true(run.stdout == part:rep(3))
    assert.matches("item 3001 %(raise%).*item 3002 %(refuse%).*item 6003 %(exit%)", run.stderr)
    assert.equal(1, run.status)
  end)

  it("names an item that passes --time-limit", function()
    local run = command.with_source("map -j 1 --keep-going --time-limit 0.5 %s a spin z", MOODY)
    assert.same({ "a\nz\n", 1 }, { run.stdout, run.status })
    assert.matches("^luapool: item 2 %(spin%): [^\n]*time limit", run.stderr)
  end)

  for name, options in pairs({ lines = "", ["zero-ended items"] = "-0" }) do
    it("runs each of many " .. name .. " once, around those that pass --time-limit", function()
      local part = numbers(1, 2000)
      local input = part .. "raise\nspin\nspin\n" .. part .. "spin\nrefuse\n" .. part
      local words = "map -j 2 --keep-going --time-limit 0.5 " .. options .. " %s"
      local run =
        command.with_source(words, MOODY, options == "" and input or (input:gsub("\n", "\0")))
      assert.is_true(run.stdout == part:rep(3))
      local reports =
        run.stderr:gsub("%): [^\n]*time limit of 0%.5 s\n", " late;"):gsub("%): [^\n]*\n", ";")
      assert.equal(
        "2001 (raise;2002 (spin late;2003 (spin late;4004 (spin late;4005 (refuse;",
        (reports:gsub("luapool: item ", ""))
      )
    end)
  end

  it("stops at the item that passes --time-limit, having printed those before it", function()
    local part = numbers(1, 2000)
    local run = command.with_source("map --time-limit 0.5 %s", MOODY, part .. "spin\n" .. part)
    assert.is_true(run.stdout == part)
    assert.same(
      { "luapool: item 2001 (spin): ran past its time limit of 0.5 s\n", 1 },
      { run.stderr, run.status }
    )
  end)

  it("gives each item the whole --time-limit, whatever those before it took", function()
    local task =
      "return function(n) require('luapool').sleep(n == 'slow' and 0.3 or 0) return n end"
    local input = numbers(1, 500) .. ("slow\n"):rep(4) .. numbers(1, 500)
    local run = command.with_source("map -j 1 --time-limit 1 %s", task, input)
    assert.same({ input, "", 0 }, { run.stdout, run.stderr, run.status })
  end)

  it("does not wait for the items that still run", function()
    local run = command.with_source("map -j 2 %s raise hang", MOODY)
    assert.same({ "", 1 }, { run.stdout, run.status })
  end)

  it("shows a long item in part, and no escape sequence", function()
    local run = command.with_source("map %s", "return error", "\27[31m\n")
    assert.matches("item 1", run.stderr)
    assert.not_matches("\27", run.stderr)
    run = command.with_source("map %s", "return function() error('no') end", ("x"):rep(9000))
    assert.is_true(#run.stderr < 500, run.stderr)
  end)

  it("is reported when the results cannot be written", function()
    local run = command.with_source("map %s a >/dev/full", BRACKET)
    assert.equal(1, run.status)
    assert.matches("No space left", run.stderr)
  end)
end)

describe("luapool map in a pipeline", function()
  it("prints each result while its input stays open", function()
    local child <close> = command.start("map %s", BRACKET)
    for _, item in ipairs({ "a", "b", "c" }) do
      child:send(item .. "\n")
      assert.equal("<" .. item .. ">", child:line())
    end
    assert.same(succeeded(""), child:finish())
  end)

  it("joins a line, and a CRLF, that arrive in pieces", function()
    local child <close> = command.start("map %s", BRACKET)
    child:send("a\r\nb")
    assert.equal("<a>", child:line())
    child:send("c\r\nd\r")
    assert.equal("<bc>", child:line())
    child:send("\n")
    assert.same(succeeded("<d>\n"), child:finish())
  end)

  it("follows a file behind tail -f", function()
    local scratch <close> = helpers.scratch()
    local log = scratch.file("log", "a\n")
    local child <close> = command.start("map %s", BRACKET)
    local tail = ("exec tail -f -s 0.02 --pid %d %s >%s &"):format(
      child.id,
      log,
      child.scratch.file("in")
    )
    assert(os.execute(tail))
    assert.equal("<a>", child:line())
    assert(os.execute("echo b >>" .. log))
    assert.equal("<b>", child:line())
  end)

  it("prints a result past an item that hangs with --unordered", function()
    local child <close> = command.start("map -j 2 --unordered %s", MOODY)
    child:send("hang\nb\n")
    assert.equal("b", child:line())
  end)

  it("keeps its other workers busy behind a slow item", function()
    local scratch <close> = helpers.scratch()
    local task = ([[
      return function(item)
        if item == "last" then io.open(%q, "w"):close() end
        while item == "first" and not io.open(%q) do require("luapool").sleep(0.001) end
        return item
      end
    ]]):format(scratch.file("flag"), scratch.file("flag"))
    local input = "first\n" .. numbers(1, 300000) .. "last\n"
    local run = command.with_source("map -j 2 %s", task, input)
    assert.is_true(run.stdout == input, run.stderr)
  end)

  it("stops reading once much output waits behind an item that is late", function()
    local scratch <close> = helpers.scratch()
    local task = ([[
      local calls = assert(io.open(%q, "a"))
      return function(item)
        while item == "first" do require("luapool").sleep(1) end
        calls:write("."):flush()
        return item:rep(1 << 20)
      end
    ]]):format(scratch.file("calls"))
    local input = "first\n" .. ("x\n"):rep(100000)
    local run = command.with_source("map -j 2 --time-limit 2 %s", task, input)
    assert.matches("item 1 %(first%).*time limit", run.stderr)
    assert.is_true(#helpers.read_file(scratch.file("calls")) < 1000)
  end)

  local function assert_prints_up_to_hang(rest)
    local child <close> = command.start("map -j 2 %s", MOODY)
    child:send(numbers(1, 500) .. "hang\n" .. rest)
    for i = 1, 500 do
      assert.equal(tostring(i), child:line())
    end
  end

  it("prints all the results that come before an item that hangs", function()
    assert_prints_up_to_hang("")
  end)

  -- The last item of the input gets a block to itself, so these have more after the one that hangs.
  it("prints the results of a block that still runs", function()
    assert_prints_up_to_hang(numbers(501, 3000))
  end)

  it("prints the results of a later block that still runs with --unordered", function()
    local child <close> = command.start("map -j 3 --unordered %s", MOODY)
    child:send("hang\n" .. numbers(1, 500) .. "hang\n" .. ("later\n"):rep(2500))
    local seen, count = {}, 0
    while count < 500 do
      local line = assert(child:line(), "some results were held back")
      if line ~= "later" then
        assert.is_nil(seen[line])
        seen[line], count = true, count + 1
      end
    end
  end)

  it("keeps its items from the programs that a task starts", function()
    local run = command.with_source(
      "map %s",
      [[return function() return io.popen("readlink /proc/self/fd/0"):read("l") end]],
      "a\n"
    )
    assert.equal("/dev/null\n", run.stdout)
  end)

  it("ends at a failure while its input stays open", function()
    local child <close> = command.start("map %s", MOODY)
    child:send("raise\n")
    assert.equal(1, child:wait().status)
  end)

  it("ends quietly when its reader has gone", function()
    local scratch <close> = helpers.scratch()
    local line = ("yes | { %s map %s; echo $? >&2; } | head -n 1"):format(
      command.LUAPOOL,
      command.source(scratch, BRACKET)
    )
    assert.same({ stdout = "<y>\n", stderr = "141\n", status = 0 }, helpers.shell(line))
  end)

  for during, items in pairs({ ["waits for input"] = "a\n", ["runs an item"] = "a\nspin\n" }) do
    it("ends quietly on Ctrl-C while it " .. during, function()
      local child <close> = command.start("map %s", MOODY)
      child:send(items)
      assert.equal("a", child:line())
      child:ctrl_c()
      local run = child:wait()
      assert.same({ "", "", 130 }, { run.stdout, run.stderr, run.status })
    end)
  end

  it("dies of Ctrl-C's signal, so that a shell's loop around it ends too", function()
    local child <close> = command.start("map %s", MOODY)
    child:send("a\n")
    assert.equal("a", child:line())
    child:ctrl_c()
    assert.equal(2, child:wait().signal)
  end)
end)

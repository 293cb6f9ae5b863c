local helpers = require("spec.support.helpers")
local new_site = require("spec.support.redis")
local remote = require("spec.support.remote")
require("luapool.busted")

-- These bytes are version 1 of the format. Streams hold such data, so they must never change.
describe("the Redis message format", function()
  local site, worker

  setup(function()
    site = new_site()
    site:start_server()
    worker = site:worker()
  end)

  teardown(function()
    site:close()
  end)

  before_each(function()
    site.stream = "jobs"
    site:cli("del jobs:dead jobs:replies:other")
  end)

  local function str(text)
    return (#text < 32 and string.char(0xa0 + #text) or "\xd9" .. string.char(#text)) .. text
  end

  --- A map of the given names and encoded values.
  local function map(fields)
    local parts = {}
    for name, bytes in pairs(fields) do
      parts[#parts + 1] = bytes and str(name) .. bytes or nil
    end
    return string.char(0x80 + #parts) .. table.concat(parts)
  end

  local function task(changes)
    local fields =
      { version = "\1", task = str("spec.support.remote.echo"), id = "\7", reply = str("other") }
    for name, bytes in pairs(changes) do
      fields[name] = bytes
    end
    return map(fields)
  end

  --- Evaluates `expression` on the server, where `fields` are those of a stream's first entry.
  local function first(suffix, expression)
    site:await_length(1, suffix)
    local script = "local fields = redis.call('XRANGE', KEYS[1], '-', '+')[1][2]; return "
    return site:cli(
      ("eval %s 1 %s%s"):format(helpers.quote(script .. expression), site.stream, suffix)
    )
  end

  -- The server's own decoder is independent of luapool's.
  local function decoded(suffix)
    return require("cjson").decode(first(suffix, "cjson.encode(cmsgpack.unpack(fields[2]))"))
  end

  --- The order of a map's pairs is free.
  local function assert_map(pairs_of_bytes, bytes)
    assert.equal(0x80 + #pairs_of_bytes, bytes:byte())
    assert.equal(1 + #table.concat(pairs_of_bytes), #bytes)
    for _, pair in ipairs(pairs_of_bytes) do
      assert.matches(pair, bytes, 1, true)
    end
  end

  it("takes a task and gives its result, byte for byte", function()
    site:add(
      "",
      "task",
      "\x85\xa7version\x01\xa4task\xbaspec.support.remote.double"
        .. "\xa9arguments\x91\x15\xa2id\x07\xa5reply\xa5other"
    )
    assert.equal("result", first(":replies:other", "fields[1]"))
    assert_map(
      { "\xa7version\x01", "\xa2id\x07", "\xa7results\x91\x2a" },
      first(":replies:other", "fields[2]")
    )
    assert.equal(0, site:length())
  end)

  it("gives each type back in its own encoding", function()
    local values = "\x9a\xc0\xc3\xff\xcf\x7f\xff\xff\xff\xff\xff\xff\xff\xcb\x3f\xf0\0\0\0\0\0\0"
      .. "\xa2é\xc4\x02\0\xff\x92\1\2\x81\xa1k\xc2\xc0"
    site:add("", "task", task({ arguments = values, id = str("job-1") }))
    assert_map(
      { "\xa7version\x01", "\xa2id\xa5job-1", "\xa7results" .. values },
      first(":replies:other", "fields[2]")
    )
  end)

  it("accepts the wider encodings that other libraries write", function()
    site:add(
      "",
      "task",
      task({
        version = "\xcd\0\1",
        arguments = "\xdc\0\3\xd3\0\0\0\0\0\0\0\5\xca\x3f\xc0\0\0\xc4\1a",
      })
    )
    assert.matches(
      "\xa7results\x93\5\xcb\x3f\xf8\0\0\0\0\0\0\xa1a",
      first(":replies:other", "fields[2]"),
      1,
      true
    )
  end)

  it("gives an error as a map", function()
    site:add(
      "",
      "task",
      task({ task = str("spec.support.remote.raise"), arguments = "\x91\x81\xa4code\7" })
    )
    local result = decoded(":replies:other")
    assert.same(
      { 1, 7, "error", { code = 7 } },
      { result.version, result.id, result.error.kind, result.error.value }
    )
    for _, name in ipairs({ "message", "traceback", "thread", "host" }) do
      assert.is_string(result.error[name])
    end
  end)

  it("reads the options of a task", function()
    site:add(
      "",
      "task",
      task({
        task = str("spec.support.remote.context"),
        context = "\x81\xa4user\7",
        name = str("mine"),
        expires = "\x3c",
        time_limit = "\x3c",
        unattended = "\xc2",
      })
    )
    assert.same({ { user = 7 } }, decoded(":replies:other").results)
  end)

  it("expires a task by the time of its entry", function()
    site.stream = "old"
    site:cli("-x xadd old 1-0 task", task({ expires = "\x3c" }))
    site:worker()
    assert.equal("expired", decoded(":replies:other").error.kind)
  end)

  it("runs a task that wants no reply, and logs its failure", function()
    site:add(
      "",
      "task",
      task({
        task = str("spec.support.remote.raise"),
        arguments = "\x91" .. str("unheard"),
        id = false,
        reply = false,
      })
    )
    worker:await_log("unheard")
    site:await_length(0)
    assert.equal(0, site:length(":replies:other"))
  end)

  describe("for a worker in another language", function()
    local pool, future, sent
    local count = 0

    before_each(function()
      count = count + 1
      site.stream = "foreign" .. count
      pool = site:pool()
      future = pool:submit(remote.double, 21)
      sent = decoded("")
    end)

    local function answer(fields)
      fields.version, fields.id =
        fields.version or "\1", fields.id or string.char(math.tointeger(sent.id))
      site:add(":replies:" .. sent.reply, "result", map(fields))
    end

    it("writes a task, and takes its result", function()
      assert.equal("task", first("", "fields[1]"))
      assert_map({
        "\xa7version\x01",
        "\xa4task\xbaspec.support.remote.double",
        "\xa9arguments\x91\x15",
        "\xa2id\x01",
        "\xa5reply" .. str(sent.reply),
      }, first("", "fields[2]"))
      answer({ results = "\x92\x2a\xc0" })
      assert.resolves_to(future, 42, nil)
    end)

    it("takes an error", function()
      local fields = { kind = str("time_limit"), message = str("slow"), host = str("far") }
      answer({ error = map(fields) })
      assert.fails_with(future, "time_limit", "^slow$")
      assert.equal("far", helpers.failure(future).host)
    end)

    it("keeps the first of two results", function()
      local later = pool:submit(remote.echo)
      answer({ results = "\x91\1" })
      answer({ results = "\x91\2" })
      answer({ id = "\2", results = "\x90" })
      assert.resolves_to(later)
      assert.resolves_to(future, 1)
      assert.equal(2, pool:stats().done)
    end)

    it("fails the future on bad results after a good head", function()
      site:add(
        ":replies:" .. sent.reply,
        "result",
        "\x83\xa7version\1\xa2id\1\xa7results\x91\xd4\1\1"
      )
      assert.fails_with(future, "transfer", "extension")
    end)

    it("logs a result that cannot be read, and carries on", function()
      local log = helpers.logged(function()
        site:add(":replies:" .. sent.reply, "result", "\xc1")
        answer({ results = "\x91\1" })
        assert.resolves_to(future, 1)
      end)
      assert.matches("refused a result", log)
    end)

    for name, fields in pairs({
      ["an unknown version"] = { version = "\2", results = "\x90" },
      ["no outcome"] = {},
      ["results that are no array"] = { results = "\5" },
      ["an error that is no map"] = { results = "\x90", error = "\5" },
    }) do
      it("fails the future on a result with " .. name, function()
        answer(fields)
        assert.fails_with(future, "transfer", "refused")
      end)
    end
  end)

  describe("with bad input", function()
    local function assert_carries_on()
      site:cli("del jobs:replies:other")
      site:add("", "task", task({ arguments = "\x91\1" }))
      assert.same({ 1 }, decoded(":replies:other").results)
      assert.equal(0, site:length())
    end

    local function assert_recorded(entry, reason)
      assert.matches(
        ("^entry\n%s\nreason\n.*%s.*\ntask$"):format(entry:gsub("%-", "%%-"), reason),
        first(":dead", "{ unpack(fields, 1, 5) }")
      )
      assert.matches(entry, worker:log(), 1, true)
    end

    for _, case in ipairs({
      { "a function of another module", { task = str("os.time") }, "os.time is not a function" },
      {
        "a function inside a module's table",
        { task = str("spec.support.remote.inner.exit") },
        "not a function",
      },
      { "source code as the task", { task = str("return 1") }, "not a function" },
      { "a missing function", { task = str("spec.support.remote.absent") }, "no function" },
      {
        "a field that is no function",
        { task = str("spec.support.remote.not_a_function") },
        "no function",
      },
      { "no task", { task = false }, "no task" },
      { "an unknown version", { version = "\2" }, "version is 2" },
      { "no version", { version = false }, "version" },
      { "arguments that are no array", { arguments = str("x") }, "arguments" },
      { "too many arguments", { arguments = "\xdd\0\2\0\0" .. ("\1"):rep(1 << 17) }, "arguments" },
      { "an unknown field", { colour = "\1" }, "colour" },
      { "a priority", { priority = "\1" }, "priority" },
      { "a negative time limit", { time_limit = "\xff" }, "time_limit" },
      { "an expiry that is not a number", { expires = "\xca\x7f\xc0\0\0" }, "expires" },
      { "a nested context", { context = "\x81\xa1a\x90" }, "context" },
    }) do
      it("refuses, answers and records " .. case[1], function()
        local entry = site:add("", "task", task(case[2]))
        local err = decoded(":replies:other").error
        assert.equal("transfer", err.kind)
        assert.matches(case[3], err.message)
        assert.equal(1, site:length(":dead"))
        assert_recorded(entry, case[3])
        assert_carries_on()
      end)
    end

    for _, case in ipairs({
      { "an empty message", "", "MessagePack" },
      { "a truncated message", task({}):sub(1, -2), "MessagePack" },
      { "bytes after the message", task({}) .. "\1", "MessagePack" },
      { "Lua bytecode", string.dump(remote.double), "MessagePack" },
      { "a message that is no map", "\x90", "not a map" },
      { "a field named by a number", "\x82\xa7version\1\5\5", "5" },
      { "nil as a key", task({ arguments = "\x91\x81\xc0\1" }), "nil" },
      { "an extension type", task({ arguments = "\x91\xd4\1\1" }), "extension" },
      {
        "an integer beyond 63 bits",
        task({ arguments = "\x91\xcf" .. ("\xff"):rep(8) }),
        "integer",
      },
      { "nesting past the limit", task({ arguments = ("\x91"):rep(32) .. "\1" }), "deep" },
      {
        "a message past the size limit",
        task({ arguments = "\x91\xdb\1\0\0\0" .. ("x"):rep(16 << 20) }),
        "16 MiB",
      },
      { "a reply that is no plain name", task({ reply = str("a:b") }), "reply" },
      { "a reply without an id", task({ id = false }), "no id" },
      { "an entry with another field", task({}), "no message", field = "job" },
    }) do
      it("refuses and records " .. case[1], function()
        assert_recorded(site:add("", case.field or "task", case[2]), case[3])
        assert_carries_on()
      end)
    end

    for name, arguments in pairs({
      ["that are no array"] = str("x"),
      ["that are too many"] = "\xdd\0\2\0\0" .. ("\1"):rep(1 << 17),
      ["with an extension type"] = "\x91\xd4\1\1",
      ["that are cut short"] = "\x92\1",
      ["with bytes after them"] = "\x90\1",
    }) do
      it("refuses arguments " .. name .. " after a head that it knows", function()
        local head = "\x85\xa7version\1\xa4task"
          .. str("spec.support.remote.echo")
          .. "\xa5reply\xa5other\xa2id"
        site:add("", "task", head .. "\1\xa9arguments\x91\1")
        assert.same({ 1 }, decoded(":replies:other").results)
        site:cli("del jobs:replies:other")
        local entry = site:add("", "task", head .. "\xcd\1\0\xa9arguments" .. arguments)
        local reply = decoded(":replies:other")
        assert.same({ 256, "transfer" }, { reply.id, reply.error.kind })
        assert_recorded(entry, "refused")
        assert_carries_on()
      end)
    end

    it("survives messages with a byte changed at random", function()
      helpers.seed("redis format")
      local valid = task({
        arguments = "\x93\1\x81\xa1k\x90\xa1x",
        context = "\x81\xa1a\1",
        name = str("n"),
        expires = "\x3c",
      })
      local commands = {}
      for i = 1, 300 do
        local at = math.random(#valid)
        local bytes = valid:sub(1, at - 1) .. string.char(math.random(0, 255)) .. valid:sub(at + 1)
        commands[i] = ('xadd jobs * task "%s"\n'):format(bytes:gsub(".", function(byte)
          return ("\\x%02x"):format(byte:byte())
        end))
      end
      site:cli("", table.concat(commands))
      site:await_length(0)
      assert.not_matches("trying again", worker:log())
      assert_carries_on()
    end)
  end)
end)

--- What many specs need.
local luapool = require("luapool")

local helpers = {}

-- Only a failing spec waits this long.
helpers.PATIENCE = 30

--- The interpreter that runs the specs, as a shell word.
helpers.LUA = os.getenv("LUAPOOL_TEST_LUA") or "lua5.4"

--- Polls until `condition` holds, for states that no promise announces.
function helpers.eventually(condition, description)
  local deadline = luapool.now() + helpers.PATIENCE
  while not condition() do
    assert(luapool.now() < deadline, "timed out waiting for " .. (description or "a condition"))
    luapool.sleep(0.001)
  end
end

--- Submits a task that runs until `gate` is resolved, and waits until it has started.
function helpers.hold(pool, gate)
  local started = luapool.promise()
  local future = pool:submit(function()
    started:resolve()
    return gate:get()
  end)
  started:get(helpers.PATIENCE)
  return future
end

--- The error that a call raises.
function helpers.raised(call, ...)
  local succeeded, err = pcall(call, ...)
  assert(not succeeded, "expected the call to raise")
  return err
end

--- The error that a future ends with.
function helpers.failure(future)
  assert(future:wait(helpers.PATIENCE), "the future did not settle")
  local succeeded, err = future:result()
  assert(not succeeded, "expected the future to fail")
  return err
end

function helpers.range(count)
  local list = {}
  for i = 1, count do
    list[i] = i
  end
  return list
end

function helpers.read_file(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read("a")
end

function helpers.write_file(path, text)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(text))
end

function helpers.quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

--- A fresh directory with `path` and `file(name[, text])`; declare it <close> to remove it.
function helpers.scratch()
  local mktemp <close> = assert(io.popen("mktemp -d"))
  local path = mktemp:read("l")
  local function file(name, text)
    if text then
      helpers.write_file(path .. "/" .. name, text)
    end
    return path .. "/" .. name
  end
  return setmetatable({ path = path, file = file }, {
    __close = function()
      os.execute("rm -rf " .. helpers.quote(path))
    end,
  })
end

--- Runs a shell command with a deadline, and returns its `stdout`, `stderr` and `status`.
--- LuaSocket has this process ignore SIGPIPE, which the command must not inherit.
function helpers.shell(command, input, seconds)
  local scratch <close> = helpers.scratch()
  local line = ("env --default-signal=PIPE timeout -s KILL %d sh -c %s <%s >%s 2>%s"):format(
    seconds or 4 * helpers.PATIENCE,
    helpers.quote(command),
    scratch.file("in", input or ""),
    scratch.file("out"),
    scratch.file("err")
  )
  local _, how, code = os.execute(line)
  return {
    stdout = helpers.read_file(scratch.file("out")),
    stderr = helpers.read_file(scratch.file("err")),
    status = how == "signal" and 128 + code or code,
  }
end

--- Runs Lua source as a script of its own, in which `luapool` is a local on the first line.
function helpers.run_script(source, input)
  local scratch <close> = helpers.scratch()
  local path = scratch.file("script.lua", 'local luapool = require("luapool"); ' .. source)
  return helpers.shell(("exec %s %s"):format(helpers.LUA, path), input)
end

--- The words that a script prints, which must end well. It has a `pool` of one worker.
function helpers.output_of(source)
  local run = helpers.run_script("local pool <close> = luapool.single() " .. source)
  assert(run.stderr == "" and run.status == 0, ("exit %d: %s"):format(run.status, run.stderr))
  return (run.stdout:gsub("%s+", " "):gsub(" $", ""))
end

--- Returns what `call` logs.
function helpers.logged(call)
  local scratch <close> = helpers.scratch()
  luapool.log.configure({ file = scratch.file("log") })
  local succeeded, err = pcall(call, function()
    return helpers.read_file(scratch.file("log"))
  end)
  luapool.log.configure({ file = false })
  assert(succeeded, err)
  return helpers.read_file(scratch.file("log"))
end

--- Seeds math.random from LUAPOOL_SEED, or at random, and prints the seed.
function helpers.seed(name)
  local seed = math.tointeger(tonumber(os.getenv("LUAPOOL_SEED") or "")) or math.random(1 << 30)
  io.stderr:write(("%s: LUAPOOL_SEED=%d\n"):format(name, seed))
  math.randomseed(seed)
  return seed
end

return helpers

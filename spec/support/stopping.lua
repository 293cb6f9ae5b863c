--- Tasks to stop, and scripts to signal.
local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local stopping = {}

stopping.SANITIZER = os.getenv("LUAPOOL_TEST_SANITIZER")

--- One worker. It is a daemon, so that a task that cannot be stopped does not hang the suite.
function stopping.pool(options)
  options = options or {}
  options.core, options.daemon = options.core or 1, true
  return testing.pool(options)
end

--- Submits `task(ready, ...)`, and returns its future once it has called `ready`.
function stopping.start(pool, task, ...)
  local started = luapool.promise()
  local future = pool:submit(task, function(...)
    started:resolve(...)
  end, ...)
  luapool.race({ started, future }):wait(helpers.PATIENCE)
  assert(started:wait(0), select(2, future:result(0)))
  return future, started:get()
end

--- Raises unless the pool's tasks come to an end.
function stopping.await_idle(pool)
  assert(pool:wait_idle(testing.timeout), "the task is still running")
end

--- The state letter of a process, or nil once it is gone.
function stopping.process_state(id)
  local file <close> = io.open(("/proc/%d/stat"):format(id))
  return file and (file:read("a") or ""):match(".*%) (%a)")
end

--- An orphan stays a zombie in a container whose first process reaps nothing.
function stopping.has_ended(id)
  return (stopping.process_state(id) or "Z") == "Z"
end

local Child = {}
Child.__index = Child

function Child:type(line)
  assert(self.input:write(line, "\n"))
  assert(self.input:flush())
end

--- Reads its output up to a line that matches, and returns the captures.
function Child:expect(pattern)
  for line in self.output:lines() do
    if line:find(pattern) then
      return line:match(pattern)
    end
  end
  error(("the output ended before '%s'; stderr: %s"):format(pattern, self:stderr()), 2)
end

function Child:stderr()
  return helpers.read_file(self.scratch.file("err"))
end

function Child:await_sleep()
  helpers.eventually(function()
    return stopping.process_state(self.id) == "S"
  end, "the script to block")
end

function Child:ctrl_c()
  os.execute(("kill -INT %d"):format(self.id))
end

--- Ends its input, and returns the rest of its `stdout`, its `stderr` and its `status`.
function Child:finish()
  self.input:close()
  local stdout = self.output:read("a")
  local _, how, code = self.output:close()
  local status = how == "signal" and 128 + code or code
  return { stdout = stdout, stderr = self:stderr(), status = status }
end

function Child:__close()
  local _ <close> = self.scratch
  if io.type(self.output) == "file" then
    os.execute(("kill -KILL %d 2>/dev/null"):format(self.id))
    self:finish()
  end
end

--- Starts a script in which `luapool` is a local, or without `source` the REPL. Declare it <close>.
function stopping.launch(source)
  local scratch = helpers.scratch()
  local argument = source
      and scratch.file("script.lua", 'local luapool = require("luapool"); ' .. source)
    or "-l luapool -i"
  local fifo = scratch.file("in")
  assert(os.execute("mkfifo " .. fifo))
  local command = ("echo $$; exec %s %s"):format(helpers.LUA, argument)
  local output = assert(
    io.popen(
      ("exec timeout -s KILL %d sh -c %s <%s 2>%s"):format(
        helpers.PATIENCE,
        helpers.quote(command),
        fifo,
        scratch.file("err")
      )
    )
  )
  local input = assert(io.open(fifo, "w"))
  local id = math.tointeger(tonumber(output:read("l")))
  return setmetatable({ id = id, input = input, output = output, scratch = scratch }, Child)
end

return stopping

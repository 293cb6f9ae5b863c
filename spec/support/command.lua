--- Runs the `luapool` command: to its end, behind pipes, or in a terminal.
local helpers = require("spec.support.helpers")
local luapool = require("luapool")

local command = {}

--- The command, as the start of a shell line.
command.LUAPOOL = helpers.LUA .. " scripts/luapool"

--- Runs it with shell words, and returns its `stdout`, `stderr` and `status`.
function command.run(words, input)
  return helpers.shell(("exec %s %s"):format(command.LUAPOOL, words), input)
end

--- Writes a Lua file in which `luapool` is a local on the first line, and returns its path.
function command.source(scratch, source)
  return scratch.file("source.lua", 'local luapool = require("luapool"); ' .. source)
end

--- Runs it with `words`, in which %s stands for a file that holds `source`.
function command.with_source(words, source, input)
  local scratch <close> = helpers.scratch()
  return command.run(words:format(command.source(scratch, source)), input)
end

local Child = {}
Child.__index = Child

function Child:send(text)
  assert(self.input:write(text))
  assert(self.input:flush())
end

--- The next line of its stdout; nil once it has ended, or been killed for taking too long.
function Child:line()
  return self.output:read("l")
end

function Child:ctrl_c()
  os.execute(("kill -INT %d"):format(self.id))
end

--- Waits for its end with its input still open. Returns the rest of `stdout`, `stderr`, `status`,
--- and the `signal` that it died of.
function Child:wait()
  local stdout = self.output:read("a")
  local _, how, code = self.output:close()
  return {
    stdout = stdout,
    stderr = helpers.read_file(self.scratch.file("err")),
    status = how == "signal" and 128 + code or code,
    signal = how == "signal" and code or nil,
  }
end

function Child:finish()
  self.input:close()
  return self:wait()
end

function Child:__close()
  local _ <close>, input = self.scratch, self.input
  if io.type(self.output) == "file" then
    os.execute(("kill -KILL %d 2>/dev/null"):format(self.id))
    self:wait()
  end
  if io.type(input) == "file" then
    input:close()
  end
end

--- Like `with_source`, but returns at once, with a fifo as its stdin. Declare it <close>.
function command.start(words, source)
  local scratch = helpers.scratch()
  local fifo = scratch.file("in")
  assert(os.execute("mkfifo " .. fifo))
  words = words:format(command.source(scratch, source))
  local line = ("exec timeout -s KILL %d sh -c %s <%s 2>%s"):format(
    helpers.PATIENCE,
    helpers.quote(("echo $$; exec %s %s"):format(command.LUAPOOL, words)),
    fifo,
    scratch.file("err")
  )
  local output = assert(io.popen(line))
  local input = assert(io.open(fifo, "w"))
  local id = math.tointeger(tonumber(output:read("l")))
  return setmetatable({ id = id, input = input, output = output, scratch = scratch }, Child)
end

local Terminal = {}
Terminal.__index = Terminal

function Terminal:tmux(words)
  local socket = self.scratch.file("socket")
  local run = helpers.shell(("SHELL=/bin/sh tmux -u -f /dev/null -S %s %s"):format(socket, words))
  assert(run.status == 0, run.stderr)
  return run.stdout
end

function Terminal:type(line)
  self:tmux(("send-keys -l -- %s \\; send-keys Enter"):format(helpers.quote(line)))
end

--- Takes a key as tmux names it, such as C-c.
function Terminal:press(key)
  self:tmux("send-keys " .. key)
end

function Terminal:resize(columns, rows)
  self:tmux(("resize-window -x %d -y %d"):format(columns, rows))
end

function Terminal:title()
  return self:tmux("display-message -p '#{pane_title}'")
end

--- The screen, with the escape sequences for its colours.
function Terminal:colours()
  return self:tmux("capture-pane -p -e")
end

--- Waits until the screen matches a pattern or satisfies a function, and returns it.
function Terminal:expect(wanted)
  local deadline = luapool.now() + helpers.PATIENCE
  while true do
    local screen = self:tmux("capture-pane -p")
    if type(wanted) == "string" and screen:find(wanted) then
      return screen
    elseif type(wanted) == "function" and wanted(screen) then
      return screen
    end
    assert(luapool.now() < deadline, ("expected %s on the screen:\n%s"):format(wanted, screen))
    luapool.sleep(0.01)
  end
end

function Terminal:__close()
  local _ <close> = self.scratch
  self:tmux("kill-server")
end

--- Runs it in an 80 by 40 terminal, which then shows "status N". Declare it <close>.
function command.terminal(words, environment)
  local terminal = setmetatable({ scratch = helpers.scratch() }, Terminal)
  local line = ('trap : INT; unset NO_COLOR; %s %s %s; echo "status $?"; read _'):format(
    environment or "",
    command.LUAPOOL,
    words
  )
  terminal:tmux("new-session -d -x 80 -y 40 " .. helpers.quote(line))
  return terminal
end

return command

--- A real Redis server and real workers, in a scratch folder, for specs and benchmarks.
local helpers = require("spec.support.helpers")

local Site = {}
Site.__index = Site

local Process = {}
Process.__index = Process

function Process:log()
  return helpers.read_file(self.log_path)
end

function Process:await_log(text)
  helpers.eventually(function()
    return self:log():find(text, 1, true)
  end, ("'%s' in the log"):format(text))
end

function Process:signal(signal)
  os.execute(("kill -%s %d"):format(signal, self.id))
end

--- Sends the signal, and returns the exit status once the process has ended.
function Process:stop(signal)
  if not self.status then
    self:signal(signal)
  end
  return self:wait()
end

function Process:wait()
  if not self.status then
    helpers.eventually(function()
      return helpers.read_file(("/proc/%d/stat"):format(self.id)):find("%) Z ")
    end, "the process to end")
    local _, how, code = self.pipe:close()
    self.status = how == "signal" and 128 + code or code
  end
  return self.status
end

function Site:spawn(command)
  local log_path = self.scratch.file(#self.processes .. ".log", "")
  local pipe = assert(io.popen(("echo $$; exec %s >>%s 2>&1"):format(command, log_path)))
  local process = setmetatable({ pipe = pipe, id = pipe:read("n"), log_path = log_path }, Process)
  table.insert(self.processes, process)
  return process
end

--- Runs redis-cli on the given shell words, and returns its output.
function Site:cli(words, input)
  local command = ("redis-cli --no-auth-warning -s %s %s %s"):format(
    self.socket,
    self.login or "",
    words
  )
  return (helpers.shell(command, input).stdout:gsub("\n$", ""))
end

--- Listens on the Unix socket only, unless `options` gives a port.
function Site:start_server(options)
  local command = "redis-server --port 0 --bind 127.0.0.1 --save '' --unixsocket %s --dir %s %s"
  self.server = self:spawn(command:format(self.socket, self.scratch.path, options or ""))
  helpers.eventually(function()
    return self:cli("ping") == "PONG"
  end, "the Redis server")
end

--- Also listens on a free port of 127.0.0.1, which it returns.
function Site:start_tcp_server(options)
  local probe = assert(require("socket").bind("127.0.0.1", 0))
  local _, port = probe:getsockname()
  probe:close()
  self:start_server(("--port %d %s"):format(port, options or ""))
  return math.tointeger(tonumber(port))
end

--- Its modules are those in the scratch folder and the checkout.
function Site:start_worker(options)
  local path = ("package.path = [[%s/?.lua;]] .. package.path"):format(self.scratch.path)
  local command = "%s -e %s scripts/luapool worker --redis %s %s"
  local worker =
    self:spawn(command:format(helpers.LUA, helpers.quote(path), helpers.quote(self.url), options))
  helpers.eventually(function()
    return worker:log() ~= ""
  end, "the worker")
  return worker
end

--- A worker for the site's stream and the tasks of spec/support/remote.lua.
function Site:worker(options)
  local usual = "--stream %s --modules spec.support.remote %s"
  return self:start_worker(usual:format(self.stream, options or "-j 1"))
end

--- A pool for the same, which is closed with the site.
function Site:pool(options)
  local given = { url = self.url, stream = self.stream, modules = { "spec.support.remote" } }
  for name, value in pairs(options or {}) do
    given[name] = value
  end
  table.insert(self.pools, require("luapool.redis").pool(given))
  return self.pools[#self.pools]
end

--- Entries in the site's stream, or in the one with this suffix.
function Site:length(suffix)
  return tonumber(self:cli("xlen " .. self.stream .. (suffix or "")))
end

function Site:await_length(length, suffix)
  helpers.eventually(function()
    return self:length(suffix) == length
  end, length .. " entries")
end

function Site:add(suffix, field, bytes)
  return self:cli(("-x xadd %s%s '*' %s"):format(self.stream, suffix, field), bytes)
end

local Gate = {}
Gate.__index = Gate

function Gate:open()
  helpers.write_file(self.path .. ".open", "")
end

--- How many tasks have come to the gate.
function Gate:arrivals()
  return #helpers.read_file(self.path)
end

function Gate:await(arrivals)
  helpers.eventually(function()
    return self:arrivals() >= arrivals
  end, arrivals .. " tasks at the gate")
end

--- What `remote.pass(gate.path)` waits for. It is made of files, so that it works across processes.
function Site:gate()
  self.gates = self.gates + 1
  return setmetatable({ path = self.scratch.file("gate" .. self.gates, "") }, Gate)
end

function Site:__close()
  for _, pool in ipairs(self.pools) do
    pool:close(0)
  end
  for i = #self.processes, 1, -1 do
    self.processes[i]:stop("KILL")
  end
  local _ <close> = self.scratch
end

Site.close = Site.__close

return function()
  local scratch = helpers.scratch()
  local socket = scratch.file("redis.socket")
  return setmetatable({
    scratch = scratch,
    socket = socket,
    url = "unix://" .. socket,
    stream = "jobs",
    processes = {},
    pools = {},
    gates = 0,
  }, Site)
end

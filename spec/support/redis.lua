--- A real Redis server and real workers, in a scratch folder, for specs, the example and benchmarks.
local helpers = require("spec.support.helpers")

local Site = {}
Site.__index = Site

local Process = {}
Process.__index = Process

function Process:log()
  return helpers.read_file(self.log_path)
end

--- Sends the signal, and returns the exit status once the process has ended.
function Process:stop(signal)
  if not self.status then
    os.execute(("kill -%s %d"):format(signal, self.id))
    self:wait()
  end
  return self.status
end

function Process:wait()
  local _, how, code = self.pipe:close()
  self.status = how == "signal" and 128 + code or code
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
  local command = ("redis-cli --no-auth-warning -s %s %s %s"):format(self.socket, self.login or "", words)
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

--- Its modules are those in the scratch folder.
function Site:start_worker(options)
  local path = ("package.path = [[%s/?.lua;]] .. package.path"):format(self.scratch.path)
  local command = "%s -e %s scripts/luapool worker --redis %s %s"
  local worker = self:spawn(command:format(helpers.LUA, helpers.quote(path), helpers.quote(self.url), options))
  helpers.eventually(function()
    return worker:log() ~= ""
  end, "the worker")
  return worker
end

function Site:__close()
  for i = #self.processes, 1, -1 do
    self.processes[i]:stop("KILL")
  end
  local _ <close> = self.scratch
end

Site.close = Site.__close

return function()
  local scratch = helpers.scratch()
  local socket = scratch.file("redis.socket")
  return setmetatable({ scratch = scratch, socket = socket, url = "unix://" .. socket, processes = {} }, Site)
end

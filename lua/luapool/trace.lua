--- Records tasks as Chrome trace JSON, which Perfetto opens.
local backstage = require("luapool.backstage")
local check = require("luapool.check")
local core = require("luapool.core")
local log = require("luapool.log")
local text = require("luapool.text")

local trace = {}

local IDLE_SECONDS = 0.05
local BACKLOG = 16384
local NOT_STARTED = -1 -- the row of tasks that never ran
local PROCESS = 1

---@class luapool.TraceWriter
---@field path string
---@field file file*?
---@field encode fun(event: table): string
---@field began integer nanoseconds
---@field rows table<integer, true>
---@field event table reused for every task
local Writer = {}
Writer.__index = Writer

---@param succeeded any
---@param failure? string
function Writer:check(succeeded, failure)
  if not succeeded and self.file then
    log.error("cannot write the trace %s: %s", self.path, failure)
    self.file:close()
    self.file = nil
  end
end

---@param ... string
function Writer:write(...)
  if self.file then
    self:check(self.file:write(...))
  end
end

---@param kind string
---@param row integer
---@param name string
---@return string
function Writer:name(kind, row, name)
  return self.encode({
    ph = "M",
    name = kind,
    pid = PROCESS,
    tid = row,
    args = { name = text.to_utf8(name) },
  })
end

---@param record string as src/binding/trace.c packs it
function Writer:add(record)
  local thread, started, duration, wait, outcome, name, pool, thread_name =
    string.unpack("jjjjzzzz", record)
  local row = thread + 2 -- viewers treat 0 specially
  if not self.rows[row] then
    self.rows[row] = true
    self:write(
      ",\n",
      self:name("thread_name", row, thread == NOT_STARTED and "(never started)" or thread_name)
    )
  end
  local event, args = self.event, self.event.args
  local from = math.max(started, self.began)
  event.name, event.tid = text.to_utf8(name), row
  event.ts, event.dur = (from - self.began) / 1000, math.max(0, started + duration - from) / 1000
  args.pool, args.wait_us, args.outcome = text.to_utf8(pool), wait / 1000, outcome
  self:write(",\n", self.encode(event))
end

---@param records luapool.Channel
function Writer:finish(records)
  local dropped = core.stop_tracing(records)
  for record in records:each() do
    self:add(record)
  end
  self:write("\n]}\n")
  if self.file then
    self:check(self.file:flush())
  end
  if self.file then
    self.file:close()
  end
  if dropped > 0 then
    log.warn(
      "the trace %s lacks %d tasks, which came while it could not be written",
      self.path,
      dropped
    )
  end
end

---@param path string
---@param records luapool.Channel
---@param began integer
---@param opened luapool.Future
function trace.run(path, records, began, opened)
  local file, failure = io.open(path, "wb")
  local writer = setmetatable({ path = path, file = file, began = began, rows = {} }, Writer)
  writer.event = { ph = "X", cat = "task", pid = PROCESS, args = {} }
  local _ <close> = setmetatable({}, {
    __close = function()
      writer:finish(records)
    end,
  })
  writer.encode = require("cjson").encode
  if not file then
    log.error("cannot write the trace %s", failure)
  end
  writer:write(
    '{"displayTimeUnit":"ms","traceEvents":[\n',
    writer:name("process_name", 0, "luapool")
  )
  opened:resolve()
  while writer.file and not core.is_exiting() do
    local record, reason = records:receive(IDLE_SECONDS)
    if record then
      writer:add(record)
    elseif reason == "closed" then
      return
    else
      writer:check(writer.file:flush())
    end
  end
end

---@param path string
---@return luapool.Job
function trace.start(path)
  check.value("trace", "the path", path, check.path)
  if not pcall(require, "cjson") then
    check.raise("trace: it needs the module cjson (lua-cjson), which cannot be loaded")
  end
  local records, opened, began = core.channel(BACKLOG), core.promise(), math.floor(core.now() * 1e9)
  if not core.start_tracing(records) then
    check.raise("trace: another trace is being recorded; close it first")
  end
  local started, job =
    pcall(backstage.start_uninterrupted, "trace", "luapool.trace.run", path, records, began, opened)
  if not started then
    core.stop_tracing(records)
    error(job, 0)
  end
  opened:wait(1) -- so that the file is there, unless opening it hangs
  return job:ended_by(function()
    records:close()
  end)
end

return trace

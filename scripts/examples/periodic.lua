-- Runs a job every 50 ms, and cancels it after ten runs.
local luapool = require("luapool")

local PERIOD, RUNS = 0.05, 10

local pool <close> = luapool.scheduled(1)
local began = luapool.now()

-- Every run starts from a fresh copy of the job's upvalues, so what must last lives in handles.
local runs, reports = luapool.counter(), luapool.channel()

local series = pool:at_fixed_rate(PERIOD, PERIOD, function()
  reports:send({ number = runs:add(), time = luapool.now() - began })
end)

for number = 1, RUNS do
  local report = assert(reports:receive(5))
  print(("run %2d at %3.0f ms"):format(report.number, 1000 * report.time))
  assert(report.number == number and report.time >= number * PERIOD, "a run came out of turn")
end

series:cancel()
assert(series:status() == "cancelled")

--- The `luapool` command on other inputs than command.lua has, beside a loop in plain Lua.
local measure = require("scripts.bench.measure")

local rows = ... ---@type luapool.bench.Rows

local scratch <close> = measure.scratch()
local lua = arg[-1]

local function file(name, contents)
  return measure.write(scratch.path .. "/" .. name, contents)
end

local serial = file(
  "serial.lua",
  [[
  local task, failed = dofile(arg[1]), false
  for line in io.lines() do
    local succeeded, result = pcall(task, line)
    local stream = succeeded and io.stdout or io.stderr
    stream:write(result .. "\n")
    failed = failed or not succeeded
  end
  os.exit(not failed)
]]
)
local upper = file("upper.lua", "return function(line) return line:upper() end")
local failing = file("failing.lua", "return function() error('failed') end")

local function runner(command, status)
  return function()
    assert(select(3, os.execute(command .. " > /dev/null 2>&1")) == status, command)
  end
end

local function compare_map(title, options, task, line, count)
  local input, status = file("input", (line .. "\n"):rep(count)), task == failing and 1 or 0
  local command = ("%s scripts/luapool map -j 2 %s %s < %s"):format(lua, options, task, input)
  local floor = ("%s %s %s < %s"):format(lua, serial, task, input)
  rows.compare_whole(
    "luapool map: " .. title,
    runner(command, status),
    runner(floor, status),
    count
  )
end

compare_map("ten lines", "", upper, "a short line", 10)
compare_map("long lines", "", upper, ("x"):rep(50000), 1000)
compare_map("--unordered", "--unordered", upper, "a short line", 200000)
compare_map("failing lines", "--keep-going", failing, "a short line", 50000)
compare_map("--time-limit", "--time-limit 60", upper, "a short line", 20000)

local script = file("script.lua", "require('luapool').single():invoke(math.abs, 1)")
rows.compare_whole(
  "luapool run",
  runner(("%s scripts/luapool run %s"):format(lua, script), 0),
  runner(("%s %s"):format(lua, script), 0),
  1
)

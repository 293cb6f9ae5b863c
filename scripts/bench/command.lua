--- The `luapool` command beside the same loop in plain Lua, and the cost of loading the module.
local measure = require("scripts.bench.measure")

local scratch <close> = measure.scratch()
local lua = arg[-1]
local serial = measure.write(
  scratch.path .. "/serial.lua",
  [[
  local task = dofile(arg[1])
  for line in io.lines() do io.write(task(line), "\n") end
]]
)

local function runner(command, expected)
  return function()
    assert(measure.shell(command) == expected, command)
  end
end

local function contenders(task_source, count)
  local task = measure.write(("%s/task%d.lua"):format(scratch.path, count), task_source)
  local lines = measure.list(count, function(i)
    return ("line number %d\n"):format(i)
  end)
  local input = measure.write(("%s/input%d"):format(scratch.path, count), table.concat(lines))
  local plain = ("%s %s %s < %s | cksum"):format(lua, serial, task, input)
  local expected = measure.shell(plain)
  local half = ("head -n %d %s | %s %s %s > /dev/null"):format(count // 2, input, lua, serial, task)
  return {
    serial = runner(plain, expected),
    parallel = runner(
      ("%s scripts/luapool map -j 2 %s < %s | cksum"):format(lua, task, input),
      expected
    ),
    halves = runner(("%s & %s && wait $!"):format(half, half), ""),
  }
end

local short = contenders("return function(line) return line:upper() end", 1000000)
measure.ratio("map of a million lines over serial", { short.parallel, short.serial }, "<= 1.5")

local slow = "return function(line) local sum = 0 for i = 1, %d do sum = sum + i %% 7 end "
  .. "return line .. sum end"
measure.speed_up(
  "serial over map, 1 ms items",
  contenders(slow:format(measure.steps_for(0.001)), 1500),
  ">= 1.8"
)

local with, without = measure.side_by_side({
  runner(lua .. [[ -e 'require("luapool")']], ""),
  runner(lua .. " -e ''", ""),
})
measure.report(
  "require, in ms",
  ("%s against %s"):format(measure.time(with), measure.time(without)),
  1000 * (with - without),
  "<= 3"
)

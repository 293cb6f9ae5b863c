--- Every kind of call beside its floor: the same work in one state, with plain copies where values
--- would cross. The ratio is the cost over twice the floor plus one tiny task.
local measure = require("scripts.bench.measure")

-- Not as modules, whose functions would cross by name, unlike those of a script.
local rows = dofile("scripts/bench/wide/rows.lua") ---@type luapool.bench.Rows

if arg[1] == "alone" then
  return print(rows.time({ rows.tiny }) / rows.COUNT)
end
for _, group in ipairs({ "values", "submitting", "futures", "sharing", "operating", "command" }) do
  assert(loadfile(("scripts/bench/wide/%s.lua"):format(group)))(rows)
end
if not arg[1] then
  local alone =
    assert(tonumber(measure.shell(("taskset -c 0 %s %s alone"):format(arg[-1], arg[0]))))
  local unit = rows.time({ rows.tiny }) / rows.COUNT
  measure.report(
    "tiny tasks on one CPU",
    ("%s against %s on two"):format(measure.time(alone), measure.time(unit)),
    alone / unit
  )
end

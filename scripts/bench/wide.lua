--- Every kind of call beside its floor: the same work in one state, with plain copies where values
--- would cross. The ratio is the cost over twice the floor plus one tiny task.
local measure = require("scripts.bench.measure")
local rows = require("scripts.bench.wide.rows")

if arg[1] == "alone" then
  return print(rows.time({ rows.tiny }) / rows.COUNT)
end
for _, group in ipairs({ "values", "submitting", "futures", "sharing", "operating", "command" }) do
  require("scripts.bench.wide." .. group)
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

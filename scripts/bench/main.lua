--- usage: main.lua [SECTION...]. Each section runs in a process of its own.
local core = require("luapool.core")

local SECTIONS = {
  "peers",
  "footprint",
  "waiting",
  "batches",
  "transfer",
  "many",
  "uneven",
  "interruption",
  "operating",
  "command",
  "wide",
  "redis",
}

print(
  ("luapool on %d CPUs, with the allocator %s; medians, and their ratios"):format(
    core.cpus(),
    core.allocator
  )
)
for _, section in ipairs(#arg > 0 and arg or SECTIONS) do
  print("\n" .. section)
  io.stdout:flush()
  assert(os.execute(("UV_THREADPOOL_SIZE=2 %s scripts/bench/%s.lua"):format(arg[-1], section)))
end

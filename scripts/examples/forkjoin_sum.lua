-- Adds up a range by halving it: each task forks one half, which an idle worker may steal.
local luapool = require("luapool")

local LAST = 20000000

local function sum(from, to)
  if to - from <= 1000 then
    local total = 0
    for i = from, to do
      total = total + i
    end
    return total
  end
  local mid = (from + to) // 2
  local left = luapool.fork(sum, from, mid)
  return sum(mid + 1, to) + left:get()
end

local pool = luapool.common()
local total = pool:invoke(sum, 1, LAST)
assert(total == LAST * (LAST + 1) // 2, "wrong sum")

local stats = pool:stats()
print(("1 + 2 + ... + %d = %d"):format(LAST, total))
print(("%d tasks on %d workers, %d stolen"):format(stats.done, stats.largest, stats.steals))

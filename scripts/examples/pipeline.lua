-- A pipeline over channels: one task makes numbers, three keep the primes, and the script adds
-- them up. The channels are small, so a fast stage waits for a slow one instead of filling memory.
local luapool = require("luapool")

local LIMIT = 10000
local FILTERS = 3

local numbers, primes = luapool.channel(64), luapool.channel(64)

local function is_prime(n)
  for divisor = 2, math.floor(math.sqrt(n)) do
    if n % divisor == 0 then
      return false
    end
  end
  return true
end

local function produce()
  local output <close> = numbers -- closing it ends the filters' loops, even after an error
  for n = 2, LIMIT do
    output:send(n)
  end
end

local function filter()
  for n in numbers:each() do
    if is_prime(n) then
      primes:send(n)
    end
  end
end

-- The stages wait for one another, so each needs a worker of its own.
local pool <close> = luapool.fixed(1 + FILTERS)
local stages = { pool:submit(produce) }
for _ = 1, FILTERS do
  table.insert(stages, pool:submit(filter))
end
local finished = luapool.all(stages):finally(function()
  primes:close()
end)

local count, sum = 0, 0
for prime in primes:each() do
  count, sum = count + 1, sum + prime
end
finished:get() -- raises if a stage failed

assert(count == 1229 and sum == 5736396)
print(("%d primes up to %d add up to %d"):format(count, LIMIT, sum))

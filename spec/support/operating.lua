--- For the specs of configuration files, metrics and traces.
local helpers = require("spec.support.helpers")
local luapool = require("luapool")

local operating = {}

--- Names that a careless writer of Prometheus text, JSON or a format string would trip over.
operating.ODD_NAMES = {
  'say "hi"',
  "two\nlines\r",
  "back\\slash\\",
  "100% %s %d",
  "bad \255\192 \237\160\128 cut \226\130",
  'x"} 1\n# TYPE y',
  "tab\t\1\127",
  "café 日本 🙂",
}

--- A thread factory that gives every worker this very name.
function operating.naming(name)
  return function()
    return name
  end
end

function operating.sizes(pool)
  local stats = pool:stats()
  return { stats.core, stats.max, stats.capacity }
end

--- Pools from a file outlive their handles, so they have to be found and stopped.
function operating.stop_pools(prefix)
  for _, pool in ipairs(luapool.pools()) do
    if pool:stats().name:sub(1, #prefix) == prefix then
      pool:shutdown_now()
      pool:await_termination(helpers.PATIENCE)
    end
  end
end

--- Polls until the text that `read` returns matches.
function operating.await_text(read, pattern)
  helpers.eventually(function()
    return read():find(pattern)
  end, pattern)
end

--- The value of the sample with that name and those labels.
function operating.sample(text, series)
  local _, last = text:find("\n" .. series .. " ", 1, true)
  local value = last and text:match("^%S+", last + 1)
  return value == "+Inf" and math.huge or tonumber(value)
end

return operating

--- Reads back what luapool.monitor writes.
local snapshot = {}

local UNESCAPED = { n = "\n" }

---@class luapool.MonitoredPool
---@field name string
---@field state string?
---@field values table<string, number> by metric, then a colon and any outcome or quantile
---@field workers { name: string, index: number, heap: number?, task: string?, elapsed: number? }[]
---@field worker_at table<string, table>

---@class luapool.Snapshot
---@field clock number
---@field pools luapool.MonitoredPool[]

---@param text string
---@return table<string, string>
local function parse_labels(text)
  local labels = {}
  local hidden = text:gsub("\\(.)", function(escaped)
    return ("\\%03d"):format((UNESCAPED[escaped] or escaped):byte())
  end)
  for name, value in hidden:gmatch('([%w_]+)="([^"]*)"') do
    labels[name] = value:gsub("\\(%d%d%d)", string.char)
  end
  return labels
end

---@param pool luapool.MonitoredPool
---@param metric string
---@param labels table<string, string>
---@param value number
local function add_sample(pool, metric, labels, value)
  if not labels.index then
    local variant = labels.outcome or labels.quantile
    pool.values[variant and metric .. ":" .. variant or metric] = value
    pool.state = labels.state or pool.state
    return
  end
  if not pool.worker_at[labels.index] then
    pool.worker_at[labels.index] =
      { name = labels.thread or "", index = tonumber(labels.index) or 0 }
    table.insert(pool.workers, pool.worker_at[labels.index])
  end
  local worker = pool.worker_at[labels.index]
  worker[labels.task and "elapsed" or "heap"], worker.task = value, labels.task or worker.task
end

---Returns nil for text that is no monitor file.
---@param text string
---@return luapool.Snapshot?
function snapshot.parse(text)
  local pools, pool_named, clock = {}, {}, nil
  for line in text:gmatch("[^\n]+") do
    clock = clock or tonumber(line:match("^luapool_clock_seconds (%S+)") or "")
    local metric, label_text, number = line:match("^luapool_([%w_]+){(.*)} (%S+)%s*$")
    local labels = metric and parse_labels(label_text)
    local value = number == "+Inf" and math.huge or tonumber(number or "")
    if labels and labels.pool and value then
      if not pool_named[labels.pool] then
        pool_named[labels.pool] = { name = labels.pool, values = {}, workers = {}, worker_at = {} }
        table.insert(pools, pool_named[labels.pool])
      end
      add_sample(pool_named[labels.pool], metric, labels, value)
    end
  end
  return clock and { clock = clock, pools = pools }
end

return snapshot

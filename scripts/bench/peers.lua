--- luapool beside luv's thread pool and serial Lua, two workers each. luv's tables travel as JSON.
local cjson = require("cjson")
local luapool = require("luapool")
local measure = require("scripts.bench.measure")
local uv = require("luv")

local function increment(x)
  return x + 1
end

local function echo(value)
  return value
end

local function shorten(text)
  return text:sub(2)
end

local function echo_json(text)
  local json = require("cjson")
  return json.encode(json.decode(text))
end

local function count_trees(count)
  local function build(depth)
    return depth == 0 and {} or { build(depth - 1), build(depth - 1) }
  end
  local function size(tree)
    return tree[1] and 1 + size(tree[1]) + size(tree[2]) or 1
  end
  local total = 0
  for _ = 1, count do
    total = total + size(build(12))
  end
  return total
end

local function record(i)
  return {
    id = i,
    name = "user" .. i,
    score = i + 0.25,
    active = i % 2 == 0,
    tags = { "red", "new" },
  }
end

local MEBIBYTE = ("0123456789abcdef"):rep(1 << 16)

local function constant(value)
  return function()
    return value
  end
end

local function is_successor(result)
  return result == 42
end

local WORKLOADS = {
  {
    "tiny",
    batch = 1000,
    task = increment,
    input = constant(41),
    check = is_successor,
    goal = ">= 2",
  },
  {
    "round trip",
    batch = 1,
    task = increment,
    input = constant(41),
    check = is_successor,
    goal = ">= 8",
  },
  {
    "records",
    batch = 50,
    task = echo,
    goal = ">= 2.5",
    input = function()
      return measure.list(100, record)
    end,
    check = function(rows)
      return #rows == 100 and rows[100].score == 100.25 and rows[7].tags[2] == "new"
    end,
  },
  {
    "floats",
    batch = 4,
    task = echo,
    goal = ">= 8",
    input = function()
      return measure.list(100000, function(i)
        return i + 0.5
      end)
    end,
    check = function(floats)
      return #floats == 100000 and floats[77777] == 77777.5
    end,
  },
  {
    "1 MiB string",
    batch = 8,
    task = echo,
    input = constant(MEBIBYTE),
    goal = ">= 2",
    check = function(text)
      return #text == #MEBIBYTE and text:sub(-16) == "0123456789abcdef"
    end,
  },
  {
    "1 MiB string, new each time",
    batch = 8,
    task = shorten,
    input = constant(MEBIBYTE),
    renew = shorten,
    check = function(text)
      return #text == #MEBIBYTE - 2 and text:sub(-16) == "0123456789abcdef"
    end,
  },
  {
    "trees",
    batch = 16,
    task = count_trees,
    input = constant(20),
    goal = ">= 1.35",
    check = function(total)
      return total == 20 * 8191
    end,
  },
}

local pool <close> = luapool.fixed(2)

local function with_luapool(workload, input)
  local futures, task, check, count = {}, workload.task, workload.check, workload.batch
  local renew = workload.renew
  return function()
    for i = 1, count do
      futures[i] = pool:submit(task, renew and renew(input) or input)
    end
    for i = 1, count do
      assert(check(futures[i]:get()))
    end
  end
end

local function with_luv(workload, input)
  local is_json, check, count, received = type(input) == "table", workload.check, workload.batch, 0
  local work = uv.new_work(is_json and echo_json or workload.task, function(result)
    received = received + (check(is_json and cjson.decode(result) or result) and 1 or 0)
  end)
  local prepare = is_json and cjson.encode or workload.renew
  return function()
    received = 0
    for _ = 1, count do
      work:queue(prepare and prepare(input) or input)
    end
    uv.run()
    assert(received == count)
  end
end

local function serially(workload, input)
  return function()
    for _ = 1, workload.batch do
      assert(workload.check(workload.task(workload.renew and workload.renew(input) or input)))
    end
  end
end

for _, workload in ipairs(WORKLOADS) do
  if not arg[1] or arg[1] == workload[1] then
    local input = workload.input()
    local ours, theirs, serial = measure.side_by_side({
      with_luapool(workload, input),
      with_luv(workload, input),
      serially(workload, input),
    })
    local function each(seconds)
      return measure.time(seconds / workload.batch)
    end
    local figures = ("luapool %s, luv %s, serial %s"):format(each(ours), each(theirs), each(serial))
    measure.report(workload[1], figures, theirs / ours, workload.goal)
  end
end
os.exit(true) -- luv's threads may still be using their states when a state closes

local helpers = require("spec.support.helpers")
local testing = require("luapool.busted")

local GRAPHS = 300
local NUMBERS = { 0, 0.0, -0.0, 1, 1.0, -1, 0 / 0, math.huge, -math.huge, 2 ^ 63, 5e-324 }
table.move({ math.mininteger, math.maxinteger }, 1, 2, #NUMBERS + 1, NUMBERS)
local STRING_SIZES = { 0, 1, 2, 7, 40, 41, 255, 256, 257, 1000 }

local function pick(list)
  return list[math.random(#list)]
end

local function random_scalar()
  local kind = math.random(5)
  if kind == 1 then
    return math.random(2) == 1
  elseif kind == 2 then
    return pick(NUMBERS)
  elseif kind == 3 then
    return math.random(0) >> math.random(0, 63)
  elseif kind == 4 then
    return (string.unpack("d", string.pack("i8", math.random(0))))
  end
  return string.pack("i8", math.random(0)):rep(125):sub(1, pick(STRING_SIZES))
end

-- Every table and closure knows its id, so that keys can be put in the same order in any copy.
local function new_closure(id)
  local first, second = false, false
  if id % 2 == 0 then
    return function()
      return id, first
    end
  end
  return function()
    return id, first, second
  end
end

local function fill_table(node, random_value)
  for i = 1, math.random(0, 8) do
    node[i] = random_value()
  end
  for _ = 1, math.random(0, 4) do
    local key = random_value()
    if key ~= nil and key == key then
      node[key] = random_value()
    end
  end
end

local function fill_closure(closure, closures, random_value)
  for upvalue = 2, debug.getinfo(closure, "u").nups do
    debug.setupvalue(closure, upvalue, (random_value()))
    if math.random(3) == 1 then
      debug.upvaluejoin(closure, upvalue, pick(closures), 2)
    end
  end
end

local function random_graph()
  local tables, closures, metatables, scalars = {}, {}, {}, {}
  for id = 1, math.random(40) do
    tables[id], closures[id] = { identity = id }, new_closure(id)
    metatables[id % 4 + 1], scalars[id] = { identity = -id }, random_scalar()
  end
  metatables[1] = metatables[1] or { identity = 0 }
  local sources = { tables, tables, closures, scalars }
  local function random_value()
    local kind = math.random(#sources + 2)
    if kind <= #sources then
      return pick(sources[kind])
    elseif kind == #sources + 1 then
      return random_scalar()
    end
    return nil
  end
  for _, metatable in pairs(metatables) do
    fill_table(metatable, random_value)
    metatable.__index = math.random(2) == 1 and pick(closures) or nil
  end
  for id, node in ipairs(tables) do
    fill_table(node, random_value)
    fill_closure(closures[id], closures, random_value)
    setmetatable(node, metatables[math.random(10)])
  end
  return { identity = 0, tables[1], random_value(), random_value(), random_value() }
end

local function label(value)
  if type(value) == "table" then
    return "table " .. rawget(value, "identity")
  elseif type(value) == "function" then
    return "function " .. value()
  elseif math.type(value) == "float" then
    return ("float %x"):format((string.unpack("i8", string.pack("d", value))))
  end
  return ("%q"):format(value)
end

--- Text that is equal for two graphs only if they have the same values, shape and sharing.
local function outline(root, metatables_by_address)
  local queue, numbers, lines = {}, {}, {}
  local function name(value)
    if type(value) ~= "table" and type(value) ~= "function" and type(value) ~= "userdata" then
      return label(value)
    elseif not numbers[value] then
      queue[#queue + 1] = value
      numbers[value] = #queue
    end
    return "#" .. numbers[value]
  end
  local function outline_table(node)
    local keys, labels = {}, {}
    for key in next, node do
      keys[#keys + 1], labels[key] = key, label(key)
    end
    table.sort(keys, function(left, right)
      return labels[left] < labels[right]
    end)
    for _, key in ipairs(keys) do
      lines[#lines + 1] = name(key) .. " = " .. name(node[key])
    end
    local metatable = getmetatable(node)
    lines[#lines + 1] = metatables_by_address and ("%p"):format(metatable) or name(metatable)
  end
  name(root)
  for number, node in ipairs(queue) do
    lines[#lines + 1] = ("#%d: %s"):format(number, type(node))
    if type(node) == "table" then
      outline_table(node)
    elseif type(node) == "function" then
      for i = 1, debug.getinfo(node, "u").nups do
        local _, value = debug.getupvalue(node, i)
        lines[#lines + 1] = name(debug.upvalueid(node, i)) .. " holds " .. name(value)
      end
    end
  end
  return table.concat(lines, "\n")
end

describe("a random graph", function()
  it("is the same graph in a worker, and back home with its own metatables", function()
    local seed, pool = helpers.seed("random graphs"), testing.pool({ max = 2 })
    for round = 1, GRAPHS do
      local graph = random_graph()
      local where = ("graph %d of seed %d"):format(round, seed)
      local there, back = pool:invoke(function(copy)
        return outline(copy), copy
      end, graph)
      assert.is_false(rawequal(graph, back))
      assert.equal(outline(graph), there, where)
      assert.equal(outline(graph, true), outline(back, true), where)
    end
  end)
end)

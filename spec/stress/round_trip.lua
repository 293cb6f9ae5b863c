--- For the fuzzer: a function that reads bytes as steps which build a graph, and checks its copy.
local core = require("luapool.core")

local counter = core.counter()
local SCALARS = {
  true,
  false,
  0.5,
  -0.0,
  math.huge,
  math.mininteger,
  "",
  "__index",
  "__name",
  print,
  math,
  counter,
}

local function closures(first, second)
  return function()
    return first, second
  end, function(value)
    first = value
    return math.abs(0)
  end
end

-- Each takes two earlier values and a byte, and returns new values.
local STEPS = {
  function(_, _, byte)
    return SCALARS[byte % #SCALARS + 1]
  end,
  function(_, _, byte)
    return byte
  end,
  function(_, _, byte)
    return string.char(byte):rep(byte)
  end,
  function(first, second)
    return { first, second }
  end,
  function()
    return {}
  end,
  closures,
  function(first, second, _, tables)
    local target = tables[#tables]
    if target then
      rawset(target, first, second)
    end
  end,
  function(_, _, byte, tables)
    if #tables > 0 then
      setmetatable(tables[#tables], tables[byte % #tables + 1])
    end
  end,
  function(first, _, byte, tables)
    if #tables > 0 then
      rawset(tables[byte % #tables + 1], byte // 16, first)
    end
  end,
}

local function build(bytes)
  local values, tables = { 0 }, {}
  for at = 1, #bytes - 3, 4 do
    local step, first, second, byte = bytes:byte(at, at + 3)
    local made = {
      STEPS[step % #STEPS + 1](
        values[first % #values + 1],
        values[second % #values + 1],
        byte,
        tables
      ),
    }
    for _, value in ipairs(made) do
      values[#values + 1] = value
      tables[#tables + 1] = type(value) == "table" and value ~= math and value or nil
    end
  end
  return values
end

-- Every value is an item of the list, so the two lists pair each original with its copy. A
-- metatable comes home, so it may stand in the copy itself.
local function check_node(original, copy, copy_of, upvalue_of, is_metatable)
  local function is_twin(value, other)
    return rawequal(copy_of[value] or value, other)
      or (is_metatable[value] and rawequal(value, other))
  end
  if type(original) == "table" then
    local count = 0
    for key, value in next, original do
      count = count + 1
      assert(
        is_twin(value, rawget(copy, copy_of[key] or key))
          or (is_metatable[key] and is_twin(value, rawget(copy, key))),
        "a field differs"
      )
    end
    for _ in next, copy do
      count = count - 1
    end
    assert(count == 0, "the number of fields differs")
    assert(
      rawequal(debug.getmetatable(original), debug.getmetatable(copy)),
      "a metatable has not come home"
    )
  elseif type(original) == "function" then
    for i = 1, debug.getinfo(original, "u").nups do
      local id, copied_id = debug.upvalueid(original, i), debug.upvalueid(copy, i)
      assert(
        is_twin(select(2, debug.getupvalue(original, i)), (select(2, debug.getupvalue(copy, i)))),
        "an upvalue differs"
      )
      assert((upvalue_of[id] or copied_id) == copied_id, "a shared upvalue has come apart")
      upvalue_of[id] = copied_id
    end
  else
    assert(rawequal(original, copy) and tostring(original) == tostring(copy), "a scalar differs")
  end
end

return function(bytes)
  local values = build(bytes)
  local copies = core.unseal((core.seal(values, "the graph")))
  local copy_of, upvalue_of, is_metatable = {}, {}, {}
  for i, value in ipairs(values) do
    local has_identity = type(value) == "table" or type(value) == "function"
    if has_identity then
      assert(rawequal(copy_of[value] or copies[i], copies[i]), "a shared part has come apart")
      copy_of[value] = copies[i]
      is_metatable[debug.getmetatable(value) or is_metatable] = true
    end
  end
  for i, value in ipairs(values) do
    local came_home = type(value) == "table" and rawequal(value, copies[i])
    if not came_home then
      check_node(value, copies[i], copy_of, upvalue_of, is_metatable)
    end
  end
end

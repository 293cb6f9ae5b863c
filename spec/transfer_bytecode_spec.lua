local helpers = require("spec.support.helpers")
local lfs = require("lfs")

local PROGRAMS = 40

local function output_of(command)
  local process = assert(io.popen(command))
  local output = process:read("a")
  assert(process:close(), command .. " failed")
  return output
end

local function list_globals_command(dump_path)
  local tools = assert(os.getenv("LUAPOOL_TEST_TOOLS"), "LUAPOOL_TEST_TOOLS is not set")
  return helpers.quote(tools .. "/list_globals") .. " " .. dump_path
end

local function read_by_reader(scratch, dump)
  local names = {}
  for name in output_of(list_globals_command(scratch.file("dump", dump))):gmatch("[^\n]+") do
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

--- The functions of a listing, parents first, each with its instructions and upvalues.
local function parse_listing(listing)
  local functions, current = {}, nil
  for line in listing:gmatch("[^\n]+") do
    local children = line:match("^%d+%+? params?, .* (%d+) functions?$")
    local opcode, a, b, comment = line:match("^\t%d+\t%[%d+%]\t(%u+) *\t(%d*) ?(%d*)(.*)")
    local index, is_local, source = line:match("^\t(%d+)\t[%w_]+\t([01])\t(%d+)$")
    if children then
      current = { children = tonumber(children), code = {} }
      functions[#functions + 1] = current
    elseif opcode then
      local name = comment:match('"(.*)"$')
      table.insert(current.code, { opcode = opcode, a = a, b = b, name = name })
    elseif line:find("^upvalues %(") then
      current.upvalues = {}
    elseif index and current.upvalues then
      current.upvalues[index] = is_local == "0" and source
    end
  end
  return functions
end

-- A long name, or a constant past the 255th, is read from a register that holds _ENV.
local function name_read_at(code, i)
  local first, second, third = table.unpack(code, i, i + 2)
  if first.opcode == "GETTABUP" then
    return first.name
  elseif first.opcode == "GETUPVAL" and second.opcode == "LOADK" then
    return third.opcode == "GETTABLE" and third.b == first.a and second.name
  end
end

local function read_by_luac(path)
  local functions = parse_listing(output_of("luac5.4 -p -l -l " .. helpers.quote(path)))
  local names, visited = {}, 0
  local function visit(parents_environment)
    visited = visited + 1
    local current, environment = functions[visited], nil
    for index, source in pairs(current.upvalues) do
      if visited == 1 or source and source == parents_environment then
        environment = index
      end
    end
    for i, instruction in ipairs(current.code) do
      names[#names + 1] = instruction.b == environment and name_read_at(current.code, i) or nil
    end
    for _ = 1, current.children do
      visit(environment)
    end
  end
  visit()
  table.sort(names)
  return names
end

local function lua_files_of_packages()
  local function find(module)
    return assert(package.searchpath(module, package.path))
  end
  -- The other packages are all C.
  local paths = { find("re"), find("cjson.util") }
  local penlight = find("pl.List"):match("(.*)/")
  for name in lfs.dir(penlight) do
    paths[#paths + 1] = name:find("%.lua$") and penlight .. "/" .. name or nil
  end
  return paths
end

local function random_name()
  return "g" .. math.random(1000) .. ("_"):rep(math.random(3) == 1 and math.random(30, 300) or 0)
end

local READS = {
  "NAME()",
  "do local _ = NAME.field[1] end",
  "NAME:method()",
  "NAME.field = 1",
  "if not NAME then return end",
  "for _ in NAME do end",
  "TARGET = NAME",
  "TARGET, TARGET = 1.5, NAME",
  "t[NAME] = t.field",
}

--- Source text, and the globals that it reads added to `names`.
local function random_block(names, depth)
  local statements = {}
  for i = 1, math.random(8) do
    local kind = math.random(depth < 4 and 10 or 7)
    if kind <= 6 then
      names[#names + 1] = random_name()
      statements[i] =
        READS[math.random(#READS)]:gsub("NAME", names[#names]):gsub("TARGET", random_name)
    elseif kind == 7 then
      local constants = {}
      for k = 1, math.random(300) do
        constants[k] = ("'c%d', %d.5"):format(math.random(1 << 30), k)
      end
      statements[i] = "t = {" .. table.concat(constants, ", ") .. "}"
    elseif kind == 8 then
      statements[i] = ("do local _ENV = t %s end"):format(random_block({}, depth + 1))
    else
      statements[i] = ("t = function(...) %s end"):format(random_block(names, depth + 1))
    end
  end
  return table.concat(statements, ";\n")
end

describe("the reader of globals", function()
  it("agrees with luac on every Lua file of Penlight, lua-cjson and LPeg", function()
    local scratch <close> = helpers.scratch()
    local paths, reads = lua_files_of_packages(), 0
    for _, path in ipairs(paths) do
      local chunk, expected = assert(loadfile(path)), read_by_luac(path)
      assert.same(expected, read_by_reader(scratch, string.dump(chunk)), path)
      assert.same(expected, read_by_reader(scratch, string.dump(chunk, true)), path)
      reads = reads + #expected
    end
    assert.is_true(#paths > 30 and reads > 500)
  end)

  it("finds what luac does in random programs, which is what they read", function()
    local scratch <close> = helpers.scratch()
    local seed = helpers.seed("random programs")
    for round = 1, PROGRAMS do
      local names, where = {}, ("program %d of seed %d"):format(round, seed)
      local source = "local t\n" .. random_block(names, 1)
      table.sort(names)
      assert.same(names, read_by_luac(scratch.file("program.lua", source)), where)
      local dump = string.dump(assert(load(source)), round % 2 == 0)
      assert.same(names, read_by_reader(scratch, dump), where)
    end
  end)

  it("finds a name that comes after more constants than LOADK can reach", function()
    local scratch <close> = helpers.scratch()
    local constants = {}
    for i = 1, 1 << 17 do
      constants[i] = i .. ".5"
    end
    local source = ("local t = {%s} return late"):format(table.concat(constants, ","))
    assert.same({ "late" }, read_by_reader(scratch, string.dump(assert(load(source)))))
  end)

  it("refuses a dump that is cut short or is no dump", function()
    local scratch <close> = helpers.scratch()
    local dump = string.dump(load("return function() return name end"))
    for _, bytes in ipairs({ "", "return name", dump:sub(1, 40), dump:sub(1, -2), dump .. "x" }) do
      local run = helpers.shell(list_globals_command(scratch.file("dump", bytes)))
      assert.equal(1, run.status)
      assert.matches("cannot read", run.stderr)
    end
  end)
end)

-- Counts the lines and words of many files in parallel.
-- Usage: lua5.4 scripts/examples/map_files.lua [FILE...]    (default: luapool's own Lua files)
local luapool = require("luapool")

local function own_files()
  local directory = package.searchpath("luapool", package.path):match("(.*)/")
  local quoted = "'" .. directory:gsub("'", [['\'']]) .. "'"
  local find <close> = assert(io.popen("find " .. quoted .. " -name '*.lua'"))
  local paths = {}
  for path in find:lines() do
    paths[#paths + 1] = path
  end
  table.sort(paths)
  return paths
end

-- Returning nil and a message fails that one item, as raising does.
local function count(path)
  local file <close>, reason = io.open(path)
  if not file then
    return nil, reason
  end
  local text, read_error = file:read("a")
  if not text then
    return nil, path .. ": " .. read_error
  end
  return { lines = select(2, text:gsub("\n", "")), words = select(2, text:gsub("%S+", "")) }
end

local paths = #arg > 0 and { ... } or own_files()

local pool <close> = luapool.fixed()
local counts, errors = pool:map(count, paths, { keep_going = true, progress = true })

for i, path in ipairs(paths) do
  if errors[i] then
    io.stderr:write(errors[i].message, "\n")
  else
    print(("%6d lines %7d words  %s"):format(counts[i].lines, counts[i].words, path))
    assert(counts[i].words == count(path).words, "the serial count differs")
  end
end
assert(next(errors) == nil, "some files could not be read")

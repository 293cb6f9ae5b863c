--- Runs the examples of the manual. The blocks of one page share a folder.
---
--- A `lua` block is a program and an `sh` block is a shell script. A block that starts with a
--- comment holding only a file name is saved as that file. A `text` block directly after an example
--- is its output. A `console` block shows set-up commands, which CI runs by other means.
local helpers = require("spec.support.helpers")
local lfs = require("lfs")

local ROOT = lfs.currentdir()

local function files_in(folder, extension)
  local paths = {}
  for name in lfs.dir(folder) do
    paths[#paths + 1] = name:match("%.(%w+)$") == extension and folder .. "/" .. name or nil
  end
  table.sort(paths)
  return paths
end

local function blocks_of(page)
  local blocks, text = {}, helpers.read_file(page)
  for start, language, source, finish in text:gmatch("()```(%w*)\n(.-\n)```\n()") do
    local previous = blocks[#blocks]
    if language == "text" and previous and start <= previous.finish + 1 then
      previous.output = source
    elseif language == "lua" or language == "sh" then
      blocks[#blocks + 1] = {
        language = language,
        source = source,
        finish = finish,
        line = select(2, text:sub(1, start):gsub("\n", "")) + 1,
        file = source:match("^[-#]+ ([%w_]+%.%w+)\n"),
      }
    end
  end
  return blocks
end

--- A folder whose `bin` has the commands that examples name, on the interpreter under test.
local function workplace()
  local scratch = helpers.scratch()
  local lua = helpers.shell("command -v " .. helpers.LUA).stdout:match("[^\n]+")
  local busted = helpers.shell("command -v busted").stdout:match("[^\n]+")
  local scripts = { ["lua5.4"] = "", busted = busted, luapool = ROOT .. "/scripts/luapool" }
  assert(lfs.mkdir(scratch.file("bin")))
  for name, script in pairs(scripts) do
    scratch.file("bin/" .. name, ('#!/bin/sh\nexec %s %s "$@"\n'):format(lua, script))
  end
  assert(os.execute("chmod +x " .. scratch.file("bin/*")))
  return scratch
end

local function run(block, scratch)
  local command = block.language == "lua" and "lua5.4 example.lua" or "sh -e example.sh"
  scratch.file("example." .. block.language, block.source)
  return helpers.shell(("cd %s && PATH=$PWD/bin:$PATH %s"):format(scratch.path, command))
end

for _, page in ipairs({ "README.md", table.unpack(files_in("docs", "md")) }) do
  describe(page, function()
    local scratch

    lazy_setup(function()
      scratch = workplace()
    end)

    lazy_teardown(function()
      local _ <close> = scratch
    end)

    local saved = {}
    for _, block in ipairs(blocks_of(page)) do
      if block.file then
        saved[#saved + 1] = block
      else
        local needed = table.move(saved, 1, #saved, 1, {})
        it("has a working example at line " .. block.line, function()
          for _, file in ipairs(needed) do
            scratch.file(file.file, file.source)
          end
          local result = run(block, scratch)
          assert.are.equal(0, result.status, result.stdout .. result.stderr)
          if block.output then
            assert.are.equal(block.output, result.stdout)
          end
        end)
      end
    end

    it("links only to files that exist", function()
      local folder, missing = page:match(".*/") or "", {}
      for target in helpers.read_file(page):gmatch("%]%(([%w./_-]+)[#)]") do
        missing[#missing + 1] = not lfs.attributes(folder .. target) and target or nil
      end
      assert.are.same({}, missing)
    end)
  end)
end

describe("the example script", function()
  for _, path in ipairs(files_in("scripts/examples", "lua")) do
    it(path .. " runs", function()
      local result = helpers.shell(helpers.LUA .. " " .. path)
      assert.are.equal(0, result.status, result.stdout .. result.stderr)
      assert.are_not.equal("", result.stdout)
    end)
  end
end)

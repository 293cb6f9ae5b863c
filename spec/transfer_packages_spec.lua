local helpers = require("spec.support.helpers")

-- Each is a script in spec/fixtures/packages that checks its own results.
local PACKAGES = {
  "cjson",
  "lfs",
  "lpeg",
  "luasql",
  "penlight",
  "penlight_globals",
  "penlight_strict",
  "zlib",
}
local LAST_LINE = '\nprint("reached " .. "the end")\n'

local function run_file(command, text)
  local scratch <close> = helpers.scratch()
  return helpers.shell(("%s %s"):format(command, scratch.file("program.lua", text)))
end

-- A local does not outlive its line in the REPL, so people use globals there.
local function with_globals(source)
  return (("\n" .. source):gsub("\nlocal ", "\n"))
end

local function stripped(source)
  return string.dump(assert(load(source)), true)
end

local function assert_finished(run)
  assert.equal("", run.stderr)
  assert.matches("reached the end", run.stdout)
  assert.equal(0, run.status)
end

for _, name in ipairs(PACKAGES) do
  describe("tasks that use " .. name, function()
    local source = helpers.read_file("spec/fixtures/packages/" .. name .. ".lua") .. LAST_LINE

    it("work from a script", function()
      assert_finished(run_file(helpers.LUA, source))
    end)

    it("work from the REPL", function()
      assert_finished(helpers.shell(helpers.LUA .. " -i", with_globals(source)))
    end)

    it("work from a busted spec", function()
      local busted = helpers.LUA .. ' "$(command -v busted)"'
      assert_finished(run_file(busted, ('it("runs", function() %s end)'):format(source)))
    end)

    it("work as stripped bytecode", function()
      assert_finished(run_file(helpers.LUA, stripped(source)))
    end)

    it("work as stripped bytecode that keeps everything in globals", function()
      assert_finished(run_file(helpers.LUA, stripped(with_globals(source))))
    end)
  end)
end

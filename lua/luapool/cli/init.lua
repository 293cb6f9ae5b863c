--- The `luapool` command.
local argparse = require("argparse")
local common = require("luapool.cli.common")
local core = require("luapool.core")
local luapool = require("luapool")

local cli = {}

local COMMANDS = { "run", "map", "repl", "top", "worker" }

---@param parser table
---@param message string
local function fail_usage(parser, message)
  io.stderr:write(("%s\n\nluapool: %s\n"):format(parser:get_usage(), message))
  os.exit(common.USAGE)
end

---Start-up is shorter if only the command that is asked for gets loaded.
---@param first_word string?
---@return string[]
local function commands_for(first_word)
  for _, name in ipairs(COMMANDS) do
    if name == first_word then
      return { name }
    end
  end
  return COMMANDS
end

---@param commands string[]
---@return table
local function make_parser(commands)
  local parser = argparse("luapool", "Runs Lua in parallel, on pools of threads.")
  parser:command_target("command"):help_max_width(80):help_description_margin(28)
  parser:add_help_command()
  parser:flag("--version", "Show the version and exit."):action(function()
    common.write(("luapool %s\n"):format(luapool.version))
    os.exit(0)
  end)
  for _, name in ipairs(commands) do
    require("luapool.cli." .. name).describe(parser:command(name))
  end
  parser.error = fail_usage
  return parser
end

---@param words string[]
---@return any status
local function perform(words)
  local shielded = words[1] == "run" and require("luapool.cli.run").shield_script_arguments(words)
  local arguments = make_parser(commands_for(words[1])):parse(shielded or words)
  return require("luapool.cli." .. arguments.command).main(arguments, words)
end

---Returns the exit status.
---@param words string[] the script's `arg`
---@return integer
function cli.main(words)
  local succeeded, result = xpcall(perform, function(err)
    return common.is_complaint(err) and err or debug.traceback(tostring(err), 2)
  end, words)
  if result == common.INTERRUPTED or core.note_ctrl_c(result) then
    core.finish_pools(true)
    core.die_of_ctrl_c()
  elseif common.is_complaint(result) then
    common.say(result.message)
    return result.status
  elseif not succeeded then
    io.stderr:write("luapool: ", result, "\n")
  end
  return succeeded and result or common.FAILED
end

return cli

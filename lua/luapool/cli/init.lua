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

---@return table
local function make_parser()
  local parser = argparse("luapool", "Runs Lua in parallel, on pools of threads.")
  parser:command_target("command")
  parser:flag("--version", "Show the version and exit."):action(function()
    print("luapool " .. luapool.version)
    os.exit(0)
  end)
  for _, name in ipairs(COMMANDS) do
    require("luapool.cli." .. name).describe(parser:command(name))
  end
  parser.error = fail_usage
  return parser
end

---Returns the exit status.
---@param words string[] the script's `arg`
---@return integer
function cli.main(words)
  local arguments = make_parser():parse(require("luapool.cli.run").shield_script_arguments(words))
  local succeeded, result = xpcall(require("luapool.cli." .. arguments.command).main, function(err)
    return common.is_complaint(err) and err or debug.traceback(tostring(err), 2)
  end, arguments, words)
  if succeeded then
    return result
  elseif common.is_complaint(result) then
    common.say(result.message)
    return result.status
  elseif core.note_ctrl_c(result) then
    return common.INTERRUPTED
  end
  io.stderr:write("luapool: ", result, "\n")
  return common.FAILED
end

return cli

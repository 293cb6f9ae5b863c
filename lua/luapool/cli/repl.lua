--- luapool repl: the stock interpreter, with a pool at hand and tables that can be read.
local common = require("luapool.cli.common")
local inspect = require("luapool.inspect")
local luapool = require("luapool")

local repl = {}

local WIDTH, MOST_FIELDS = 78, 100

local START = "package.path, package.cpath = %q, %q; require('luapool.cli.repl').prepare()"

local HELP = [[
`luapool` is loaded, and `pool` has one worker per CPU. Try:

  function square(x) return x * x end
  future = pool:submit(square, 7)       a future
  future:get()                          its result, or its error
  pool:map(square, { 1, 2, 3 })         a list of results
  future:interrupt()                    stops a task
  pool:stats()                          what the pool is doing

A task gets a copy of the globals that it names, as they are when you submit it.
Each line has its own locals, so use globals. Ctrl-C ends a wait; Ctrl-D leaves.]]

---@param command table
function repl.describe(command)
  command:summary("Start Lua's prompt with a pool ready.")
  command:description("Starts Lua's own prompt with luapool, a pool, help() and readable tables.")
end

---Runs in the interpreter, before its first prompt. That shows results by calling `print` from its
---outermost frame; any other call prints as usual.
function repl.prepare()
  local plain_print = print
  local function print_readably(...)
    if debug.getinfo(3, "") or luapool.worker() then
      return plain_print(...)
    end
    local shown = table.pack(...)
    for i = 1, shown.n do
      shown[i] = type(shown[i]) == "table" and inspect(shown[i], WIDTH, MOST_FIELDS) or shown[i]
    end
    plain_print(table.unpack(shown, 1, shown.n))
  end
  rawset(_G, "print", print_readably)
  rawset(_G, "luapool", luapool)
  rawset(_G, "pool", luapool.fixed({ name = "repl" }))
  rawset(
    _G,
    "help",
    setmetatable({}, {
      __call = function()
        plain_print(HELP)
      end,
      __tostring = function()
        return HELP
      end,
    })
  )
  io.stderr:write(
    ("luapool %s: `pool` is ready; help() shows how to use it.\n"):format(luapool.version)
  )
end

---@param word string
---@return string
local function quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

---@param _ table
---@param words string[] the command's `arg`
---@return integer
function repl.main(_, words)
  local start = START:format(package.path, package.cpath)
  local _, how, code =
    os.execute(("exec %s -i -e %s"):format(quote(common.interpreter(words)), quote(start)))
  return how == "signal" and 128 + code or code or 1
end

return repl

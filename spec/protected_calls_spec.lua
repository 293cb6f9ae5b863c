-- Workers have their own pcall, xpcall, load and coroutine functions. Nobody should notice.
local stopping = require("spec.support.stopping")

local function closing(handler)
  return setmetatable({}, { __close = handler })
end

local function suspended(body)
  local thread = coroutine.create(body)
  coroutine.resume(thread)
  return thread
end

local CASES = {
  ["pass on every result"] = [[
    note(pcall(function() end))
    note(pcall(function(...) return ... end, nil, 1, nil))
    note(xpcall(function(...) return ... end, print, nil, 1, nil))
    note(select("#", pcall(table.unpack, {}, 1, 100000)))
    note(select("#", coroutine.wrap(table.unpack)({}, 1, 100000)))
    note(pcall(setmetatable({}, { __call = function(_, a) return a end }), 1))
  ]],
  ["pass on any error value"] = [[
    for _, value in ipairs({ "text", 1, 1.5, false, {}, print }) do
      note(pcall(error, value))
      note(xpcall(error, function(err) return err, "dropped" end, value))
      note(coroutine.resume(coroutine.create(error), value))
      note(pcall(function() coroutine.wrap(error)(value) end))
    end
    note(pcall(error))
    note(xpcall(error, function() end))
  ]],
  ["count levels for error"] = [[
    for level = 0, 3 do
      note(pcall(function() error("level", level) end))
      note(xpcall(function() error("level", level) end, tostring))
      note(pcall(function() coroutine.wrap(function() error("level", level) end)() end))
    end
  ]],
  ["refuse wrong arguments"] = [[
    for _, call in ipairs({ pcall, xpcall, load, coroutine.resume, coroutine.wrap,
      coroutine.close }) do
      note(pcall(call))
      note(pcall(call, nil))
      note(pcall(call, {}, {}))
      note(pcall(function() call(true) end))
    end
    note(xpcall(nil, tostring))
    note(pcall(xpcall, print))
  ]],
  ["handle errors in a message handler"] = [[
    note((xpcall(error, error, "again")))
    local calls = 0
    note(xpcall(error, function(err)
      calls = calls + 1
      return calls < 3 and error(err .. "!", 0) or err
    end, "first", 0))
  ]],
  ["survive stack overflows"] = [[
    local function recurse() return 1 + recurse() end
    note(pcall(recurse))
    note(xpcall(recurse, tostring))
    note(coroutine.resume(coroutine.create(recurse)))
    local function nest() return select(2, pcall(nest)) end
    note(nest():match("stack overflow"))
    local function resume() return select(2, coroutine.resume(coroutine.create(resume))) end
    note(resume())
  ]],
  ["nest as deep"] = [[
    local function nest(depth) return depth == 0 or select(2, pcall(nest, depth - 1)) end
    local function wrap(depth) return depth == 0 or coroutine.wrap(wrap)(depth - 1) end
    note(nest(170), pcall(wrap, 170))
  ]],
  ["yield across protected calls"] = [[
    local step = coroutine.wrap(function()
      note(pcall(coroutine.yield, 1))
      note(xpcall(function() error(coroutine.yield(2)) end, string.upper))
      note(pcall(pcall, function() coroutine.yield(3); error({}) end))
      note(xpcall(error, function() return coroutine.isyieldable() end))
      note(pcall(function()
        local _ <close> = closing(function(_, err) coroutine.yield(err) end)
        error("closed", 0)
      end))
    end)
    for i = 1, 5 do note(step("in" .. i, nil)) end
    note(pcall(step))
  ]],
  ["refuse to yield outside a coroutine"] = [[
    note(coroutine.isyieldable(), select(2, coroutine.running()))
    note(pcall(coroutine.yield))
  ]],
  ["refuse coroutines that are dead, running or normal"] = [[
    note(coroutine.resume(suspended(function() end)))
    note(coroutine.resume(suspended(error), 1, 2))
    note(coroutine.resume(coroutine.running()))
    note(pcall(coroutine.close, coroutine.running()))
    local main = coroutine.running()
    suspended(function()
      local outer = coroutine.running()
      suspended(function()
        note(coroutine.status(outer), coroutine.resume(outer))
        note(pcall(coroutine.close, outer))
        note(pcall(coroutine.close, main))
      end)
    end)
    local again
    again = coroutine.wrap(function() again() end)
    note(pcall(again))
    note(pcall(again))
  ]],
  ["close coroutines"] = [[
    local function holding(handler, ending)
      return suspended(function() local _ <close> = closing(handler); ending("ended") end)
    end
    local function log(_, err) note("closed", err) end
    for _, thread in ipairs({ coroutine.create(print), suspended(os.time), suspended(error),
      holding(log, coroutine.yield), holding(log, error), holding(error, coroutine.yield),
      holding(coroutine.yield, coroutine.yield) }) do
      note(coroutine.status(thread), coroutine.close(thread))
      note(coroutine.status(thread), coroutine.close(thread))
      note(coroutine.resume(thread))
    end
  ]],
  ["close a wrapped coroutine that fails"] = [[
    local step = coroutine.wrap(function()
      local _ <close> = closing(function(_, err) note(err); error("second") end)
      error("first")
    end)
    note(pcall(function() step() end))
    note(pcall(function() step() end))
  ]],
  ["keep the stack of a failed coroutine"] = [[
    local thread = suspended(function() local kept = 7; error("failed") end)
    note(debug.traceback(thread), debug.getlocal(thread, 1, 1))
  ]],
  ["appear in tracebacks"] = [[
    suspended(function()
      note(pcall(debug.traceback))
      note(xpcall(error, debug.traceback, "failed"))
      load(function() note(debug.traceback()) end)
    end)
  ]],
  ["load text, bytecode and pieces"] = [[
    note(load("return 1 +"))
    note(load("return x", "=name", "t", { x = 1 })())
    note(pcall(load("return x", "=name", "t", nil)))
    note(load("return 1", "name", "b"))
    note(load(string.dump(function() return 2 end))())
    note(load(("return 3"):gmatch("."))())
    note(pcall(load, function() error("reader") end))
    note(pcall(load, function() return {} end))
    note(load("return _G")() == _G)
  ]],
  ["keep a debug hook on a coroutine"] = [[
    local thread = coroutine.create(function() while true do end end)
    debug.sethook(thread, function() error("quota", 0) end, "", 1000)
    note(coroutine.resume(thread))
  ]],
}

local function transcript(source)
  local lines = {}
  local function note(...)
    local values = table.pack(...)
    for i = 1, values.n do
      local text = tostring(values[i]):gsub("0x%x+", "address")
      values[i] = text:gsub("'[%w.]+%.load%a*'", "'load'")
      values[i] = tostring(values[i]):gsub("0x%x+", "address"):gsub("'[%w.]+%.load%a*'", "'load'")
    end
    table.insert(lines, table.concat(values, " | "))
  end
  load("local note, closing, suspended = ...; " .. source, "=case")(note, closing, suspended)
  return lines
end

describe("protected calls and coroutines in a worker", function()
  local names = {}
  for name in pairs(CASES) do
    table.insert(names, name)
  end
  table.sort(names)

  for _, name in ipairs(names) do
    it(name .. " as the stock ones do", function()
      assert.same(transcript(CASES[name]), stopping.pool():invoke(transcript, CASES[name]))
    end)
  end
end)

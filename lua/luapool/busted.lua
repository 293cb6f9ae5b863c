--- Assertions and pools for busted specs.
local assert = require("luassert")
local busted = require("busted")
local check = require("luapool.check")
local core = require("luapool.core")
local luapool = require("luapool")
local say = require("say")
local spy = require("luassert.spy")
local util = require("luassert.util")

---@class luapool.busted
---@field timeout number seconds that each assertion waits
local helpers = { timeout = 5 }

local POLL_SECONDS = 0.002

-- busted forgets modules between files, but its own and luassert's stay, and so do hooks in them.
local shared = core.per_state.busted or { test_pools = {}, block_pools = {} }
core.per_state.busted = shared

---@param name string
---@param judge fun(...): boolean?, string says whether it holds, and what it found; nil never holds
local function register(name, judge)
  local message = "assertion." .. name
  say:set(message, "%s")
  assert:register("assertion", name, function(state, arguments)
    local holds, finding = judge(table.unpack(arguments, 1, arguments.n))
    state.failure_message = finding
    if holds == nil then
      return not state.mod
    end
    return holds
  end, message, message)
end

---@param values table
---@return string
local function show(values)
  local shown = assert:format(table.move(values, 1, values.n, 1, { n = values.n }))
  return values.n == 0 and "(no values)" or table.concat(shown, ", ", 1, values.n)
end

---@param call string
---@param future luapool.Future
---@return string? complaint
local function await(call, future)
  check.value(
    call,
    "the first argument",
    future,
    check.rule("a future", function(value)
      return core.type(value) == "future"
    end)
  )
  if not future:wait(helpers.timeout) then
    return ("Expected %s to settle within %g s."):format(future, helpers.timeout)
  end
end

register("resolves_to", function(future, ...)
  local complaint = await("resolves_to", future)
  if complaint then
    return nil, complaint
  end
  local expected, succeeded, err = table.pack(...), future:result()
  if not succeeded then
    return false,
      ("Expected the future to resolve to %s, but it failed:\n%s"):format(show(expected), err)
  end
  local actual = table.pack(future:get())
  local holds = util.deepcompare(expected, actual, true)
  local format = "Expected the future %sto resolve to:\n%s\nIt resolved to:\n%s"
  return holds, format:format(holds and "not " or "", show(expected), show(actual))
end)

register("fails_with", function(future, kind, pattern)
  check.value("fails_with", "the kind", kind, check.string)
  local complaint = await("fails_with", future)
  if complaint then
    return nil, complaint
  end
  local wanted = ("kind '%s'%s"):format(
    kind,
    pattern and (" and a message matching '%s'"):format(pattern) or ""
  )
  local succeeded, err = future:result()
  if succeeded then
    local format = "Expected the future to fail with %s, but it resolved to %s"
    return false, format:format(wanted, show(table.pack(future:get())))
  end
  local holds = err.kind == kind and err.message:find(pattern or "") ~= nil
  return holds,
    ("Expected the future %sto fail with %s. It failed with:\n%s"):format(
      holds and "not " or "",
      wanted,
      err
    )
end)

-- A function that only asserts, and so returns nothing, has succeeded when it no longer raises.
register("eventually", function(condition, timeout)
  check.value("eventually", "the condition", condition, check.callable)
  timeout = timeout or helpers.timeout
  local deadline = luapool.now() + timeout
  while true do
    local outcome = table.pack(pcall(condition))
    if outcome[1] and (outcome[2] or outcome.n == 1) then
      return true, "Expected the condition never to hold, but it did."
    elseif luapool.now() >= deadline then
      local last = outcome[1] and "returned" or "raised"
      local reason = type(outcome[2]) == "table" and outcome[2].message or outcome[2]
      return false,
        ("Expected the condition to hold within %g s. It last %s: %s"):format(timeout, last, reason)
    end
    luapool.sleep(POLL_SECONDS)
  end
end)

local function refuse_spy()
  error("calls of a spy in another state could not be seen; count them with luapool.counter", 0)
end

---@param object table
local function guard(object)
  core.guard(object, function()
    for key, value in next, object do
      if spy.is_spy(value) then
        return ("its field '%s' is a spy or a stub, and a worker has its own module"):format(key)
      end
    end
  end)
end

---A module crosses by name, so a spy in it has to be noticed as it is put there. Stubs and mocks
---go through `spy.on` too.
local function refuse_spies()
  getmetatable(spy.new(function() end)).__transfer = refuse_spy
  local spy_on = spy.on
  function spy.on(object, ...)
    if type(object) == "table" then
      guard(object)
    end
    return spy_on(object, ...)
  end
end

---@param pools luapool.Pool[]
local function stop(pools)
  for _, pool in ipairs(pools) do
    pool:shutdown_now()
  end
  for i = #pools, 1, -1 do
    table.remove(pools, i):await_termination(helpers.timeout)
  end
end

---@param event string[]
---@param action fun()
local function on(event, action)
  busted.subscribe(event, function()
    action()
    return nil, true
  end)
end

local function stop_pools_with_their_scope()
  on({ "test", "end" }, function()
    stop(shared.test_pools)
  end)
  for _, block in ipairs({ "describe", "file" }) do
    on({ block, "start" }, function()
      table.insert(shared.block_pools, {})
    end)
    on({ block, "end" }, function()
      stop(shared.test_pools)
      stop(table.remove(shared.block_pools) or {})
    end)
  end
end

-- A worker may load this module along with a spec's helpers; no busted runs there.
if busted.subscribe and not shared.is_installed then
  shared.is_installed = true
  refuse_spies()
  stop_pools_with_their_scope()
end

local OF_ONE_TEST = { it = true, before_each = true, after_each = true, finally = true }

---busted announces a test only after its `before_each`, but it runs every block through a function
---whose first argument says what kind of block it is.
---@return boolean
local function is_within_test()
  for level = 3, math.maxinteger do
    local frame = debug.getinfo(level, "S")
    if not frame then
      return true
    end
    local name, descriptor = debug.getlocal(level, 1)
    if name == "descriptor" and frame.source:find("busted") then
      return OF_ONE_TEST[descriptor] == true
    end
  end
  return true
end

---A pool that is stopped when the test ends; one made in `setup` lasts for its block.
---@param options? luapool.Options
---@return luapool.Pool
function helpers.pool(options)
  local pool = luapool.new(options)
  shared.block_pools[1] = shared.block_pools[1] or {} -- the first file began before this module
  table.insert(
    is_within_test() and shared.test_pools or shared.block_pools[#shared.block_pools],
    pool
  )
  return pool
end

return helpers

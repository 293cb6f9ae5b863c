local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local pools = require("spec.support.pools")
local testing = require("luapool.busted")

-- Each call, and a pattern for the cause that it must name.
local MISTAKES = {
  { "luapool.new(4)", "options.*table.*4" },
  { "luapool.new({ cores = 4 })", "unknown option 'cores'" },
  { "luapool.new({ core = -1 })", "core.*%-1" },
  { "luapool.new({ core = 1.5 })", "core.*1%.5" },
  { "luapool.new({ core = '2' })", "core.*string" },
  { "luapool.new({ core = math.huge })", "core" },
  { "luapool.new({ core = 3, max = 2 })", "core.*3.*max.*2" },
  { "luapool.new({ max = 0 })", "max.*0" },
  { "luapool.new({ queue = -1 })", "queue.*%-1" },
  { "luapool.new({ keep_alive = 0 / 0 })", "keep_alive.*nan" },
  { "luapool.new({ core_timeout = 60 })", "core_timeout.*boolean" },
  { "luapool.new({ growth = 'fast' })", "growth.*eager.*fast" },
  { "luapool.new({ on_reject = 'drop' })", "on_reject.*discard.*drop" },
  { "luapool.new({ thread_factory = 'io-%s' })", "thread_factory.*io%-%%s" },
  { "luapool.new({ thread_factory = '%d-%d' })", "thread_factory" },
  { "luapool.new({ name = '' })", "name" },
  { "luapool.new({ init = 'setup' })", "init.*function" },
  { "luapool.new({ max_tasks = 0 })", "max_tasks.*0" },
  { "luapool.fixed(0)", "fixed.*workers.*0" },
  { "luapool.fixed(2, { core = 3 })", "2.*core.*3" },
  { "luapool.fixed(2, { cores = 3 })", "fixed.*'cores'" },
  { "luapool.single(2)", "one worker" },
  { "luapool:new({})", "dot" },
  { "luapool:fixed(2)", "dot" },
  { "luapool.sleep()", "sleep.*seconds.*nil" },
  { "luapool.sleep(-1)", "sleep.*%-1" },
  { "luapool.log.info('%d', 'x')", "info.*number expected" },
  { "luapool.log:info('x')", "dot" },
  { "luapool.log:configure({ level = 'info' })", "dot" },
  { "luapool.log.configure({ level = 'loud' })", "level.*loud" },
  { "luapool.reject.forward('spare')", "pool.*spare" },
  { "luapool.reject.log('drop')", "policy.*drop" },
  { "pool:submit()", "submit.*task.*nil" },
  { "pool:submit({})", "submit.*call.*table" },
  { "pool:submit('resize')", "module%.function.*resize" },
  { "pool:try_submit(42)", "try_submit.*42" },
  { "pool:execute(42)", "execute.*42" },
  { "pool:invoke(42)", "invoke.*42" },
  { "pool:broadcast(42)", "broadcast.*42" },
  { "pool:close('soon')", "close.*timeout.*soon" },
  { "pool:wait_idle(0 / 0)", "wait_idle.*nan" },
  { "pool:await_termination({})", "await_termination.*table" },
  { "pool:configure()", "configure.*table" },
  { "pool:configure({ cores = 1 })", "'cores'" },
  { "pool:configure({ core = 2 })", "set both" },
  { "pool:configure({ name = 'other' })", "name cannot be changed" },
  { "pool:configure({ init = print })", "init cannot be changed" },
  { "pool:with()", "with.*table" },
  { "pool:with({ timeout = 1 })", "'timeout'" },
  { "pool:with({ priority = 'high' })", "priority.*high" },
  { "pool:with({ expires = -1 })", "expires.*%-1" },
  { "pool:with({ context = { user = {} } })", "context.*user" },
  { "future:get('soon')", "get.*timeout.*soon" },
  { "future:wait({})", "wait.*timeout.*table" },
  { "future:resolve(1)", "promise" },
  { "task:forward('spare')", "forward.*pool.*spare" },
  { "task:wait('soon')", "wait.*timeout.*soon" },
}

local METHODS = {
  pool = [[submit try_submit execute invoke with broadcast wait_idle prestart configure shutdown
    shutdown_now await_termination close state stats]],
  view = "submit try_submit execute invoke with",
  future = "get result wait status cancel interrupt",
  promise = "resolve fail",
  task = "forward run discard wait unpack",
}

describe("a mistake in a call", function()
  local scope

  before_each(function()
    local pool, stopped = testing.pool({ max = 1 }), pools.busy()
    local future = stopped:submit(pools.echo)
    scope = { luapool = luapool, math = math, print = print, pool = pool, future = future }
    scope.view, scope.promise = pool:with({}), luapool.promise()
    scope.task = stopped:shutdown_now()[1]
  end)

  local function expect(call, cause)
    local err = helpers.raised(load("\n" .. call, "=caller", "t", scope))
    assert.matches("^caller:2: .*" .. cause, tostring(err))
    assert.same({ 0, "running" }, { scope.pool:stats().submitted, scope.pool:state() })
  end

  for _, mistake in ipairs(MISTAKES) do
    it("is named at the caller's line: " .. mistake[1], function()
      expect(table.unpack(mistake))
    end)
  end

  for handle, methods in pairs(METHODS) do
    it(("is named when a %s's method gets a dot for its colon"):format(handle), function()
      for method in methods:gmatch("%S+") do
        expect(("%s.%s()"):format(handle, method), method .. ".*colon")
        expect(("%s.%s(print)"):format(handle, method), method .. ".*colon")
      end
    end)
  end

  it("is named at the task's line in a worker", function()
    local task = load("local pool = ...\npool:with({ timeout = 1 })", "=task")
    assert.fails_with(scope.pool:submit(task, scope.pool), "error", "^task:2: .*'timeout'")
  end)
end)

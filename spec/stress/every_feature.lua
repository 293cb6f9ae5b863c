--- Run by spec/core/faults.c. A step may raise, but what it returns must be right.
-- luacheck: read globals wrong, globals double
local has_fault = ...
local luapool = require("luapool")

local function step(name, expected, action)
  local succeeded, result = pcall(action)
  if (succeeded and result ~= expected) or not (succeeded or has_fault) then
    wrong(name .. ": " .. tostring(result))
  end
end

local function nothing() end

function double(x)
  return 2 * x
end

local pool = luapool.new({
  core = 1,
  max = 2,
  queue = 8,
  on_reject = "block",
  memory_limit = 1 << 24,
  thread_factory = function(info)
    return {
      name = "faulty-" .. info.index,
      stack_size = 1 << 20,
      init = nothing,
      on_error = nothing,
    }
  end,
  init = nothing,
  on_exit = nothing,
  before = nothing,
  after = nothing,
  on_error = nothing,
  on_terminated = nothing,
})

step("values", 14, function()
  local Point = { __index = { scale = 2 } }
  local wrapped = setmetatable({}, {
    __transfer = function()
      return math.abs, -3
    end,
  })
  local cycle = { text = ("x"):rep(600), list = {} }
  cycle.self = cycle
  for i = 1, 20 do
    cycle.list[i] = { cycle }
  end
  local point = pool:invoke(function(value, three)
    return setmetatable({ x = double(three) + #value.self.text // 600 }, Point)
  end, cycle, wrapped)
  return getmetatable(point) == Point and point.x * point.scale
end)

step("errors", false, function()
  pool:execute(error, "unattended")
  pool:submit(error, "unobserved"):wait()
  assert(not pcall(pool.submit, pool, print, { { coroutine.create(print) } }))
  return (pool:submit(error, { code = 1 }):result())
end)

step("options", "r", function()
  local view = pool:with({
    name = "named",
    priority = 1,
    time_limit = 600,
    expires = 600,
    context = { id = "r" },
  })
  return view:invoke(function()
    return luapool.context().id
  end)
end)

step("nesting", 6, function()
  return pool:invoke(function()
    local fork = luapool.fork(double, 1)
    fork:get()
    return fork:get() + luapool.worker().pool:invoke("math.abs", -4)
  end)
end)

step("repeats", 24, function()
  local plain <close> = luapool.single()
  local text, offset, sum = ("x"):rep(1 << 16), 1, 0
  local function depth(level, given)
    return level == 0 and double(offset) or luapool.fork(depth, level - 1):get(), given
  end
  for _ = 1, 12 do
    local result, returned = plain:invoke(depth, 1, text)
    sum = sum + (returned == text and result or 0)
  end
  return sum
end)

step("interruption", true, function()
  local future = pool:submit(function()
    while true do
      pcall(coroutine.wrap(nothing))
    end
  end)
  future:interrupt()
  return future:wait(0)
end)

step("stages", 8, function()
  local promise = luapool.promise()
  local chain = promise:and_then(double, pool):catch(error):finally(nothing):timeout(600)
  promise:resolve(4)
  return luapool.all({ luapool.any({ chain }), luapool.race({ chain }) }):get()[2]
end)

step("broadcast", "table", function()
  return type(pool:broadcast(double, 1):get())
end)

step("timers", 4, function()
  pool:at_fixed_rate(0, 0.001, nothing):cancel()
  return pool:schedule(0.001, double, 2):get()
end)

step("maps", 12, function()
  local sum = pool:map(double, { 1, 2, 3 })[3]
  for _, value in pool:imap(double, { 1, 2 }) do
    sum = sum + value
  end
  return sum
end)

step("a time-limited imap of an iterator's objects", 6, function()
  local plain <close> = luapool.single()
  local rows, sum = { { 1, double }, { 2, double } }, 0
  local function source()
    return table.remove(rows)
  end
  local function task(row)
    return row[2](row[1]), row
  end
  for _, value in plain:with({ time_limit = 600 }):imap(task, source, { chunk = 3 }) do
    sum = sum + value
  end
  return sum
end)

step("events", 2, function()
  local result
  pool:submit(double, 1):on_done(function(future)
    result = future:get()
  end)
  luapool.pollable():getfd()
  luapool.dispatch(math.huge)
  return result
end)

step("sharing", 10, function()
  local channel, store = luapool.channel(), luapool.store()
  local array, shared, counter =
    luapool.array("i64", { 1 }), luapool.share({ 2 }), luapool.counter(3)
  pool:invoke(function()
    channel:send({ array[1] + shared:get()[1] + counter:get() })
    store:update("key", function()
      return { 4 }
    end)
  end)
  return select(2, luapool.select({ channel }))[1] + store:snapshot().key[1]
end)

step("rejection", 10, function()
  local small = luapool.new({
    max = 1,
    queue = 1,
    on_reject = luapool.reject.log(luapool.reject.forward(pool)),
  })
  local _ <close> = setmetatable({}, {
    __close = function()
      small:shutdown_now()
    end,
  })
  local started = luapool.promise()
  local held = small:submit(function()
    started:resolve()
    luapool.sleep(600)
  end)
  luapool.race({ started, held }):get()
  small:submit(double, 2)
  local forwarded = small:submit(double, 3):get()
  return forwarded + small:shutdown_now()[1]:forward(pool):get()
end)

step("operating", 2, function()
  pool:configure({ core = 2 })
  pool:prestart()
  pool:wait_idle(0)
  return #tostring(pool) > 0 and luapool.pool(pool:stats().name):stats().core
end)

-- A step that was cut short may have left a task or a series that never ends.
for _, each in ipairs(luapool.pools()) do
  each:shutdown_now()
end

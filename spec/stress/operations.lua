--- usage: operations.lua COUNT. Several threads use every feature on two pools at once.
local helpers = require("spec.support.helpers")
local luapool = require("luapool")

local ACTORS, ROUND = 3, 2000
local POLICIES = { "abort", "block", "caller_runs", "discard", "discard_oldest" }
local CAPACITIES = { 0, 1, 16, 1024, math.huge }
local EXPECTED =
  { rejected = true, cancelled = true, expired = true, time_limit = true, timeout = true }

local function pick(list)
  return list[math.random(#list)]
end

local function random_sizes()
  local core = math.random(0, 3)
  return {
    core = core,
    max = math.max(1, core) + math.random(0, 2),
    queue = pick(CAPACITIES),
    keep_alive = pick({ 0.001, 60, 60 }),
    growth = pick({ "eager", "queue_first" }),
  }
end

local function check_error(err)
  local is_expected = luapool.is_error(err) and (EXPECTED[err.kind] or err.value == "on purpose")
  if not is_expected then
    error("unexpected error: " .. tostring(err), 0)
  end
end

local function count_leaves(depth)
  if depth == 0 then
    return 1
  end
  local left = luapool.fork(count_leaves, depth - 1)
  return count_leaves(depth - 1) + left:get()
end

-- Each task owns one element of `runs`, so two runs of it would show.
local function job(runs, slot, behaviour)
  runs[slot] = runs[slot] + 1
  if behaviour == 1 then
    error("on purpose", 0)
  elseif behaviour == 2 then
    for _ = 1, 50 do
      pcall(coroutine.wrap(math.random))
    end
  elseif behaviour == 3 then
    luapool.sleep(0.00005)
  elseif behaviour == 4 and luapool.worker() then
    local fork = luapool.fork(math.abs, slot)
    return fork:get() == fork:get() and slot
  elseif behaviour == 5 and luapool.worker() and slot % 4 == 0 then
    return count_leaves(4) == 16 and slot
  end
  return slot
end

local function identity(...)
  return ...
end

-- Each may return a future, and whether that future's result is its own slot.
local ACTIONS = {}
local function action(weight, body)
  for _ = 1, weight do
    ACTIONS[#ACTIONS + 1] = body
  end
end

action(500, function(pool, runs, slot)
  return pool:submit(job, runs, slot, math.random(24)), true
end)
action(40, function(pool, runs, slot)
  local options =
    { priority = math.random(-2, 2), [pick({ "expires", "time_limit" })] = math.random() / 2000 }
  return pool:with(options):submit(job, runs, slot, math.random(6)), true
end)
action(20, function(pool, runs, slot)
  return pool:schedule(math.random(0, 1) * math.random() / 2000, job, runs, slot, 0), true
end)
action(5, function(pool)
  local series = pool[pick({ "at_fixed_rate", "with_fixed_delay" })](pool, 0, 0.0001, identity)
  series:wait(math.random() / 2000)
  series:cancel()
  return series
end)
action(150, function(_, _, _, future)
  future[pick({ "cancel", "interrupt" })](future)
end)
action(60, function(pool, _, _, future)
  return future[pick({ "and_then", "catch", "finally" })](future, identity, pool)
end)
action(30, function(pool, _, _, future)
  return pick({ luapool.all, luapool.any, luapool.race })({ future, pool:submit(identity, 1) })
end)
action(10, function(_, _, _, future)
  return future:timeout(math.random() / 2000)
end)
action(10, function(_, _, _, future)
  future:on_done(identity)
  luapool.dispatch(0.001)
end)
action(10, function(pool)
  local future, outcome = pool:submit(identity, 1), nil
  coroutine.wrap(function()
    outcome = { pcall(future.await, future) }
  end)()
  luapool.pollable():getfd()
  local deadline = luapool.now() + helpers.PATIENCE
  while not outcome do
    assert(luapool.now() < deadline, "a coroutine was not resumed")
    luapool.dispatch(1)
  end
  assert(table.unpack(outcome))
  assert(outcome[2] == 1, "await gave a wrong result")
end)
action(10, function(pool)
  local futures, seen = { pool:submit(identity), luapool.common():submit(count_leaves, 2) }, 0
  for index, future in luapool.as_completed(futures) do
    assert(future == futures[index] and future:wait(0), "as_completed gave a wrong future")
    seen = seen + index
  end
  assert(seen == 3, "as_completed lost a future")
end)
action(3, function(pool)
  local counted
  local function progress(done)
    counted = done
  end
  local results, errors = pool:map(
    assert,
    { 1, false, 3 },
    { keep_going = true, progress = progress }
  )
  assert(counted == 3 and errors[2] and (errors[3] or results[3] == 3), "a map lost an item")
end)
action(3, function(pool)
  return pool:broadcast(identity, 1)
end)
action(3, function(pool)
  assert(pool:map(math.abs, { -1, -2, -3, -4 })[4] == 4, "a map gave a wrong result")
  for index, value in pool:imap(identity, { 1, 2, 3 }, { ordered = false }) do
    assert(index == value, "an imap gave a wrong result")
  end
end)
action(5, function(pool, _, _, _, other)
  local options = random_sizes()
  options.on_reject = math.random(3) == 1 and luapool.reject.forward(other) or pick(POLICIES)
  pool:configure(options)
end)
action(1, function(pool, _, _, _, other)
  if math.random(20) == 1 then
    pool:shutdown()
  elseif math.random(20) == 1 then
    for _, task in ipairs(pool:shutdown_now()) do
      pcall(task.forward, task, other)
    end
  end
end)

local function act(seed, pools, exchange, patience)
  math.randomseed(seed)
  local runs, futures, slots = luapool.array("i64", ROUND), {}, {}
  local recent = pools[1]:try_submit(identity) or luapool.all({})
  for slot = 1, ROUND do
    local side = math.random(2)
    local succeeded, future, is_job =
      pcall(pick(ACTIONS), pools[side], runs, slot, recent, pools[3 - side])
    if not succeeded then
      check_error(future)
    elseif future then
      futures[#futures + 1], slots[future] = future, is_job and slot or nil
      recent = math.random(8) == 1 and exchange:send(future, 0) and exchange:receive(0) or future
    end
  end
  for _, future in ipairs(futures) do
    assert(future:wait(patience), "a future did not settle")
    local succeeded, result = future:result()
    if not succeeded then
      check_error(result)
    elseif slots[future] then
      assert(result == slots[future] and runs[result] == 1, "a task that is done did not run once")
    end
  end
  assert(math.max(table.unpack(runs:read())) <= 1, "a task ran twice")
end

---The slow item has the rest of its chunk recalled, or under a time limit sent again.
local function map_with_slow_item(pool)
  local items, runs, slow = {}, luapool.array("i64", 200), math.random(200)
  local target = pick({ pool, pool:with({ time_limit = 0.002 }) })
  for i = 1, #runs do
    items[i] = i
  end
  local succeeded, results, errors = pcall(target.map, target, function(item)
    runs[item] = runs[item] + 1
    luapool.sleep(item == slow and 0.003 or 0)
    return item
  end, items, { keep_going = target ~= pool })
  if not succeeded then
    check_error(results)
  end
  for i = 1, #runs do
    assert(runs[i] <= 1, "an item ran twice")
    if errors and errors[i] then
      check_error(errors[i])
    else
      assert(not succeeded or results[i] == i, "a map gave a wrong result")
    end
  end
end

local function play_round(actors, surprises)
  local pools, exchange, parts = {}, luapool.channel(), {}
  exchange:send(luapool.all({}))
  for i = 1, 2 do
    local options = random_sizes()
    options.max_tasks = pick({ 200, math.huge, math.huge })
    options.on_error = function(err)
      if not pcall(check_error, err) then
        surprises:send(tostring(err))
      end
    end
    pools[i] = luapool.new(options)
  end
  for i = 1, ACTORS do
    parts[i] = actors:submit(act, math.random(1 << 30), pools, exchange, helpers.PATIENCE)
  end
  for _, pool in ipairs(pools) do
    map_with_slow_item(pool)
  end
  luapool.all(parts):get()
  for _, pool in ipairs(pools) do
    pool:shutdown()
    assert(pool:await_termination(helpers.PATIENCE), "a pool did not terminate")
    pool:configure({ on_reject = "abort" }) -- the two may hold each other through their handlers
    local stats = pool:stats()
    assert(
      stats.submitted == stats.done + stats.failed + stats.cancelled,
      "the counters do not add up"
    )
    assert(stats.largest <= 5, "a pool passed its max")
  end
end

helpers.seed("operations")
luapool.log.configure({ file = "/dev/null" })
local actors <close> = luapool.fixed(ACTORS)
local surprises, done = luapool.channel(math.huge), 0
while done < assert(tonumber(arg[1]), "usage: operations.lua COUNT") do
  play_round(actors, surprises)
  assert(#surprises == 0, surprises:receive(0))
  done = done + ACTORS * ROUND
end
print(done .. " operations, nothing lost")

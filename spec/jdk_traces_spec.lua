local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local testing = require("luapool.busted")

local WORDS = { ["true"] = true, ["false"] = false, inf = math.huge }

local function read_fields(text)
  local fields = {}
  for key, word in text:gmatch("([%w_]+)=(%S+)") do
    fields[key] = tonumber(word) or word
    if WORDS[word] ~= nil then
      fields[key] = WORDS[word]
    end
  end
  return fields
end

local actions = {}

function actions.pool(scene, options)
  options.keep_alive = 3600
  scene.pool, scene.gates, scene.futures = testing.pool(options), {}, {}
end

function actions.submit(scene, step, where)
  local gate = luapool.promise()
  local accepted, future = pcall(scene.pool.submit, scene.pool, function()
    gate:wait()
  end)
  assert.equal(step.raised, not accepted, where)
  if accepted then
    scene.gates[step.task], scene.futures[step.task] = gate, future
  else
    assert.equal("rejected", future.kind, where)
  end
end

function actions.finish(scene, step)
  scene.gates[step.task]:resolve()
  scene.futures[step.task]:get(helpers.PATIENCE)
end

function actions.configure(scene, options)
  scene.pool:configure(options)
end

function actions.shutdown(scene)
  scene.pool:shutdown()
end

function actions.shutdown_now(scene, step, where)
  assert.equal(step.returned, #scene.pool:shutdown_now(), where)
end

local function observe(scene)
  local running = {}
  for number, future in pairs(scene.futures) do
    if future:status() == "running" then
      table.insert(running, number)
    end
  end
  table.sort(running)
  local stats = scene.pool:stats()
  local format = "threads=%d queued=%d running=[%s]"
  return format:format(stats.threads, stats.queued, table.concat(running, ","))
end

local function expect_rest(scene, expected, where)
  local deadline = luapool.now() + helpers.PATIENCE
  local actual = observe(scene)
  while actual ~= expected and luapool.now() < deadline do
    luapool.sleep(0.0001)
    actual = observe(scene)
  end
  assert.equal(expected, actual, where)
end

local function replay(path)
  local scene, number, steps = {}, 0, 0
  for line in io.lines(path) do
    number = number + 1
    local action = line:match("^[%l_]+")
    if action then
      local where = ("line %d: %s"):format(number, line)
      local step, rest = line:match("^(.-) %-> (.*)$")
      actions[action](scene, read_fields(step or line), where)
      expect_rest(scene, rest or "threads=0 queued=0 running=[]", where)
      steps = steps + 1
    end
  end
  return steps
end

describe("traces recorded from OpenJDK's ThreadPoolExecutor", function()
  it("agree with the pool at every step", function()
    -- Scenarios with an unbounded queue draw a warning.
    helpers.logged(function()
      assert.equal(3439, replay("spec/fixtures/jdk-traces.txt"))
    end)
  end)
end)

local helpers = require("spec.support.helpers")

describe("under stress", function()
  local operations = tonumber(os.getenv("LUAPOOL_STRESS_OPERATIONS") or "") or 300000
  local executor = ("%s/stress %d"):format(os.getenv("LUAPOOL_TEST_TOOLS"), operations)
  local module = ("%s spec/stress/operations.lua %d"):format(helpers.LUA, operations // 10)

  local function first_cpu()
    return helpers.read_file("/proc/self/status"):match("Cpus_allowed_list:%s*(%d+)")
  end

  local function assert_passes(command, verdict)
    local seconds = 4 * helpers.PATIENCE * math.max(1, operations // 1000000)
    local run =
      helpers.shell(("LUAPOOL_SEED=%d %s"):format(helpers.seed("stress"), command), nil, seconds)
    assert.equal(0, run.status, run.stdout .. run.stderr)
    assert.matches(verdict, run.stdout)
  end

  for name, command in pairs({ executor = executor, module = module }) do
    it(("the %s loses nothing"):format(name), function()
      assert_passes(command, "nothing lost")
    end)

    it(("the %s loses nothing on one CPU"):format(name), function()
      assert_passes(("taskset -c %s %s"):format(first_cpu(), command), "nothing lost")
    end)
  end

  it("processes end cleanly whatever their pools are doing", function()
    assert_passes(helpers.LUA .. " spec/stress/exits.lua 100", "no crash or hang")
  end)
end)

local helpers = require("spec.support.helpers")
local testing = require("luapool.busted")

--- What a script shows on a terminal of so many columns.
local function on_terminal(source, columns)
  local scratch <close> = helpers.scratch()
  local prelude = 'local luapool = require("luapool"); local pool = luapool.fixed(2); '
  local path = scratch.file("script.lua", prelude .. source)
  local command = ("stty cols %d rows 24; %s %s"):format(columns or 80, helpers.LUA, path)
  local run = helpers.shell(("script -qec %s /dev/null"):format(helpers.quote(command)))
  assert.equal(0, run.status, run.stdout)
  return run.stdout
end

--- The lines left on the screen, for output in which a return always rewrites the line.
local function screen(output)
  local lines = {}
  for line in output:gmatch("(.-)\r\n") do
    lines[#lines + 1] = line:match("[^\r]*$"):gsub("\27%[K", "")
  end
  return lines
end

describe("progress", function()
  it("calls a function of the caller's with rising counts up to the total", function()
    local calls = {}
    testing.pool():map(math.abs, { 1, 2, 3, 4, 5, 6 }, {
      chunk = 2,
      progress = function(done, total)
        calls[#calls + 1] = { done, total }
      end,
    })
    assert.same({ { 2, 6 }, { 4, 6 }, { 6, 6 } }, calls)
  end)

  it("counts failed items, and has no total for an iterator", function()
    local last
    local options = {
      keep_going = true,
      progress = function(...)
        last = { ... }
      end,
    }
    for _, _, err in testing.pool():imap(error, ("abc"):gmatch("."), options) do
      assert.equal("error", err.kind)
    end
    assert.same({ 3 }, last)
  end)

  it("stops the map when the function raises", function()
    local pool = testing.pool({ core = 2 })
    local err = helpers.raised(pool.map, pool, "luapool.sleep", { 0, math.huge, math.huge }, {
      progress = function()
        error("enough", 0)
      end,
    })
    assert.equal("enough", err)
    assert.is_true(pool:wait_idle(helpers.PATIENCE))
  end)

  it("draws nothing when stderr is no terminal", function()
    local run = helpers.run_script([[
      print(luapool.fixed(2):map(math.abs, { 1, 2 }, { progress = true }).n)
    ]])
    assert.same({ stdout = "2\n", stderr = "", status = 0 }, run)
  end)

  describe("on a terminal", function()
    it("shows the count, the rate and the time left, and ends its line", function()
      local lines = screen(on_terminal([[
        pool:map(math.abs, { 1, 2, 3 }, { progress = true })
        print("after")
      ]]))
      assert.matches("^%[#+%] 3/3 +[%d.]+/s +0:00 left$", lines[1])
      assert.equal("after", lines[2])
    end)

    it("shows the count and the rate for an iterator", function()
      local lines = screen(on_terminal([[
        for _ in pool:imap(string.upper, ("abc"):gmatch("."), { progress = true }) do end
      ]]))
      assert.matches("^3 +[%d.]+/s$", lines[1])
    end)

    it("draws nothing unless asked, nor for an empty list", function()
      assert.equal(
        "",
        on_terminal([[
        pool:map(math.abs, { 1 })
        pool:map(math.abs, { 1 }, { progress = false })
        pool:map(math.abs, {}, { progress = true })
      ]])
      )
    end)

    it("fits a narrow window", function()
      local lines = screen(on_terminal("pool:map(math.abs, { 1, 2 }, { progress = true })", 20))
      assert.matches("2/2", lines[1])
      assert.is_true(#lines[1] < 20)
    end)

    it("ends its line before an error is shown", function()
      local lines = screen(on_terminal([[
        local single = luapool.single()
        print(pcall(single.map, single, math.abs, { 1, 2, {} }, { progress = true }) or "failed")
      ]]))
      assert.equal("failed", lines[#lines])
    end)

    it("keeps out of the lines that an imap loop prints", function()
      local lines = screen(on_terminal([[
        for _, word in pool:imap(string.upper, { "a", "b" }, { progress = true }) do print(word) end
      ]]))
      assert.same({ "A", "B" }, { lines[1], lines[2] })
    end)
  end)
end)

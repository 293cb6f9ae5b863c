local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local operating = require("spec.support.operating")
local pools = require("spec.support.pools")
require("luapool.busted")

describe("a watched configuration file", function()
  local function with_core(core)
    return ("return {\n  db = { core = %s },\n}\n"):format(core)
  end

  local function run(scratch, command)
    assert(os.execute(("cd %s && %s"):format(helpers.quote(scratch.path), command)))
  end

  -- The file is a link into a linked directory, as Kubernetes mounts it.
  local function watching(edit)
    local scratch <close> = helpers.scratch()
    run(scratch, "mkdir v1 v2 && ln -s v1 current && ln -s current/pools.lua pools.lua")
    scratch.file("v1/pools.lua", with_core(1))
    return helpers.logged(function(read_log)
      local loaded, job = luapool.load(scratch.file("pools.lua"), { watch = true })
      local _ <close> = job
      edit(scratch, loaded.db, read_log, job)
    end)
  end

  after_each(function()
    operating.stop_pools("db")
  end)

  for _, way in ipairs({
    { "rewritten in place", "cat v2/pools.lua >pools.lua" },
    {
      "rewritten with the same size and time",
      "touch -r v1/pools.lua v2/pools.lua && cp -p v2/pools.lua v1/pools.lua",
    },
    { "renamed over", "mv v2/pools.lua pools.lua" },
    { "moved to a backup and written anew", "mv pools.lua pools.lua~ && cp v2/pools.lua ." },
    { "a link that is swapped", "ln -s v2/pools.lua new && mv new pools.lua" },
    { "in a directory whose link is swapped", "ln -s v2 new && mv -T new current && rm -r v1" },
  }) do
    it("applies when it is " .. way[1], function()
      local log = watching(function(scratch, pool)
        scratch.file("v2/pools.lua", with_core(3))
        run(scratch, way[2])
        pools.await_stat(pool, "core", 3)
      end)
      assert.not_matches("ERROR", log)
    end)
  end

  it("has each bad edit logged once, changes nothing, and recovers", function()
    local log = watching(function(scratch, pool, read_log)
      for _, edit in ipairs({
        { with_core("3, cores = 3"), "pools%.lua:2: [^\n]*'cores'" },
        { "return {\n  db = { core = 3", "pools%.lua:2: [^\n]*<eof>" },
        { "while true do end", "pools%.lua:1: [^\n]*endless" },
        { nil, "pools%.lua: No such file" },
      }) do
        os.remove(scratch.file("pools.lua"))
        scratch.file("pools.lua", edit[1])
        operating.await_text(read_log, edit[2])
        assert.same({ 1, 1, 1024 }, operating.sizes(pool))
      end
      scratch.file("pools.lua", "\239\187\191" .. with_core(4):gsub("\n", "\r\n"))
      pools.await_stat(pool, "core", 4)
    end)
    assert.equal(4, pools.count(log, "ERROR"))
  end)

  it("makes a pool that is added to it, which outlives the watcher", function()
    watching(function(scratch, _, read_log, job)
      scratch.file("pools.lua", "return { db = { core = 1 }, db_new = { core = 2 } }")
      operating.await_text(read_log, "applied")
      job:close()
      assert.resolves_to(luapool.pool("db_new"):submit(pools.echo, 1), 1)
    end)
  end)

  it("is no longer followed once the job is closed", function()
    watching(function(scratch, pool, _, job)
      job:close()
      job:close()
      assert.matches("closed", tostring(job))
      -- A second watcher, started later, shows that enough time has passed.
      local path = scratch.file("other.lua", "return { db_other = { core = 1 } }")
      local other, other_job = luapool.load(path, { watch = true })
      local _ <close> = other_job
      scratch.file("pools.lua", with_core(3))
      scratch.file("other.lua", "return { db_other = { core = 3 } }")
      pools.await_stat(other.db_other, "core", 3)
      assert.equal(1, pool:stats().core)
    end)
  end)

  it("is followed when the job is dropped, and lets the program finish and end", function()
    local scratch <close> = helpers.scratch()
    local result = helpers.run_script(([[
      local path = %q
      luapool.load(path, { watch = true })
      collectgarbage()
      local file = io.open(path, "w")
      file:write("return { late = {} }")
      file:close()
      repeat luapool.sleep(0.01) until luapool.pool("late")
      luapool.pool("late"):execute(function() luapool.sleep(0.05) print("finished") end)
    ]]):format(scratch.file("pools.lua", "return {}")))
    assert.same({ "finished\n", 0 }, { result.stdout, result.status })
  end)
end)

local helpers = require("spec.support.helpers")
local luapool = require("luapool")
local new_site = require("spec.support.redis")
local remote = require("spec.support.remote")
require("luapool.busted")

describe("connecting to Redis", function()
  local PASSWORD = "s3cret"
  local site

  before_each(function()
    site = new_site()
  end)

  after_each(function()
    site:close()
  end)

  local function run_worker(words, environment)
    local command = "env -u LUAPOOL_REDIS_URL %s %s scripts/luapool worker --stream jobs %s"
    return helpers.shell(command:format(environment or "", helpers.LUA, words))
  end

  --- What a pool raises and what a worker says, neither of which may hold the password.
  local function assert_refused(url, pattern)
    local run = run_worker("--modules spec.support.remote --redis " .. helpers.quote(url))
    assert.not_equal(0, run.status)
    for _, text in ipairs({
      run.stdout .. run.stderr,
      tostring(helpers.raised(site.pool, site, { url = url })),
    }) do
      assert.matches(pattern, text)
      assert.not_matches(PASSWORD, text)
    end
  end

  local function start_guarded_server()
    site.login = "-a " .. PASSWORD
    return site:start_tcp_server("--requirepass " .. PASSWORD)
  end

  it("uses the user, the escaped password and the database of a URL", function()
    local port = site:start_tcp_server()
    site:cli("acl setuser ann on '>p@ss:/%' '~jobs*' +@all")
    site.url = ("redis://ann:p%%40ss%%3A%%2F%%25@127.0.0.1:%d/3"):format(port)
    site:worker()
    assert.resolves_to(site:pool():submit(remote.double, 2), 4)
    assert.same({ "0", "1" }, { site:cli("exists jobs"), site:cli("-n 3 exists jobs") })
    assert.matches("user=ann", site:cli("client list"))
  end)

  it("takes the URL from the environment", function()
    site:start_server()
    local environment = "env LUAPOOL_REDIS_URL=" .. site.url
    site:spawn(
      ("%s %s scripts/luapool worker --stream jobs --modules string"):format(
        environment,
        helpers.LUA
      )
    )
    local script = site.scratch.file(
      "script.lua",
      [[
      local redis = require("luapool.redis")
      local pool <close> = redis.pool({ stream = "jobs", modules = { "string" } })
      print(pool:invoke("string.upper", "a"))
    ]]
    )
    local run = helpers.shell(("%s %s %s"):format(environment, helpers.LUA, script))
    assert.equal("A\n", run.stdout)
  end)

  it("names the variable when there is no URL", function()
    local run = run_worker("--modules string")
    assert.equal(2, run.status)
    assert.matches("LUAPOOL_REDIS_URL", run.stderr)
  end)

  it("names a server that is not there", function()
    assert_refused(site.url, "redis%.socket: No such file")
  end)

  it("says that a password is wrong or missing, without showing it", function()
    local port = start_guarded_server()
    assert_refused(
      ("redis://:not-%s@127.0.0.1:%d"):format(PASSWORD, port),
      "refused the user or the password"
    )
    assert_refused(
      ("redis://bob:%s@127.0.0.1:%d"):format(PASSWORD, port),
      "refused the user or the password"
    )
    assert_refused(("redis://127.0.0.1:%d"):format(port), "wants a password")
    assert_refused(("redis://:%s@127.0.0.1:%d/99"):format(PASSWORD, port), "DB index")
  end)

  it("does not repeat a malformed URL", function()
    local port = start_guarded_server()
    for _, form in ipairs({
      "rediss://:%s@127.0.0.1:%d",
      "redis://%s@127.0.0.1:%d",
      "redis://:%s@127.0.0.1:%d/x",
      ":%s@127.0.0.1:%d",
    }) do
      assert_refused(form:format(PASSWORD, port), "URL must be")
    end
  end)

  it("does not repeat a URL that is given in the wrong place", function()
    local url = ("redis://:%s@127.0.0.1:%d"):format(PASSWORD, start_guarded_server())
    local new_pool = require("luapool.redis").pool
    for _, options in ipairs({ url, { url }, { uri = url } }) do
      assert.not_matches(PASSWORD, helpers.raised(new_pool, options))
    end
    for _, words in ipairs({ url, "--url " .. url, "--url=" .. url }) do
      assert.not_matches(PASSWORD, run_worker("--modules string " .. words).stderr)
    end
  end)

  it("keeps the password out of logs, errors and names through an outage", function()
    site.url = ("redis://:%s@127.0.0.1:%d"):format(PASSWORD, start_guarded_server())
    local worker, pool = site:worker(), site:pool({ give_up_after = 0.2 })
    local texts = { tostring(pool), tostring(helpers.failure(pool:submit(remote.raise, "boom"))) }
    texts[4] = helpers.logged(function()
      site:cli("config set requirepass changed")
      site.login = "-a changed"
      site:cli("client kill type normal")
      texts[3] = tostring(helpers.failure(pool:submit(remote.echo)))
      worker:await_log("trying again")
      pool:close(0)
    end)
    assert.matches("127.0.0.1.*refused the user or the password", texts[3])
    assert.matches("trying again", texts[4])
    assert.not_matches(PASSWORD, table.concat(texts) .. worker:log() .. luapool.metrics())
  end)

  it("gives up on a server that does not answer", function()
    site:start_server()
    site.server:signal("STOP")
    assert.matches("no answer in time", helpers.raised(site.pool, site))
  end)

  it("says that the stream's key holds something else", function()
    site:start_server()
    site:cli("set jobs 1")
    assert_refused(site.url, "WRONGTYPE")
  end)

  it("does not start a worker whose module is missing or whose options are wrong", function()
    site:start_server()
    for words, pattern in pairs({
      ["--modules absent"] = "cannot load module 'absent'",
      ["--modules ,"] = "names no module",
      ["--modules string -j 0"] = "'0'",
      ["--modules string --reclaim-after 0"] = "'0'",
    }) do
      local run = run_worker(("--redis %s %s"):format(site.url, words))
      assert.not_equal(0, run.status)
      assert.matches(pattern, run.stderr)
    end
  end)
end)

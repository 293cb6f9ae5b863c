--- luapool.load: pools that a data file describes.
local backstage = require("luapool.backstage")
local check = require("luapool.check")
local core = require("luapool.core")
local datafile = require("luapool.datafile")
local log = require("luapool.log")
local options = require("luapool.options")
local pools = require("luapool.pool")
local text = require("luapool.text")
local view = require("luapool.view")

local configuration = {}

local LARGEST_FILE = 1 << 20
local POLL_SECONDS = 0.2

---@alias luapool.PoolsByName table<string, luapool.Pool>

local DEFAULTS = {
  keep_alive = 60,
  core_timeout = false,
  queue = 1024,
  growth = "queue_first",
  alerts = false,
  autosize = false,
}

---@param given table
---@param settings luapool.Settings
---@return string? option one that is fixed when a pool is made, and now differs
local function changed_fixed_option(given, settings)
  for name, value in pairs(given) do
    local wanted = options.live_rules[name] and {} or options.for_core({ [name] = value })
    for key, setting in pairs(wanted) do
      if settings[key] ~= (setting == math.huge and 0 or setting) then
        return name
      end
    end
  end
end

---A pool that a file made follows it in full, so an option that is taken out goes back to its
---default. A pool that the program made only takes what the file names.
---@param given table
---@param settings luapool.Settings
---@return table
local function live_changes(given, settings)
  local changes = view.overlay(settings.is_kept and DEFAULTS or nil)
  for name in pairs(options.live_rules) do
    if given[name] ~= nil then
      changes[name] = given[name]
    end
  end
  if not settings.is_kept then
    changes.core = given.core or math.min(settings.core, given.max or settings.core)
    changes.max = given.max or math.max(settings.max, changes.core)
  elseif not given.autosize then
    changes.core = given.core or given.max ~= math.huge and given.max or core.cpus()
    changes.max = given.max or math.max(1, changes.core)
  end
  if settings.is_kept and not settings.has_handler then
    changes.on_reject = given.on_reject or "abort"
  end
  return changes
end

---@param pool luapool.Pool?
---@param given table
---@return string? complaint
---@return string? option
local function find_conflict(pool, given)
  if given.core and given.max and given.core > given.max then
    return ("core (%d) cannot be above max (%d)"):format(given.core, given.max), "core"
  end
  local settings = pool and core.settings(pool)
  local fixed = settings and changed_fixed_option(given, settings)
  if fixed then
    return fixed .. " cannot be changed once the pool is made", fixed
  elseif settings and settings.has_init and given.on_reject == "caller_runs" then
    return 'on_reject "caller_runs" cannot go with the pool\'s init', "on_reject"
  end
end

---Checks every pool before it touches any.
---@param path string
---@param source string
---@return table<string, luapool.Pool>?
---@return string?
local function apply(path, source)
  local described, complaint = datafile.parse(path, source)
  if not described then
    return nil, complaint
  end
  local found, names = {}, check.sorted_keys(described)
  for _, name in ipairs(names) do
    local pool = pools.find(name)
    found[name] = pool and pool:state() == "running" and pool or nil
    local conflict, option = find_conflict(found[name], described[name])
    if conflict then
      return nil, datafile.locate(path, source, conflict, name, option)
    end
  end
  for _, name in ipairs(names) do
    if found[name] then
      found[name]:configure(live_changes(described[name], core.settings(found[name])))
    else
      found[name] = pools.create(view.overlay(described[name], { name = name, is_kept = true }))
    end
  end
  return found
end

---Reading by path sees every way of replacing a file. A text counts once it has been read twice,
---which lets an editor finish writing.
---@param path string
---@param applied string
function configuration.watch(path, applied)
  local previous = applied
  while true do
    core.sleep(POLL_SECONDS)
    local source, complaint = text.read_file(path, LARGEST_FILE)
    local current = source or ("\0" .. complaint)
    if current == previous and current ~= applied then
      applied = current
      if source then
        complaint = select(2, apply(path, source))
      end
      if complaint then
        log.error("%s; nothing was changed", complaint)
      else
        log.info("applied %s", path)
      end
      collectgarbage() -- its handles would keep pools that the program has dropped
    end
    previous = current
  end
end

---@param path string
---@param given? { watch: boolean? }
---@return table<string, luapool.Pool> pools
---@return luapool.Job? watcher
function configuration.load(path, given)
  check.value("load", "the path", path, check.path)
  local watches = check.options("load", given, { watch = check.boolean }).watch
  local source, complaint = text.read_file(path, LARGEST_FILE)
  local loaded
  if source then
    loaded, complaint = apply(path, source)
  end
  if not loaded then
    return check.raise("load: %s", complaint)
  elseif watches then
    return loaded, backstage.start("watcher", "luapool.configuration.watch", path, source)
  end
  return loaded
end

return configuration

--- The library's own background jobs. Each is one task on a pool that programs never see, and that
--- is stopped at exit only after their pools have finished.
local core = require("luapool.core")

local backstage = {}

---@class luapool.Job
---@field package title string
---@field pool luapool.Pool
---@field package finish fun(pool: luapool.Pool)
local Job = {}
Job.__index = Job

---Ends the job, and waits until it has ended.
function Job:close()
  if getmetatable(self) ~= Job then
    core.raise("close: write job:close() with a colon")
  end
  self.finish(self.pool)
  self.pool:await_termination()
end

Job.__close = Job.close

function Job:__tostring()
  return ("luapool.%s (%s)"):format(
    self.title,
    self.pool:state() == "terminated" and "closed" or "running"
  )
end

---@param title string
---@param is_stopped_at_exit boolean
---@param task string
---@param ... any
---@return luapool.Job
local function start(title, is_stopped_at_exit, task, ...)
  local pool = core.new_pool({
    name = "luapool-" .. title,
    name_prefix = "luapool-" .. title,
    max = 1,
    daemon = is_stopped_at_exit,
    is_backstage = true,
  })
  pool:execute(task, ...)
  pool:shutdown()
  return setmetatable({ title = title, pool = pool, finish = pool.shutdown_now }, Job)
end

---Runs until the job is closed or the program ends, whether or not the job is kept.
---@param title string
---@param task string
---@param ... any
---@return luapool.Job
function backstage.start(title, task, ...)
  return start(title, true, task, ...)
end

---For a task that an interrupt could cost data. It must return soon after `core.is_exiting()`.
---@param title string
---@param task string
---@param ... any
---@return luapool.Job
function backstage.start_uninterrupted(title, task, ...)
  return start(title, false, task, ...)
end

---Has `close` call `finish`, which must make the task return, instead of interrupting it.
---@param finish fun()
---@return luapool.Job self
function Job:ended_by(finish)
  self.finish = finish
  return self
end

return backstage

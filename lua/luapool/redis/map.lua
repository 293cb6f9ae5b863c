--- A Redis pool's map. Only a listed function can run there, so each item is a task of its own.
local Source = require("luapool.source")
local check = require("luapool.check")
local core = require("luapool.core")
local progress = require("luapool.progress")

local MOST_IN_FLIGHT = 4096

local rules = { keep_going = check.boolean, progress = progress.rule }

---@param future luapool.Future
---@return any value
---@return luapool.Error? err
local function first_result(future)
  local succeeded, value, message = future:result()
  if not succeeded then
    return nil, value
  end
  return value, value == nil and message ~= nil and core.copy_error(message) or nil
end

---@param flying table<integer, luapool.Future>
local function stop(flying)
  for _, future in pairs(flying) do
    future:interrupt()
    future:result() -- the caller has another error
  end
end

---@param submit fun(item: any): luapool.Future
---@param list any[]
---@param given? luapool.MapOptions
---@return any[] results
---@return table<integer, luapool.Error>? errors
return function(submit, list, given)
  check.value("map", "the list", list, check.table)
  local options, total = check.options("map", given, rules), Source.new("map", list).total
  local results, errors, mailbox, sent, ended = { n = total }, {}, core.mailbox(), 0, 0
  local flying <close> = setmetatable({}, { __close = stop })
  local meter <close> = progress.new(options.progress, total)

  local function finish(index, value, err)
    flying[index], results[index], errors[index], ended = nil, value, err, ended + 1
    if err then
      err.index = index
      if not options.keep_going then
        error(err, 0)
      end
    end
    meter:add(1)
  end

  while ended < total do
    local index = mailbox:take()
    if index then
      finish(index, first_result(flying[index]))
    elseif sent < total and sent - ended < MOST_IN_FLIGHT then
      sent = sent + 1
      local is_sent, future = pcall(submit, list[sent])
      if is_sent then
        flying[sent] = future
        mailbox:watch(future, sent)
      else
        finish(sent, nil, check.only_transfer(future))
      end
    else
      mailbox:wait()
    end
  end
  if options.keep_going then
    return results, errors
  end
  return results
end

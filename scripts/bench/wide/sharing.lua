--- Shared objects.
local luapool = require("luapool")
local measure = require("scripts.bench.measure")

local rows = ... ---@type luapool.bench.Rows

local compare_call = rows.compare_call

local counter, store, channel = luapool.counter(), luapool.store(), luapool.channel()
local array, list = luapool.array("f64", rows.COUNT), measure.list(rows.COUNT)
local share, channels = luapool.share(list), { luapool.channel(), channel }

local function copy_list()
  return rows.copy(list)
end

compare_call("counter:add and compare_and_set", function(i)
  counter:compare_and_set(counter:add(), i)
end)
compare_call("store:set and get", function(i)
  store:set(i, i)
  store:get(i)
end)
compare_call("store:update", function(i)
  store:update(i, rows.echo)
end)
for i = 1, rows.COUNT do
  store:set(i, i)
end
compare_call("store:snapshot of 500", function()
  store:snapshot()
end, copy_list, 10)
compare_call("an array's element, set and got", function(i)
  array[i] = array[i] + 1
end)
compare_call("array:read and write of 500", function()
  array:write(1, array:read())
end, copy_list, 10)
compare_call("channel:send and receive", function(i)
  channel:send(i)
  channel:receive()
end)
compare_call("send and select", function(i)
  channel:send(i)
  luapool.select(channels)
end)
compare_call("share of 500", function()
  luapool.share(list)
end, copy_list, 10)
compare_call("share:get", function()
  share:get()
end)

--- Tasks that never end by themselves, and their parts.
local luapool = require("luapool")

local function spin(ready)
  ready()
  while true do
  end
end

local function closing(handler)
  return setmetatable({}, { __close = handler })
end

local function keep_trying(call, ...)
  while true do
    call(...)
  end
end

local LOOPS = {
  { "a bare loop", spin },
  {
    "endless tail calls",
    function(ready)
      local function again()
        return again()
      end
      ready()
      again()
    end,
  },
  {
    "pcall in a loop",
    function(ready)
      keep_trying(pcall, spin, ready)
    end,
  },
  {
    "pcall of pcall",
    function(ready)
      keep_trying(pcall, pcall, pcall, spin, ready)
    end,
  },
  {
    "xpcall in a loop",
    function(ready)
      keep_trying(xpcall, spin, debug.traceback, ready)
    end,
  },
  {
    "xpcall with a handler that loops",
    function(ready)
      keep_trying(xpcall, spin, function()
        while true do
        end
      end, ready)
    end,
  },
  {
    "a message handler",
    function(ready)
      keep_trying(xpcall, error, function()
        spin(ready)
      end)
    end,
  },
  {
    "the reader of load",
    function(ready)
      keep_trying(load, function()
        spin(ready)
      end)
    end,
  },
  {
    "a loaded chunk that calls pcall",
    function(ready)
      load("local spin, ready = ... while true do pcall(spin, ready) end")(spin, ready)
    end,
  },
  {
    "a module that is being required",
    function(ready)
      package.preload.endless = function()
        spin(ready)
      end
      keep_trying(pcall, require, "endless")
    end,
  },
  {
    "a resumed coroutine",
    function(ready)
      while true do
        coroutine.resume(coroutine.create(spin), ready)
      end
    end,
  },
  {
    "a wrapped coroutine",
    function(ready)
      while true do
        pcall(coroutine.wrap(spin), ready)
      end
    end,
  },
  {
    "coroutines within coroutines",
    function(ready)
      local function descend(depth)
        if depth == 0 then
          spin(ready)
        end
        while true do
          pcall(coroutine.resume, coroutine.create(descend), depth - 1)
        end
      end
      descend(20)
    end,
  },
  {
    "a generator that keeps yielding",
    function(ready)
      ready()
      keep_trying(coroutine.wrap(keep_trying), coroutine.yield)
    end,
  },
  {
    "a pcall that has yielded",
    function(ready)
      keep_trying(coroutine.wrap(keep_trying), pcall, function()
        coroutine.yield()
        spin(ready)
      end)
    end,
  },
  {
    "a handler run by coroutine.close",
    function(ready)
      while true do
        local thread = coroutine.create(function()
          local _ <close> = closing(function()
            spin(ready)
          end)
          coroutine.yield()
        end)
        coroutine.resume(thread)
        coroutine.close(thread)
      end
    end,
  },
  {
    "a loop whose __close handler raises",
    function(ready)
      keep_trying(pcall, function()
        local _ <close> = closing(function()
          error("another error")
        end)
        spin(ready)
      end)
    end,
  },
  {
    "a coroutine whose __close handler yields",
    function(ready)
      local thread = coroutine.create(pcall)
      coroutine.resume(thread, function()
        local _ <close> = closing(function()
          coroutine.yield()
        end)
        spin(ready)
      end)
      keep_trying(luapool.sleep, 1)
    end,
  },
  {
    "a comparison for table.sort",
    function(ready)
      keep_trying(pcall, table.sort, { 1, 2 }, function()
        spin(ready)
      end)
    end,
  },
  {
    "a __tostring that print calls",
    function(ready)
      print(setmetatable({}, {
        __tostring = function()
          spin(ready)
        end,
      }))
    end,
  },
  {
    "the __tostring of its own error",
    function(ready)
      error(setmetatable({}, {
        __tostring = function()
          spin(ready)
        end,
      }))
    end,
  },
  {
    "the __transfer of its result",
    function(ready)
      return setmetatable({}, {
        __transfer = function()
          spin(ready)
        end,
      })
    end,
  },
  {
    "the __transfer of an argument",
    function(ready)
      local value = setmetatable({}, {
        __transfer = function()
          spin(ready)
        end,
      })
      keep_trying(pcall, luapool.share, value)
    end,
  },
  {
    "the update of a store",
    function(ready)
      local store = luapool.store()
      keep_trying(pcall, store.update, store, "key", function()
        spin(ready)
      end)
    end,
  },
  {
    "a callback that dispatch runs",
    function(ready)
      while true do
        local promise = luapool.promise()
        promise:on_done(function()
          spin(ready)
        end)
        promise:resolve()
        luapool.dispatch(1)
      end
    end,
  },
  {
    "a loop under a debug hook of its own",
    function(ready)
      debug.sethook(function() end, "l")
      spin(ready)
    end,
  },
  {
    "a loop that makes objects with finalizers",
    function(ready)
      local class = {
        __gc = function()
          for _ = 1, 100 do
          end
        end,
      }
      ready()
      while true do
        setmetatable({}, class)
      end
    end,
  },
}

return { spin = spin, closing = closing, keep_trying = keep_trying, LOOPS = LOOPS }

--- A tour: parallel work on real files, a pool that overflows into another, and a captured error.
local luapool = require("luapool")

local function count_words(path)
  local file <close> = assert(io.open(path, "rb"))
  local seen, words, distinct = {}, 0, 0
  for word in file:read("a"):lower():gmatch("%a+") do
    words, distinct = words + 1, distinct + (seen[word] and 0 or 1)
    seen[word] = true
  end
  return words, distinct
end

local paths = {}
local find <close> = assert(
  io.popen(
    "find /usr/share /usr/include -type f -readable \\( -name '*.lua' -o -name '*.h' "
      .. "\\) 2>/dev/null | head -n 2000"
  )
)
for path in find:lines() do
  paths[#paths + 1] = path
  local file <close> = assert(io.open(path))
  assert(file:read("a")) -- so that neither run pays for the disk
end

print(("1. Counting the words of %d Lua and C files"):format(#paths))
local began, expected = luapool.now(), {}
for i, path in ipairs(paths) do
  expected[i] = { count_words(path) }
end
local serial = luapool.now() - began

local pool <close> = luapool.fixed({ thread_factory = "counter-%d" })
local futures, total = {}, 0
began = luapool.now()
for i, path in ipairs(paths) do
  futures[i] = pool:submit(count_words, path)
end
for i, future in ipairs(futures) do
  local words, distinct = future:get()
  assert(words == expected[i][1] and distinct == expected[i][2], "the counts disagree")
  total = total + words
end
local parallel = luapool.now() - began
print(
  ("   %d words both ways: %.2f s serially, %.2f s on %d workers, a speed-up of %.1f"):format(
    total,
    serial,
    parallel,
    luapool.cpus(),
    serial / parallel
  )
)

print("2. Overloading a small pool, whose handler logs and forwards")
io.stdout:flush()
local overflow <close> = luapool.fixed(1, { name = "overflow" })
local small <close> = luapool.new({
  name = "small",
  max = 1,
  queue = 1,
  on_reject = function(task, _, reason)
    luapool.log.warn("small is %s: forwarding %s", reason, task.name)
    task:forward(overflow)
  end,
})
local gate, orders = luapool.promise(), {}
for i = 1, 4 do
  orders[i] = small:with({ name = "order " .. i }):submit(function()
    gate:get()
    return luapool.thread_name()
  end)
end
gate:resolve()
for i, order in ipairs(orders) do
  print(("   order %d ran on %s"):format(i, order:get()))
end

print("3. An error, captured with the worker's traceback")
local succeeded, err = pool:submit(count_words, "/no/such/file"):result()
assert(not succeeded)
print("   " .. tostring(err):gsub("\n", "\n   "))

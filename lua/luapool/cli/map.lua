--- luapool map: a function over lines or arguments, in parallel.
---
--- pool:imap would block in its source while results are ready. This waits for input and for
--- results at once, and hands lines over as one string, which is far cheaper than a list of them.
local Lines = require("luapool.cli.lines")
local Printer = require("luapool.cli.printer")
local common = require("luapool.cli.common")
local core = require("luapool.core")
local luapool = require("luapool")
local progress = require("luapool.progress")

local map = {}

local STDIN = 0
local LOOK_SECONDS = 0.04

-- A block is sized for half of this, and stops early after all of it, so that results get printed.
local LONGEST_SECONDS = 0.05
local LARGEST_BLOCK = 16384

-- A time limit stops a whole block. Such a block is small, and ends at a failure, whose record a
-- later stop would lose.
local LARGEST_LIMITED_BLOCK = 256

---@param command table
function map.describe(command)
  command:summary("Call a function on each item or line of input, in parallel.")
  command:description(
    "Calls the function that the task file returns on each item, or on each line of "
      .. "stdin, and prints what it returns."
  )
  command:argument("task", "A Lua file that returns a function.")
  command:argument("items", "Taken instead of the lines of stdin."):args("*")
  command
    :option("-j --jobs", "Workers; one per CPU by default.")
    :argname("N")
    :convert(common.worker_count)
  command
    :option("--time-limit", "Fail an item that runs longer.")
    :argname("SECONDS")
    :convert(common.seconds)
  command:flag("-0 --null", "Items on stdin end in a zero byte, as from find -print0.")
  command:flag("--unordered", "Print results as they come, not in the order of the items.")
  command:flag("--keep-going", "Go on after an item fails.")
end

---@class luapool.Block
---@field first integer the number of its first item
---@field count integer
---@field items string|string[]
---@field future luapool.Future
---@field output luapool.Channel
---@field started luapool.Counter? the position of its latest item, under a time limit

---@class luapool.Flow
---@field arguments table
---@field target luapool.Submitter
---@field input luapool.Lines
---@field printer luapool.Printer
---@field mailbox luapool.Mailbox
---@field blocks table<integer, luapool.Block> by first item, while the mailbox watches them
---@field workers integer
---@field most_blocks integer
---@field taken integer items
---@field size integer items in the next block
---@field look_at number
---@field is_failing boolean? a block has had a failure, at which the command will stop
local Flow = {}
Flow.__index = Flow

---@param items string|string[]
---@param first integer
---@param count integer
function Flow:launch(items, first, count)
  local output, started = luapool.channel(math.huge), self.arguments.time_limit and core.counter(1)
  local future = core.submit_watched(
    self.target,
    self.mailbox,
    first,
    "luapool.cli.item.run",
    items,
    output,
    self.arguments.keep_going and not started,
    LONGEST_SECONDS,
    started
  )
  self.blocks[first] = {
    first = first,
    count = count,
    items = items,
    future = future,
    output = output,
    started = started,
  }
end

---@return boolean
function Flow:has_room()
  return #self.mailbox < self.most_blocks and self.printer:has_room() and not self.is_failing
end

function Flow:launch_available()
  local input = self.input
  while input.available > 0 and self:has_room() do
    local count = math.min(self.size, math.ceil(input.available / self.workers))
    self:launch(input:take(count), self.taken + 1, count)
    self.taken = self.taken + count
  end
end

---A block that turned out slow has stopped early. What is left of it is shared out.
---@param block luapool.Block
---@param ran integer
function Flow:relaunch_rest(block, ran)
  local rest = Lines.over(block.items, block.count)
  rest:take(ran)
  while rest.available > 0 do
    local first = block.first + block.count - rest.available
    local count =
      math.min(rest.available, math.max(self.size, (block.count - ran) // self.most_blocks))
    self:launch(rest:take(count), first, count)
  end
  block.count = ran
end

---What the block would have returned, had its task not failed.
---@param block luapool.Block
---@param err luapool.Error
---@return luapool.ItemFailure[] failures
---@return integer ran
---@return number seconds
local function blame(block, err)
  local position = block.started and block.started:get() or 1
  local lines = Lines.over(block.items, block.count)
  lines:take(position - 1)
  local taken = lines:take(1)
  local item = type(taken) == "string" and taken:sub(1, -2) or taken[1]
  local ran = block.started and position or block.count
  return { { position = position, item = item, message = err.message } }, ran, math.huge
end

---@param block luapool.Block
function Flow:open(block)
  local succeeded, failures, ran, seconds = block.future:result()
  if not succeeded then
    failures, ran, seconds = blame(block, failures)
  end
  local fitting = LONGEST_SECONDS / 2 * ran // (seconds + 1e-9)
  local largest = block.started and LARGEST_LIMITED_BLOCK or LARGEST_BLOCK
  self.size = math.tointeger(math.max(1, math.min(fitting, 4 * ran, largest))) or 1
  if #failures > 0 and not self.arguments.keep_going then
    self.is_failing = true
  elseif ran < block.count then
    self:relaunch_rest(block, ran)
  end
  self.blocks[block.first] = nil
  self.printer:add_finished(block, failures)
end

function Flow:run()
  local input, mailbox, printer = self.input, self.mailbox, self.printer
  while not printer:is_stopped() and (#mailbox > 0 or input.available > 0 or not input.has_ended) do
    self:launch_available()
    if input.available == 0 and not input.has_ended then
      input:read(mailbox:descriptor())
    else
      mailbox:wait(LOOK_SECONDS)
    end
    for first in mailbox.take, mailbox do
      self:open(self.blocks[first])
    end
    if core.now() >= self.look_at then
      printer:print_unfinished(self.blocks)
      self.look_at = core.now() + LOOK_SECONDS
    end
  end
end

---@param path string
---@param workers integer
---@return luapool.Pool
local function start_pool(path, workers)
  local source = common.read_script(path)
  common.search_beside(path)
  local pool = luapool.fixed(workers, {
    name = "map",
    daemon = true,
    queue = math.huge, -- the flow bounds it
    init = function(worker)
      worker.state.task = require("luapool.cli.item").load_task(path, source)
    end,
  })
  common.check_started(pool:submit(os.clock), path) -- any task that loads no module
  return pool
end

---@param arguments table
---@return integer
function map.main(arguments)
  local workers = arguments.jobs or luapool.cpus()
  local has_items = #arguments.items > 0
  local is_typed = not has_items and core.terminal_size(STDIN) ~= nil
  local input = has_items and Lines.over(arguments.items, #arguments.items)
    or Lines.of_stdin(arguments.null)
  local meter <close> = progress.new(not is_typed, has_items and #arguments.items or nil)
  local pool = start_pool(arguments.task, workers)
  local flow = setmetatable({
    arguments = arguments,
    target = pool:with({ time_limit = arguments.time_limit }),
    input = input,
    printer = Printer.new(arguments, meter),
    mailbox = core.mailbox(true),
    blocks = {},
    workers = workers,
    most_blocks = 4 * workers + 8,
    taken = 0,
    size = 1,
    look_at = 0,
  }, Flow)
  flow:run()
  return flow.printer.has_failed and common.FAILED or 0
end

return map

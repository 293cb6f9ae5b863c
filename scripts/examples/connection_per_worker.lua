-- A connection cannot cross to another thread, so each worker opens its own in `init`, keeps it in
-- `worker.state` and closes it in `on_exit`. Needs LuaSQL's SQLite driver (lua-sql-sqlite3).
local driver = require("luasql.sqlite3")
local luapool = require("luapool")

local path = os.tmpname()
local _ <close> = setmetatable({}, {
  __close = function()
    os.remove(path)
  end,
})

local function create_orders()
  local environment = assert(driver.sqlite3())
  local connection = assert(environment:connect(path))
  assert(connection:execute("CREATE TABLE orders (customer INTEGER, amount INTEGER)"))
  assert(connection:execute("INSERT INTO orders VALUES (1, 10), (2, 5), (1, 20), (3, 7), (2, 1)"))
  connection:close()
  environment:close()
end

local function total_of(customer)
  local query = ("SELECT sum(amount) FROM orders WHERE customer = %d"):format(customer)
  local cursor = assert(luapool.worker().state.connection:execute(query))
  local total = cursor:fetch()
  cursor:close()
  return total
end

create_orders()

local opened, closed = luapool.counter(), luapool.counter()
local pool <close> = luapool.fixed(2, {
  init = function(worker)
    worker.state.environment = assert(driver.sqlite3())
    worker.state.connection = assert(worker.state.environment:connect(path))
    opened:add()
  end,
  on_exit = function(worker)
    worker.state.connection:close()
    worker.state.environment:close()
    closed:add()
  end,
})

local totals = pool:map(total_of, { 1, 2, 3 })
pool:close()

assert(totals[1] == 30 and totals[2] == 6 and totals[3] == 7)
assert(opened:get() <= 2 and closed:get() == opened:get())
print(("totals %s over %d connections"):format(table.concat(totals, ", "), opened:get()))

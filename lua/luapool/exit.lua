--- os.exit for a task that runs many items. A worker's own would fail them all.
local exit = {}

---@param code any
local function fail_item(code)
  error(("os.exit(%s) was called in a task or a hook"):format(code == nil and "" or code), 2)
end

local Restorer = {
  __close = function(restorer)
    rawset(os, "exit", restorer.exit)
  end,
}

---Until the result is closed, os.exit only raises.
---@return table restorer
function exit.confine()
  local restorer = setmetatable({ exit = os.exit }, Restorer)
  rawset(os, "exit", fail_item)
  return restorer
end

return exit

local helpers = require("spec.support.helpers")
local luapool = require("luapool")

describe("the reference", function()
  local text = helpers.read_file("docs/reference.md")

  --- The functions of `owner` that the page shows as a call after none of the prefixes.
  local function missing_from_page(owner, ...)
    local missing = {}
    for name, value in pairs(owner) do
      local is_named = type(value) ~= "function"
      for _, prefix in ipairs({ ... }) do
        is_named = is_named or text:find("`" .. prefix .. name .. "(", 1, true) ~= nil
      end
      missing[#missing + 1] = not is_named and name or nil
    end
    table.sort(missing)
    return missing
  end

  local function methods_of(handle)
    return debug.getmetatable(handle).__index
  end

  it("names every function of the module", function()
    assert.same({}, missing_from_page(luapool, "luapool."))
    assert.same({}, missing_from_page(luapool.log, "luapool.log."))
    assert.same({}, missing_from_page(luapool.reject, "luapool.reject."))
  end)

  it("names every method of a pool", function()
    local pool <close> = luapool.single()
    assert.same({}, missing_from_page(methods_of(pool), "pool:"))
  end)

  it("names every method of a future", function()
    assert.same({}, missing_from_page(methods_of(luapool.promise()), "future:", "promise:"))
  end)
end)

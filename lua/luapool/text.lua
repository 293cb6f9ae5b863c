--- Text from users, made fit for formats that insist on UTF-8.
local text = {}

---Spells each byte that is not part of a UTF-8 character as `\xNN`.
---@param bytes string
---@return string
function text.to_utf8(bytes)
  local parts, from = {}, 1
  while true do
    local is_valid, invalid_at = utf8.len(bytes, from)
    if is_valid then
      return from == 1 and bytes or table.concat(parts) .. bytes:sub(from)
    end
    parts[#parts + 1] = ("%s\\x%02X"):format(
      bytes:sub(from, invalid_at - 1),
      bytes:byte(invalid_at)
    )
    from = invalid_at + 1
  end
end

---@param contents string
---@return string
function text.without_byte_order_mark(contents)
  return contents:sub(1, 3) == "\239\187\191" and contents:sub(4) or contents
end

---Returns the whole file, or nil and a reason that names it.
---@param path string
---@param limit integer bytes
---@return string?
---@return string?
function text.read_file(path, limit)
  local file <close>, reason = io.open(path, "rb")
  if not file then
    return nil, reason
  end
  local contents, failure = file:read(limit + 1)
  if failure or (contents and #contents > limit) then
    return nil, ("%s: %s"):format(path, failure or ("larger than %d bytes"):format(limit))
  elseif contents and (contents:find("^\255\254") or contents:find("^\254\255")) then
    return nil, path .. ": saved as UTF-16; save it as UTF-8"
  end
  return text.without_byte_order_mark(contents or "")
end

return text

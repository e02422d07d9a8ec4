-- The stream of rejected entries. It has a budget in bytes, past which the oldest are dropped.
-- An entry has the request's own fields, then `invocation` and `rejection`. If those had to be cut
-- short, the field `CUT` comes between, with their full size.
local rejections = { CUT = "cut_from_bytes" }

local MAX_FIELDS = 2000 -- names and values; unpack fails near 8,000
local SHARE_OF_MAXMEMORY = 0.1
local MAX_ENTRY_SHARE = 1 / 8 -- of the budget, so that one huge entry does not push out the rest
local CUT_FIELD_BYTES = 1024
local MAX_DROPS = 500

local function size_of(fields)
  local size = 0
  for _, text in ipairs(fields) do size = size + #text + 8 end
  return size
end

-- Change the count of the stream's bytes, and return the new total.
local function count_bytes(change)
  local total = redis.call("HINCRBY", keys.meta, "rejected_bytes", digits(change))
  if total > 0 then return total end
  redis.call("HDEL", keys.meta, "rejected_bytes") -- format 2 did not count its entries
  return 0
end

function rejections.budget()
  local maxmemory = memory.limit() or math.huge
  return math.min(settings.get("rejected_limit"), maxmemory * SHARE_OF_MAXMEMORY)
end

-- Delete an entry, as XRANGE gives it. Returns how many bytes the rest have, and its own size.
function rejections.drop(entry)
  local size = size_of(entry[2])
  redis.call("XDEL", keys.rejected, entry[1])
  redis.call("XDEL", keys.rejected_copy, entry[1]) -- or a rewrite under way would bring it back
  return count_bytes(-size), size
end

-- Delete a page of the oldest entries, up to the id `through`. Returns how many, and whether
-- more may be left.
function rejections.drop_oldest(through)
  local count = 0
  local bytes = 0
  while count < MAX_DROPS and bytes < 8 * 1024 * 1024 do
    local entry = redis.call("XRANGE", keys.rejected, "-", through, "COUNT", "1")[1]
    if not entry then return count, false end
    local _, size = rejections.drop(entry)
    count = count + 1
    bytes = bytes + size
  end
  return count, true
end

-- Drop the oldest entries while the rest have more bytes than the budget.
function rejections.trim(total)
  for _ = 1, MAX_DROPS do
    if total <= rejections.budget() then return end
    local oldest = redis.call("XRANGE", keys.rejected, "-", "+", "COUNT", "1")[1]
    total = oldest and rejections.drop(oldest) or count_bytes(-total)
  end
end

-- Keep an entry's fields, followed by which entry it was and why it was rejected.
function rejections.keep(fields, invocation, outcome)
  if #fields > MAX_FIELDS then fields = { "fields", cjson.encode(fields) } end
  local size = size_of(fields)
  if size > rejections.budget() * MAX_ENTRY_SHARE then
    for i, text in ipairs(fields) do fields[i] = string.sub(text, 1, CUT_FIELD_BYTES) end
    table.insert(fields, rejections.CUT)
    table.insert(fields, digits(size))
  end
  for _, item in ipairs({ "invocation", invocation or "", "rejection", outcome }) do
    table.insert(fields, item)
  end
  redis.call("XADD", keys.rejected, "*", unpack(fields))
  rejections.trim(count_bytes(size_of(fields)))
end

return rejections

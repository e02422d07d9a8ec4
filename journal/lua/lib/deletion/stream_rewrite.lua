-- Replaces a stream with a copy that lacks some entries, page by page, while it is in use.
--
-- XDEL only marks an entry. Its bytes stay in memory, and go into every snapshot, until all the
-- entries of its block are deleted. The copy has the same ids and, through group_copy.lua, the same
-- consumer groups, so readers do not notice the change.
local stream_rewrite = {}

local ENTRIES_AT_ONCE = 8 -- few, as any of them may be megabytes
local TRIMMED_AT_ONCE = 10000
local HIGHEST_ID = "18446744073709551615-18446744073709551615"

-- A reply of alternating names and values, as a table.
function stream_rewrite.as_table(fields)
  local named = {}
  for i = 1, #fields, 2 do named[fields[i]] = fields[i + 1] end
  return named
end

local function size_of(fields)
  local size = 0
  for _, text in ipairs(fields) do size = size + #text end
  return size
end

-- Copy entries as far as this batch may. Returns whether the copy has caught up.
local function copy_entries(key, copy, progress, is_unwanted, drop)
  while copies.has_budget() do
    local start = progress.entry and "(" .. progress.entry or "-"
    local page = redis.call("XRANGE", key, start, "+", "COUNT", ENTRIES_AT_ONCE)
    for _, entry in ipairs(page) do
      copies.spend_on_item(size_of(entry[2]))
      if is_unwanted(entry) then
        drop(entry)
      else
        redis.call("XADD", copy, entry[1], unpack(entry[2]))
      end
      progress.entry = entry[1]
    end
    if #page < ENTRIES_AT_ONCE then return true end
  end
  return false
end

-- Take out of the copy a page of what has been trimmed from the original since it was copied.
-- Returns whether that was all.
local function repeat_trim(key, copy)
  local first = redis.call("XRANGE", key, "-", "+", "COUNT", 1)[1]
  local oldest_id = first and first[1] or HIGHEST_ID
  -- Only an approximate trim can be bounded. It leaves at most part of one block.
  local trimmed = redis.call(
    "XTRIM", copy, "MINID", "~", oldest_id, "LIMIT", TRIMMED_AT_ONCE)
  copies.spend(trimmed)
  if trimmed == 0 then redis.call("XTRIM", copy, "MINID", oldest_id) end
  return trimmed == 0
end

-- Do a page of the rewrite, in the key `copy`. `drop` is given each entry that `is_unwanted`, to
-- delete it from the original at once. Returns whether the copy has taken the original's place.
function stream_rewrite.advance(key, copy, progress, is_unwanted, drop)
  local exists = redis.call("EXISTS", key) == 1
  local has_begun = progress.entry or progress.pass
  if not (exists and has_begun) then redis.call("UNLINK", copy) end
  if not exists then return true end
  if not copy_entries(key, copy, progress, is_unwanted, drop) then return false end
  if redis.call("EXISTS", copy) == 0 then
    redis.call("XADD", copy, "MAXLEN", 0, "0-1", "", "") -- makes an empty stream
  end
  if not repeat_trim(key, copy) or not group_copy.advance(key, copy, progress) then return false end

  local info = stream_rewrite.as_table(redis.call("XINFO", "STREAM", key))
  redis.call("XSETID", copy, info["last-generated-id"],
    "ENTRIESADDED", digits(info["entries-added"]), "MAXDELETEDID", info["max-deleted-entry-id"])
  redis.call("UNLINK", key) -- RENAME would free it all before it returns
  redis.call("RENAME", copy, key)
  return true
end

return stream_rewrite

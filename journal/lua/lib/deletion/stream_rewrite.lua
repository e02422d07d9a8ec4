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

-- The entries that follow an id, or the first ones if there is no id.
local function page_after(key, id)
  return redis.call("XRANGE", key, id and "(" .. id or "-", "+", "COUNT", ENTRIES_AT_ONCE)
end

-- Copy entries as far as this batch may. Returns whether the copy has caught up.
local function copy_entries(key, copy, progress, is_unwanted, drop)
  while copies.has_budget() do
    local page = page_after(key, progress.entry)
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

-- Take out of the copy the entries that have been deleted from the original since they were copied,
-- as far as this batch may. Returns whether that was all.
local function repeat_deletes(key, copy, progress)
  while redis.call("XLEN", copy) > redis.call("XLEN", key) do
    if not copies.has_budget() then return false end
    local page = page_after(copy, progress.compared)
    for _, entry in ipairs(page) do
      local id = entry[1]
      copies.spend_on_item(size_of(entry[2]))
      if #redis.call("XRANGE", key, id, id) == 0 then redis.call("XDEL", copy, id) end
    end
    progress.compared = #page > 0 and page[#page][1] or nil
  end
  progress.compared = nil
  return true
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
  if not (repeat_trim(key, copy) and repeat_deletes(key, copy, progress)) then return false end
  if not group_copy.advance(key, copy, progress) then return false end

  local info = stream_rewrite.as_table(redis.call("XINFO", "STREAM", key))
  redis.call("XSETID", copy, info["last-generated-id"],
    "ENTRIESADDED", digits(info["entries-added"]), "MAXDELETEDID", info["max-deleted-entry-id"])
  redis.call("UNLINK", key) -- RENAME would free it all before it returns
  redis.call("RENAME", copy, key)
  return true
end

return stream_rewrite

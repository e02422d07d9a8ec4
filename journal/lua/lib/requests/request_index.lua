-- An index of the answers, cancels and messages that wait in the invocations stream, by tree of executions.
--
-- It lets a timer, or a later answer or cancel, wait for older ones about the same tree. It is
-- built only when the stream has a backlog or is in the way, by a scan that all dispatchers share.
-- Entries about trees that exist are `expedited`: dispatchers take them ahead of the submits.
local request_index = {}

local MAX_PAGE_SIZE = 256
local MAX_ID_LENGTH = 16384

-- How much more this batch may scan.
local entries_left = 2000
local bytes_left = 4 * 1024 * 1024

local first -- the id of the oldest entry in the stream
local cursor -- the id of the last entry that has been scanned
local horizon -- the time up to which every entry has been scanned

-- An entry's place is its id in a form that sorts as text. The index holds "<tree> <place>".
local function place_of(entry)
  return string.format("%016d-%08d", string.match(entry, "^(%d+)-(%d+)$"))
end

function request_index.entry_at(place)
  return string.format("%d-%d", string.match(place, "^(%d+)-(%d+)$"))
end

function request_index.time_of(entry)
  return tonumber(string.match(entry, "^%d+"))
end

-- The places of the indexed entries about this id's tree, oldest first.
local function places_in(id, ...)
  local tree = ids.tree_of(id)
  local members =
    redis.call("ZRANGEBYLEX", keys.request_index, "[" .. tree .. " ", "(" .. tree .. "!", ...)
  for i, member in ipairs(members) do members[i] = string.sub(member, #tree + 2) end
  return members
end

local function exists(id)
  return redis.call("EXISTS", keys.execution .. id) == 1 or executions.is_loaded(id)
end

local function tree_exists(id)
  local stem = ids.delay_stem(id)
  if stem then return tree_exists(stem) or tree_exists("E_" .. stem) end
  return exists(id) or exists(ids.root_of(id))
end

-- Index one entry of the stream, if it is an answer, a cancel, a message or a question.
local function index(entry, fields)
  local action, id, after
  for i = 1, #fields, 2 do
    bytes_left = bytes_left - #fields[i + 1]
    if fields[i] == "action" then action = fields[i + 1] end
    if fields[i] == "id" then id = fields[i + 1] end
    if fields[i] == "after" then after = fields[i + 1] end
  end
  local is_ordered = action == "stub" or action == "cancel" or action == "send"
  -- A status that waits for an earlier entry would gain nothing by going ahead.
  local is_question = action == "await" or (action == "status" and not after)
  if not (is_ordered or is_question) then return end
  if not id or #id > MAX_ID_LENGTH or string.find(id, "[%c ]") then return end
  local place = place_of(entry)
  if is_ordered then redis.call("ZADD", keys.request_index, 0, ids.tree_of(id) .. " " .. place) end
  if tree_exists(id) then redis.call("ZADD", keys.expedited, 0, place) end
end

local function look_at_stream()
  if horizon then return end
  first = (redis.call("XRANGE", keys.invocations, "-", "+", "COUNT", "1")[1] or {})[1]
  horizon = first and request_index.time_of(first) - 1 or math.huge
end

function request_index.has_backlog()
  look_at_stream()
  return first ~= nil
end

-- Whether a request's entry is the oldest in the stream, so that nothing can have to go before it.
function request_index.is_next(source)
  if not source.invocation then return false end
  look_at_stream()
  if first ~= source.invocation and not cursor then
    request_index.advance() -- in case this batch has handled the entries before it
    look_at_stream()
  end
  return first == source.invocation
end

-- Drop the entries that this batch has handled, so that a run of messages needs no index.
function request_index.advance()
  if cursor then return end
  write_buffer.flush("XDEL")
  horizon = nil
end

-- Index the entries up to this time, as far as one batch may. Returns whether it got there.
function request_index.scan(time)
  look_at_stream()
  if horizon >= time then return true end
  if not cursor then
    write_buffer.flush() -- so that the entries which this batch has handled are gone
    cursor = redis.call("HGET", keys.meta, "scanned") or "0-0"
    horizon = math.max(horizon, request_index.time_of(cursor) - 1)
  end
  local before = cursor
  local count = 4 -- the first pages are small, as entries may be large
  while horizon < time and entries_left > 0 and bytes_left > 0 do
    local page = redis.call("XRANGE", keys.invocations, "(" .. cursor, "+", "COUNT", count)
    for _, entry in ipairs(page) do index(entry[1], entry[2]) end
    if #page > 0 then cursor = page[#page][1] end
    horizon = #page < count and math.huge or request_index.time_of(cursor) - 1
    entries_left = entries_left - #page
    count = math.min(count * 4, MAX_PAGE_SIZE)
  end
  if cursor ~= before then redis.call("HSET", keys.meta, "scanned", cursor) end
  return horizon >= time
end

-- Remove an entry that has been handled. `id` is the execution that it names.
function request_index.forget(id, entry)
  redis.call("ZREM", keys.request_index, ids.tree_of(id) .. " " .. place_of(entry))
end

local function oldest_place(id)
  while true do
    local place = places_in(id, "LIMIT", "0", "1")[1]
    if not place then return end
    local entry = request_index.entry_at(place)
    if #redis.call("XRANGE", keys.invocations, entry, entry) > 0 then return place end
    request_index.forget(id, entry) -- a producer has trimmed it
  end
end

-- Whether every answer and cancel about this tree from before `time` has been handled.
function request_index.are_handled(id, time)
  look_at_stream()
  if not first or request_index.time_of(first) >= time then return true end
  if not request_index.scan(time) then return false end
  local place = oldest_place(id)
  return not place or request_index.time_of(place) >= time
end

-- Have `consumer` read an entry out of its turn. Returns false if it has been read already.
function request_index.claim(entry, consumer)
  -- An entry that this batch has handled must be gone, or claiming it would undo its XACK.
  write_buffer.flush("XDEL")
  local pending = redis.pcall("XPENDING", keys.invocations, keys.group, entry, entry, 1)
  if pending.err then -- no dispatcher has read the stream yet
    redis.pcall("XGROUP", "CREATE", keys.invocations, keys.group, "0", "MKSTREAM")
  end
  if #pending > 0 then return false end
  local claimed =
    redis.call("XCLAIM", keys.invocations, keys.group, consumer, 0, entry, "FORCE", "JUSTID")
  return #claimed > 0
end

-- The verdict for a request that must wait for an older answer or cancel about the same tree, or
-- nothing if there is none. A request from the CLI or the API cannot count on a dispatcher, so its
-- sender is given the older entry to handle first.
function request_index.wait_for_older(id, source)
  look_at_stream()
  local entry = source.invocation
  if not first or first == entry then return end
  if not request_index.scan(entry and request_index.time_of(entry) or clock.now) then
    return "again"
  end
  local place = oldest_place(id)
  if not place or (entry and place >= place_of(entry)) then return end
  if entry then return "again" end
  local older = request_index.entry_at(place)
  request_index.claim(older, batch.holder)
  return { type = "older_entry", older_entry = older }
end

local is_empty

-- Expedite the entries about a tree whose root has just been created.
function request_index.expedite(id)
  if is_empty == nil then is_empty = redis.call("EXISTS", keys.request_index) == 0 end
  if is_empty and not cursor then return end
  for _, place in ipairs(places_in(id)) do
    redis.call("ZADD", keys.expedited, 0, place)
    notifications.broadcast("timer")
  end
end

return request_index

-- A tree's stream: a Redis stream of the items that its executions emit, kept under its root's id.
-- stele_core/streams.py reads it.
--
-- An entry's id is "<milliseconds>-<how many items have been emitted>", so a reader can tell what it
-- has missed. Each entry has the stream's `epoch`, which differs from that of any stream that had
-- the same id before. While the root is finished, the last entry is the event "end".
local streams = {}

local ITEM_BYTES = 40 -- the memory that an item takes, besides its value and its source
local SCARCE_LIMIT = 64 * 1024 -- in place of `stream_limit`, while Redis is nearly full
local EXTRA_TRIM_BYTES = 64 * 1024 -- how much a stream that is far over its limit shrinks at once
local TRIM_PAGE = 200

local function last_id(root)
  return digits(root.stream_ms) .. "-" .. digits(root.stream_count)
end

local function add_event(root, ...)
  root.stream_ms = math.max(clock.now, root.stream_ms + 1)
  redis.call("XADD", keys.stream .. root.id, last_id(root),
    "epoch", digits(root.stream_epoch), "event", ...)
  notifications.stream_changed(root.id)
end

-- Tell readers that the root has finished.
function streams.close(root)
  add_event(root, "end", "outcome_kind", root.outcome)
  root.stream_ended = true
end

-- Take back the end, as the root has been retried or has begun another run.
function streams.reopen(root)
  redis.call("XDEL", keys.stream .. root.id, last_id(root))
  root.stream_ended = nil
  add_event(root, "open")
end

-- Give a root a stream, unless it has one.
function streams.open(root)
  if root.stream_epoch then return end
  root.stream_epoch = clock.order()
  root.stream_ms = math.floor(root.stream_epoch / 1000)
  root.stream_count = 0
  root.stream_bytes = 0
  if root.state == "finished" then streams.close(root) else add_event(root, "open") end
end

function streams.delete(root)
  redis.call("UNLINK", keys.stream .. root.id)
  notifications.stream_changed(root.id)
  root.stream_epoch = nil
  root.stream_ended = nil
  root.link_key = nil
end

local function size_of(fields)
  local is_item = fields[3] == "source"
  return is_item and ITEM_BYTES + #fields[4] + #fields[8] or 0
end

-- Drop the oldest entries until `excess` bytes are gone. The last entry always stays.
local function trim(root, excess)
  local key = keys.stream .. root.id
  local before_last = "(" .. last_id(root)
  while excess > 0 do
    local mean_size = root.stream_bytes / redis.call("XLEN", key)
    local count = math.min(math.ceil(excess / mean_size), TRIM_PAGE)
    local entries = redis.call("XRANGE", key, "-", before_last, "COUNT", count)
    if #entries == 0 then return end
    local dropped = 0
    while excess > 0 and dropped < #entries do
      dropped = dropped + 1
      local size = size_of(entries[dropped][2])
      excess = excess - size
      root.stream_bytes = root.stream_bytes - size
    end
    redis.call("XTRIM", key, "MAXLEN", redis.call("XLEN", key) - dropped)
  end
end

local function limit()
  local is_scarce = memory.recent_limit() and memory.share() > memory.BULK_SHARE
  return math.min(settings.get("stream_limit"), is_scarce and SCARCE_LIMIT or math.huge)
end

-- An activity can start over without using an attempt, as when its worker stops. Its items get a
-- higher attempt all the same, or a reader could not tell that they replace the earlier ones.
local function attempt_of(execution, publication)
  if publication.starts_over then
    execution.stream_attempt = math.max((execution.stream_attempt or 0) + 1, publication.attempt)
  end
  return execution.stream_attempt or publication.attempt
end

-- Add the items of a `Publication` to the stream of the execution's tree.
function streams.add(execution, publication)
  local root = trees.root(execution)
  streams.open(root)
  local has_ended = root.stream_ended -- a handler's children can outlive it
  if has_ended then streams.reopen(root) end

  local key = keys.stream .. root.id
  local epoch = digits(root.stream_epoch)
  local attempt = digits(attempt_of(execution, publication))
  local added = 0
  root.stream_ms = math.max(clock.now, root.stream_ms)
  root.stream_count = root.stream_count + (publication.dropped or 0)
  for _, value in ipairs(publication.items) do
    root.stream_count = root.stream_count + 1
    redis.call("XADD", key, last_id(root),
      "epoch", epoch, "source", execution.id, "attempt", attempt, "value", value)
    added = added + ITEM_BYTES + #execution.id + #value
  end
  root.stream_bytes = root.stream_bytes + added
  memory.add(added)
  trim(root, math.min(root.stream_bytes - limit(), added + EXTRA_TRIM_BYTES))

  if has_ended then streams.close(root) end
  notifications.stream_changed(root.id)
end

return streams

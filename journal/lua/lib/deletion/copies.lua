-- Removes what shared keys hold of the trees that someone has had deleted: their entries in the
-- results stream and among the rejected entries, and their replies that nobody has read.
--
-- Nothing indexes those by execution, which would cost every run a write. So a *sweep* reads them
-- all, page by page. It takes the ids in the set `deleted`, which it renames to `sweeping`, and ids
-- that come later wait for the next sweep. The key `sweep` has its progress, and the field `sweeps`
-- of `meta` counts those that have ended.
local copies = {}

local MAX_ID_LENGTH = 16384
local BYTES_PER_ITEM = 2000
local budget = 500 -- for the whole batch, in small entries or replies

-- Count work against the batch, as a number of small items.
function copies.spend(items)
  budget = budget - items
end

-- Count the reading of one item of this size.
function copies.spend_on_item(bytes)
  budget = budget - 1 - bytes / BYTES_PER_ITEM
end

-- Count the decoding of JSON of this size, which is slower than reading it.
function copies.spend_on_decoding(bytes)
  budget = budget - 4 * bytes / BYTES_PER_ITEM
end

function copies.has_budget()
  return budget > 0
end

-- The member of a set that is this id or one of its ancestors, if there is one.
function copies.root_in(set, id)
  while id and redis.call("SISMEMBER", set, id) == 0 do
    id = ids.parent_of(id)
    if id then copies.spend_on_item(#id) end
  end
  return id
end

-- Whether a copy that names this id is of a deleted tree. The id may have been used again since,
-- so `entry` says when the copy was made, or else asked for, as the id of a stream's entry
-- or as milliseconds.
function copies.is_deleted(id, entry)
  if type(id) ~= "string" or #id > MAX_ID_LENGTH then return false end
  local stem = ids.delay_stem(id)
  local root = copies.root_in(keys.sweeping, stem or id)
    or (stem and copies.root_in(keys.sweeping, "E_" .. stem))
  if not root then return false end
  local successor = executions.peek(root)
  if not successor then return true end
  if type(entry) ~= "string" then return false end
  local began = successor.invocation and request_index.time_of(successor.invocation)
  return request_index.time_of(entry) < (began or successor.created)
end

local function names_deleted(entry)
  local fields = entry[2]
  for i = 1, #fields, 2 do
    if fields[i] == "id" and copies.is_deleted(fields[i + 1], entry[1]) then return true end
  end
  return false
end

local function drop_result(entry)
  redis.call("XDEL", keys.results, entry[1])
end

-- Each stage does a page, keeps its place in `progress`, and returns whether it has ended.
local STAGES = {
  function(progress)
    return stored_replies.scrub(progress)
  end,
  function(progress)
    return stream_rewrite.advance(
      keys.rejected, keys.rejected_copy, progress, names_deleted, rejections.drop)
  end,
  function(progress)
    return stream_rewrite.advance(
      keys.results, keys.results_copy, progress, names_deleted, drop_result)
  end,
}

function copies.sweeps_ended()
  return tonumber(redis.call("HGET", keys.meta, "sweeps") or 0)
end

-- How many sweeps will have ended once the copies of every tree deleted so far are gone.
function copies.sweeps_needed()
  return copies.sweeps_ended() + redis.call("EXISTS", keys.sweeping, keys.deleted)
end

-- Sweep as far as this batch may. Returns whether there was anything to do.
function copies.sweep()
  if redis.call("EXISTS", keys.sweeping) == 0 then
    if redis.call("EXISTS", keys.deleted) == 0 then return false end
    redis.call("RENAME", keys.deleted, keys.sweeping)
  end
  write_buffer.flush() -- the replies of this batch's earlier steps must be read too
  -- An error undoes no write, so it must leave no progress, and the sweep then starts over.
  local stored = redis.call("GETDEL", keys.sweep)
  local progress = stored and cmsgpack.unpack(stored) or { stage = 1 }
  while STAGES[progress.stage] and copies.has_budget() do
    if STAGES[progress.stage](progress) then progress = { stage = progress.stage + 1 } end
  end
  if STAGES[progress.stage] then
    redis.call("SET", keys.sweep, cmsgpack.pack(progress))
  else
    redis.call("UNLINK", keys.sweeping)
    redis.call("HINCRBY", keys.meta, "sweeps", 1)
  end
  return true
end

return copies

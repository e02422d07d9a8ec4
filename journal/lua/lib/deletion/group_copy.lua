-- Gives the copy of a stream the original's consumer groups, with their pending entries.
--
-- Many pending entries take several batches, and consumers acknowledge and claim between those.
-- So a pass counts the entries that it has seen for each consumer, and holds only if the original
-- has the same counts at its end. Otherwise another pass begins, with larger pages. A pass that
-- fits in one batch always holds, so a busy group cannot keep a deletion from ending.
local group_copy = {}

local PENDING_AT_ONCE = 1000 -- in the first pass
local GROWTH = 4

local function groups_of(key)
  local groups = {}
  for _, fields in ipairs(redis.call("XINFO", "GROUPS", key)) do
    local group = stream_rewrite.as_table(fields)
    groups[group.name] = group
  end
  return groups
end

-- Copy up to `limit` more of a group's pending entries, and return how many there were.
local function copy_pending(key, copy, name, seen, limit)
  local page = redis.call("XPENDING", key, name, seen.last and "(" .. seen.last or "-", "+", limit)
  for _, pending in ipairs(page) do
    local id, consumer, idle_ms, deliveries = unpack(pending)
    redis.call("XCLAIM", copy, name, consumer, 0, id,
      "IDLE", digits(idle_ms), "RETRYCOUNT", digits(deliveries), "FORCE", "JUSTID")
    seen.counts[consumer] = (seen.counts[consumer] or 0) + 1
    seen.last = id
  end
  copies.spend(#page)
  return #page
end

-- Acknowledge in the copy up to `limit` entries that are older than any that is still pending, and
-- return how many there were. Consumers mostly work in order, and this spares them another pass.
local function acknowledge_oldest(key, copy, name, seen, limit)
  local oldest = redis.call("XPENDING", key, name)[2]
  local page = redis.call(
    "XPENDING", copy, name, "-", oldest and "(" .. oldest or "+", limit)
  for _, pending in ipairs(page) do
    local id, consumer = unpack(pending)
    redis.call("XACK", copy, name, id)
    seen.counts[consumer] = seen.counts[consumer] - 1
  end
  copies.spend(#page)
  return #page
end

-- Do a page of a pass. Returns whether the pass has ended.
local function copy_page(key, copy, groups, pass)
  local left = pass.page_size
  for name, group in pairs(groups) do
    if not pass.seen[name] then
      pass.seen[name] = { counts = {} }
      redis.call("XGROUP", "CREATE", copy, name, "0")
    end
    redis.call("XGROUP", "SETID", copy, name, group["last-delivered-id"],
      "ENTRIESREAD", digits(group["entries-read"] or -1))
    left = left - acknowledge_oldest(key, copy, name, pass.seen[name], left)
    if left > 0 then left = left - copy_pending(key, copy, name, pass.seen[name], left) end
    if left == 0 then return false end
  end
  return true
end

local function is_unchanged(key, group, seen)
  local total = 0
  for _, count in pairs(seen.counts) do total = total + count end
  if not group or group.pending ~= total then return false end
  for _, held in ipairs(redis.call("XPENDING", key, group.name)[4] or {}) do
    local consumer, count = unpack(held)
    if seen.counts[consumer] ~= tonumber(count) then return false end
  end
  return true
end

local function new_pass(copy, page_size)
  for name in pairs(groups_of(copy)) do
    redis.call("XGROUP", "DESTROY", copy, name)
  end
  return { page_size = page_size, seen = {} }
end

-- Do a page of the work, which `progress.pass` keeps track of. Returns whether the copy's groups
-- now equal the original's.
function group_copy.advance(key, copy, progress)
  local pass = progress.pass or new_pass(copy, PENDING_AT_ONCE)
  progress.pass = pass
  local groups = groups_of(key)
  if not copy_page(key, copy, groups, pass) then return false end
  for name, seen in pairs(pass.seen) do
    if not is_unchanged(key, groups[name], seen) then
      progress.pass = new_pass(copy, pass.page_size * GROWTH)
      return false
    end
  end
  return true
end

return group_copy

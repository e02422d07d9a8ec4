#!lua flags=no-writes
-- List the newest top-level executions of the wanted statuses, as of one moment, each as
-- {order, id}. If the query has no `most`, count them instead. This is a script of its own, and
-- reads the index that lib/executions/status_index.lua keeps, or that of one tag.
--
-- `other_tags` has the key prefixes of more tags that a match must have. The reply is then the
-- matches among about `limit` of the newest candidates, and the order down to which it has looked.
local index = KEYS[1]
local prefix = ARGV[1]
local query = cjson.decode(ARGV[2])

local found = {}
local total = 0
local earliest = query.since -- rises once `found` is full, as nothing older can then get in

local function is_wanted(status)
  local outcome, name = string.match(status, "^(%S+) (.*)$")
  local wanted = query.outcomes
  if query.functions and not query.functions[name] then return false end
  if not wanted or wanted[outcome] then return true end
  if outcome == "ok" or outcome == "open" then return false end
  -- "err" stands for every other outcome, and "failed" for every other but a cancellation.
  return wanted.err or (wanted.failed and outcome ~= "cancelled")
end

-- Merge one status's newest executions into `found`.
local function gather(key)
  local page = redis.call(
    "ZREVRANGEBYSCORE", key, query.before, earliest, "WITHSCORES", "LIMIT", 0, query.limit)
  if #page == 0 then return end
  for i = 1, #page, 2 do found[#found + 1] = { tonumber(page[i + 1]), page[i] } end
  if #found < query.limit then return end
  table.sort(found, function(a, b) return a[1] > b[1] end)
  for i = #found, query.limit + 1, -1 do found[i] = nil end
  earliest = found[#found][1]
end

-- Add to `found` the candidates of one status, from `earliest` on, that have the other tags too.
local function gather_intersection(status)
  local ids = redis.call("ZREVRANGEBYSCORE", prefix .. status, query.before, earliest)
  local orders = {}
  for _, other in ipairs(query.other_tags) do
    if #ids == 0 then return end
    local scores = redis.call("ZMSCORE", other .. status, unpack(ids))
    local kept = {}
    for i, id in ipairs(ids) do
      if scores[i] then
        kept[#kept + 1] = id
        orders[id] = scores[i]
      end
    end
    ids = kept
  end
  for _, id in ipairs(ids) do found[#found + 1] = { tonumber(orders[id]), id } end
end

local function intersect(statuses)
  local wanted = {}
  for i = 1, #statuses, 2 do
    if is_wanted(statuses[i]) then wanted[#wanted + 1] = statuses[i] end
  end
  -- Look back only as far as gives no status more than its share of the candidates.
  local share = math.ceil(query.limit / math.max(#wanted, 1))
  for _, status in ipairs(wanted) do
    local last = redis.call("ZREVRANGEBYSCORE", prefix .. status, query.before, earliest,
      "WITHSCORES", "LIMIT", share - 1, 1)
    if last[2] then earliest = tonumber(last[2]) end
  end
  for _, status in ipairs(wanted) do gather_intersection(status) end
  return { found, earliest }
end

local statuses = redis.call("ZREVRANGEBYSCORE", index, "+inf", earliest, "WITHSCORES")
if query.other_tags then return intersect(statuses) end
for i = 1, #statuses, 2 do
  local status, newest = statuses[i], tonumber(statuses[i + 1])
  if newest < earliest then break end
  if is_wanted(status) then
    if query.limit then
      gather(prefix .. status)
    else
      total = total + redis.call("ZCOUNT", prefix .. status, earliest, query.before)
    end
  end
end
return query.limit and found or total

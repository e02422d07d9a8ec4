#!lua flags=no-writes
-- The newest top-level executions on the wanted shelves, as of one moment, or how many there are.
-- Each is {order, id}. See lib/executions/status_index.lua.
local index, prefix, query = KEYS[1], ARGV[1], cjson.decode(ARGV[2])
local found, total, floor = {}, 0, query.since

local function is_wanted(status)
  local outcome, name = string.match(status, "^(%S+) (.*)$")
  local any = query.outcomes
  if query.functions and not query.functions[name] then return false end
  if not any or any[outcome] then return true end
  if outcome == "ok" or outcome == "open" then return false end
  return any.err or any.failed and outcome ~= "cancelled"
end

local function gather(key)
  local page =
    redis.call("ZREVRANGEBYSCORE", key, query.before, floor, "WITHSCORES", "LIMIT", 0, query.most)
  if #page == 0 then return end
  for i = 1, #page, 2 do found[#found + 1] = { tonumber(page[i + 1]), page[i] } end
  if #found < query.most then return end
  table.sort(found, function(a, b) return a[1] > b[1] end)
  for i = #found, query.most + 1, -1 do found[i] = nil end
  floor = found[#found][1]
end

local shelves = redis.call("ZREVRANGEBYSCORE", index, "+inf", floor, "WITHSCORES")
for i = 1, #shelves, 2 do
  if tonumber(shelves[i + 1]) < floor then break end
  if is_wanted(shelves[i]) then
    local key = prefix .. shelves[i]
    if query.most then
      gather(key)
    else
      total = total + redis.call("ZCOUNT", key, floor, query.before)
    end
  end
end
return query.most and found or total

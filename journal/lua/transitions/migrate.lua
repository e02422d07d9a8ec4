-- Bring some of what format 1 stored up to format 2. Older processes stop at the first call.
-- `migrating` says how far a scan for executions has got, which were hashes, and then "roots".
local MOST = 500
local FLAGS = { paused = true, large_responses = true, awaited = true }
local NUMBERS = {
  created = true, start_at = true, attempt = true, attempts = true, due = true, ended = true,
  deaths = true, failures = true, retries = true, place = true, retention = true,
  keeps_answers = true,
}

local function repack(key)
  local fields, x = redis.call("HGETALL", key), {}
  for i = 1, #fields, 2 do
    local name, value = fields[i], fields[i + 1]
    x[name] = FLAGS[name] or NUMBERS[name] and tonumber(value) or value
  end
  redis.call("SET", key, cmsgpack.pack(x))
end

if redis.call("HGET", keys.meta, "format") == "1" then
  local limits = redis.call("HGETALL", keys.limits)
  for i = 1, #limits, 2 do
    redis.call("HSET", keys.limits, limits[i], '{"at_once":' .. limits[i + 1] .. "}")
  end
  redis.call("HSET", keys.meta, "format", 2, "migrating", 0)
end

local stage = redis.call("HGET", keys.meta, "migrating")
if not stage then return "done" end
if stage ~= "roots" then
  -- A cursor means nothing after a restart or a failover, so the scan then begins again.
  local process = string.match(redis.call("INFO", "server"), "run_id:(%x+)")
  local from = string.match(stage, "^" .. process .. " (%d+)$") or "0"
  local cursor, found =
    unpack(redis.call("SCAN", from, "MATCH", keys.execution .. "*", "COUNT", MOST))
  for _, key in ipairs(found) do
    if redis.call("TYPE", key).ok == "hash" then repack(key) end
  end
  redis.call("HSET", keys.meta, "migrating", cursor == "0" and "roots" or process .. " " .. cursor)
  return "more"
end

local roots = redis.call("ZPOPMIN", keys.tag .. ":roots", MOST)
for i = 1, #roots, 2 do
  local x = execution.find(roots[i])
  if x then starting.shelve(x, tonumber(roots[i + 1])) end
end
if #roots > 0 then return "more" end
redis.call("HDEL", keys.meta, "migrating")
return "done"

-- Bring some of what format 1 stored up to format 2. Older processes stop at the first call.
local MOST = 500
local OLD_ROOTS = keys.tag .. ":roots"

if redis.call("HGET", keys.meta, "format") == "1" then
  local limits = redis.call("HGETALL", keys.limits)
  for i = 1, #limits, 2 do
    redis.call("HSET", keys.limits, limits[i], '{"at_once":' .. limits[i + 1] .. "}")
  end
  permits.forget_limits()
  redis.call("HSET", keys.meta, "format", 2, "migrating", 1)
end

local roots = redis.call("ZPOPMIN", OLD_ROOTS, MOST)
for i = 1, #roots, 2 do
  local x = execution.find(roots[i])
  if x then starting.shelve(x, roots[i + 1]) end
end
if #roots == 2 * MOST then return "more" end
redis.call("HDEL", keys.meta, "migrating")
return "done"

-- Do one page of the migration from format 2 to format 3. The last page raises the format, and
-- older processes stop at their next batch. So none may be running: the verdict is "in_use" if one
-- has been heard from since the sender last looked.
local PAGE = 500

local meta = redis.call("HMGET", keys.meta, "format", "pulse")
local format, last_maintenance = tonumber(meta[1]), tonumber(meta[2] or 0)
if format == batch.format then return "done" end

if last_maintenance > step.last_heartbeat then return "in_use" end
for _, report in ipairs(redis.call("HVALS", keys.workers)) do
  if cjson.decode(report).at > step.last_heartbeat then return "in_use" end
end

-- Format 2 did not index a join set's delays, and without that a late answer would beat them.
local page = redis.call("ZSCAN", keys.timers, step.cursor or "0", "COUNT", PAGE)
local cursor, entries = page[1], page[2]
for i = 1, #entries, 2 do
  local id, member = string.match(entries[i], "^(%S+) (.+)$")
  if id then delays.add_to_index({ id = id }, member, entries[i + 1]) end
end
if cursor ~= "0" then return { cursor = cursor } end

redis.call("HSET", keys.meta, "format", batch.format)
return "done"

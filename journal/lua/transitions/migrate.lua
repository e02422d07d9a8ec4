-- Bring format 2 up to format 3, unless an older process has been heard from since the sender
-- last looked. Older processes stop at their next batch, so none may be running.
local meta = redis.call("HMGET", keys.meta, "format", "pulse")
if tonumber(meta[1]) == batch.format then return "done" end

if tonumber(meta[2] or 0) > step.last_heartbeat then return "in_use" end
for _, report in ipairs(redis.call("HVALS", keys.workers)) do
  if cjson.decode(report).at > step.last_heartbeat then return "in_use" end
end

redis.call("HSET", keys.meta, "format", batch.format)
return "done"

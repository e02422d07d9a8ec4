-- Run a batch of steps, then hand its sender new work. Returns the reply as JSON.

local meta = redis.call("HMGET", keys.meta, "format", "revision", "shards")
if not meta[1] then
  redis.call("HSET", keys.meta, "format", batch.format, "shards", batch.shards or 1)
elseif tonumber(meta[1]) > batch.format then
  return redis.error_reply("NEWERFORMAT " .. meta[1])
elseif tonumber(meta[3] or 1) ~= (batch.shards or 1) then
  return redis.error_reply("OTHERSHARDS " .. (meta[3] or 1))
end
batch.revision = tonumber(meta[2]) or 0

-- A batch whose reply was lost is sent again, and must get the same answers without running.
-- It is stored behind its number, which has a fixed width.
local answers_key, ANSWERS_MS = keys.batch .. batch.holder, "86400000"
local number = string.format("%016d", batch.number)
if redis.call("GETRANGE", answers_key, "0", "15") >= number then
  return redis.call("GETRANGE", answers_key, "16", "-1")
end

local verdicts = {}
for i, step in ipairs({ cmsgpack.unpack(ARGV[2]) }) do
  local ran, verdict = pcall(transition, step.step, step)
  if not ran then
    -- pcall undoes nothing, so stop whatever was built on this step.
    if step.token then pcall(lease.fence, step.id, step.token) end
    if step.ahead then pcall(lease.fence, execution.parent_of(step.id), step.ahead) end
    verdict = { error = type(verdict) == "table" and verdict.err or verdict }
  end
  verdicts[i] = verdict
end

queue.flush(lease.taker(batch.offer or {}))
execution.flush()
metrics.flush()
tally.flush()
shelves.flush()
bulk.flush()
signals.flush()
clock.flush()

local function array(items) -- cjson would make an empty one an object
  return #items > 0 and cjson.encode(items) or "[]"
end

local reply = '{"now":' .. clock.text .. ',"revision":' .. digits(batch.revision)
  .. ',"verdicts":' .. array(verdicts) .. ',"look":' .. array(signals.own)
  .. ',"leases":[' .. table.concat(lease.granted, ",") .. "]}"
if #verdicts > 0 or #lease.granted > 0 then
  redis.call("SET", answers_key, number .. reply, "PX", ANSWERS_MS)
end
return reply

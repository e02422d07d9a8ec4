-- Run a batch of steps, then hand its sender new work. Returns the reply as JSON.

local meta = redis.call("HMGET", keys.meta, "format", "revision", "shards")
local format, shards = tonumber(meta[1]), batch.shards or 1
if not format then
  -- A client that came first has routed its invocations by its own number of shards.
  local claimed = redis.call("GET", keys.shards)
  if claimed and tonumber(claimed) ~= shards then
    return redis.error_reply("CLAIMEDSHARDS " .. claimed)
  end
  format = batch.format
  redis.call("HSET", keys.meta, "format", format, "shards", shards)
  redis.call("DEL", keys.shards)
elseif tonumber(meta[3] or 1) ~= shards then
  return redis.error_reply("OTHERSHARDS " .. (meta[3] or 1))
elseif format < batch.format and not batch.migrating then
  return redis.error_reply("OLDERFORMAT " .. format)
end
batch.revision = tonumber(meta[2]) or 0

-- A batch whose reply was lost is sent again, and must get the same answers without running.
-- It is stored behind its number, which has a fixed width.
local answers_key, ANSWERS_MS = keys.batch .. batch.holder, "86400000"
local number = string.format("%016d", batch.number)
if redis.call("GETRANGE", answers_key, "0", "15") >= number then
  return redis.call("GETRANGE", answers_key, "16", "-1")
end

-- Under a newer format a process may only finish the work that it holds. A migration that cannot
-- accept those writes must take the leases away.
local draining = format > batch.format
local function perform(step)
  local is_about_held_work = step.token or step.step == "renew_leases" or step.step == "heartbeat"
  if draining and not is_about_held_work then return true, "newer_format" end
  return pcall(transition, step.step, step)
end

local verdicts = {}
for i, step in ipairs({ cmsgpack.unpack(ARGV[2]) }) do
  local ran, verdict = perform(step)
  if not ran then
    -- pcall undoes nothing, so stop whatever was built on this step.
    if step.token then pcall(leases.fence, step.id, step.token) end
    if step.ahead then pcall(leases.fence, executions.parent_of(step.id), step.ahead) end
    verdict = { error = type(verdict) == "table" and verdict.err or verdict }
  end
  verdicts[i] = verdict
end

queues.flush(leases.recipient(not draining and batch.offer or {}))
executions.flush()
metrics.flush()
counters.flush()
status_index.flush()
write_buffer.flush()
notifications.flush()
clock.flush()

local function array(items) -- cjson would make an empty one an object
  return #items > 0 and cjson.encode(items) or "[]"
end

local reply = '{"now":' .. clock.text .. ',"revision":' .. digits(batch.revision)
  .. (draining and ',"newer_format":' .. format or "")
  .. ',"verdicts":' .. array(verdicts) .. ',"look":' .. array(notifications.own)
  .. ',"leases":[' .. table.concat(leases.granted, ",") .. "]}"
if #verdicts > 0 or #leases.granted > 0 then
  redis.call("SET", answers_key, number .. reply, "PX", ANSWERS_MS)
end
return reply

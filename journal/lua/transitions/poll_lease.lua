-- Tell a holder what has changed: its lease, a cancellation, or responses it has not seen.
local CHUNK, BATCH_BYTES = 32, 1024 * 1024
local execution = leases.held(step.id, step.token, executions.peek)
if not execution then return "lease_lost" end
leases.extend(execution)
execution.told = nil -- anything later in this batch is news again
if execution.kind ~= "workflow" and execution.cancel then return "cancelled" end
if not step.known then return "current" end

local key = keys.responses .. execution.id
local length = redis.call("LLEN", key)
if length <= step.known then return "current" end
-- Small responses ride on the reply. Large ones would hold up Redis, and are read from outside.
if execution.large_responses then return "behind" end

local responses = {}
while step.fetched + #responses < length and (batch.looked_bytes or 0) < BATCH_BYTES do
  local from = step.fetched + #responses
  for _, response in ipairs(redis.call("LRANGE", key, from, from + CHUNK - 1)) do
    responses[#responses + 1] = response
    batch.looked_bytes = (batch.looked_bytes or 0) + #response + 100
  end
end
if step.fetched + #responses < length then notifications.notify_holder(execution) end
return { json = "[" .. table.concat(responses, ",") .. "]" }

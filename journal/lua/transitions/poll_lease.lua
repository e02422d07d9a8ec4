-- Tell a holder what has changed: its lease, a cancellation, or responses it has not seen.
local CHUNK, BATCH_BYTES = 32, 1024 * 1024
local x = lease.held(step.id, step.token, execution.peek)
if not x then return "lease_lost" end
lease.extend(x)
x.told = nil -- anything later in this batch is news again
if x.kind ~= "workflow" and x.cancel then return "cancelled" end
if not step.known then return "current" end

local key = keys.responses .. x.id
local length = redis.call("LLEN", key)
if length <= step.known then return "current" end
-- Small responses ride on the reply. Large ones would hold up Redis, and are read from outside.
if x.large_responses then return "behind" end

local responses = {}
while step.fetched + #responses < length and (batch.looked_bytes or 0) < BATCH_BYTES do
  local from = step.fetched + #responses
  for _, response in ipairs(redis.call("LRANGE", key, from, from + CHUNK - 1)) do
    responses[#responses + 1] = response
    batch.looked_bytes = (batch.looked_bytes or 0) + #response + 100
  end
end
if step.fetched + #responses < length then signals.tell_holder(x) end
return { responses = "[" .. table.concat(responses, ",") .. "]" }

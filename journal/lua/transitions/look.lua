-- Tell a holder what has changed: its lease, a cancellation, or responses it has not seen.
local CHUNK, MOST, MOST_BYTES = 32, 1024, 4 * 1024 * 1024
local x = lease.held(step.id, step.token)
if not x then return "lease_lost" end
lease.extend(x)
x.told = nil -- anything later in this batch is news again
if x.kind ~= "workflow" and x.cancel then return "cancelled" end
if not step.known then return "current" end

local key = keys.responses .. x.id
local length = redis.call("LLEN", key)
if length <= step.known then return "current" end

local responses, bytes = {}, 0
while step.fetched + #responses < length and #responses < MOST and bytes < MOST_BYTES do
  local from = step.fetched + #responses
  for _, response in ipairs(redis.call("LRANGE", key, from, from + CHUNK - 1)) do
    responses[#responses + 1], bytes = response, bytes + #response
  end
end
if step.fetched + #responses < length then signals.tell_holder(x) end
return { responses = "[" .. table.concat(responses, ",") .. "]" }

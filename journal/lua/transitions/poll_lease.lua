-- Tell a holder what has changed: its lease, a cancellation, or responses that it has not seen.
local PAGE = 32
local MAX_BATCH_BYTES = 1024 * 1024 -- of responses, for all the polls in one batch

local execution = leases.held(step.id, step.token, executions.peek)
if not execution then return "lease_lost" end
leases.extend(execution)
local was_notified = execution.notified
execution.notified = nil -- so that a change later in this batch notifies the holder again
if execution.kind ~= "workflow" and execution.cancel then return "cancelled" end
if not step.known then return "current" end

local key = keys.responses .. execution.id
local length = redis.call("LLEN", key)
if length <= step.known then return "current" end
-- Large responses would hold up Redis if they went through Lua, so the holder reads them itself.
if execution.large_responses then return "behind" end

local responses = {}
batch.polled_bytes = batch.polled_bytes or 0
while step.fetched + #responses < length and batch.polled_bytes < MAX_BATCH_BYTES do
  local from = step.fetched + #responses
  for _, response in ipairs(redis.call("LRANGE", key, from, from + PAGE - 1)) do
    responses[#responses + 1] = response
    batch.polled_bytes = batch.polled_bytes + #response + 100
  end
end
if was_notified then notifications.withdraw(execution) end
if step.fetched + #responses < length then notifications.notify_holder(execution) end
return { json = "[" .. table.concat(responses, ",") .. "]" }

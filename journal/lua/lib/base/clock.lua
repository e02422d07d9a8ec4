-- Redis's time, read once for the whole batch. No other clock sets or judges a deadline.
-- `now` is in milliseconds, and `text` is the same number as text.
local time = redis.call("TIME")
local order = time[1] * 1000000 + time[2]
local clock = { now = batch.stopped_at or math.floor(order / 1000) }
if batch.stopped_at then
  -- A test has stopped the clock, so the order is kept in Redis to go on rising between batches.
  order = math.max(clock.now * 1000, redis.call("HGET", keys.meta, "order") or 0)
end
clock.text = digits(clock.now)
clock.opening = '{"at":' .. clock.text .. "," -- the start of a JSON object that has the time

-- A score for sorted sets that is larger on every call. It is about the time in microseconds.
function clock.order()
  order = order + 1
  return order
end

function clock.flush()
  if batch.stopped_at then redis.call("HSET", keys.meta, "order", order) end
end

-- Add the time to a JSON object, without parsing it.
function clock.stamp(json)
  return clock.opening .. string.sub(json, 2)
end

return clock

-- Redis's time, read once for the whole batch. No other clock sets or judges a deadline.
local time = redis.call("TIME")
local order = time[1] * 1000000 + time[2] + (batch.skew_ms or 0) * 1000
local clock = { now = math.floor(order / 1000) }
clock.text = string.format("%d", clock.now)
clock.opening = '{"at":' .. clock.text .. "," -- of a JSON object

-- A score that is larger on every call: about the time in microseconds.
function clock.order()
  order = order + 1
  return order
end

-- Add the time to a JSON object, without parsing it.
function clock.stamp(json)
  return clock.opening .. string.sub(json, 2)
end

return clock

-- Start times, retry waits and delays. A timer is named "<id>" or "<workflow id> <member>".
-- One that is named " <function>" ends a wait for that function's rate limit.
local timers = {}

local UPKEEP_MS = 2000 -- upkeep finds any later timer by itself

function timers.set(name, due)
  redis.call("ZADD", keys.timers, due, name)
  if due < clock.now + UPKEEP_MS then notifications.broadcast("timer") end
end

-- Have the function's held lines looked at again by then.
function timers.wake_function(name, due)
  local sooner = redis.call("ZADD", keys.timers, "LT", "CH", due, " " .. name) == 1
  if sooner and due < clock.now + UPKEEP_MS then notifications.broadcast("timer") end
end

-- Whether the timer was still set.
function timers.clear(name)
  return redis.call("ZREM", keys.timers, name) == 1
end

function timers.hold(execution, due)
  execution.state = "scheduled"
  execution.due = due
  timers.set(execution.id, due)
end

return timers

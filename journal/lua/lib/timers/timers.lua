-- Start times, retry waits and delays. A timer is named "<id>" or "<workflow id> <member>".
-- One that is named " <function>" ends a wait for that function's rate limit.
local timers = {}

local NEVER = "9000000000000000"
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

-- Keep a workflow's timer from firing, at no cost, until `unpark` is called.
function timers.park(workflow, name, due)
  redis.call("ZADD", keys.timers, NEVER, name)
  redis.call("ZADD", keys.parked_delays .. workflow.id, due, name)
  workflow.has_parked_delays = true
end

function timers.unpark(workflow)
  local key = keys.parked_delays .. workflow.id
  local parked = redis.call("ZRANGE", key, 0, -1, "WITHSCORES")
  for i = 1, #parked, 2 do redis.call("ZADD", keys.timers, "XX", parked[i + 1], parked[i]) end
  redis.call("DEL", key)
  workflow.has_parked_delays = nil
  notifications.broadcast("timer")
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

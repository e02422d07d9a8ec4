-- The sorted set of timers, which `fire_timers` works through. A timer's name says what it is for:
--   "<id>"                    the execution's start, its next attempt, or the end of its lock
--   "<workflow id> <member>"  one of the workflow's delays
--   " <function>"             the end of a wait for the function's rate limit
local timers = {}

-- Maintenance looks at the timers at least this often, so only a sooner one needs a notification.
local POLL_MS = 2000
local NEVER = "9000000000000000"

function timers.set(name, due)
  redis.call("ZADD", keys.timers, due, name)
  if due < clock.now + POLL_MS then notifications.broadcast("timer") end
end

-- Have the function's held queues looked at again no later than `due`.
function timers.wake_function(name, due)
  local is_sooner = redis.call("ZADD", keys.timers, "LT", "CH", due, " " .. name) == 1
  if is_sooner and due < clock.now + POLL_MS then notifications.broadcast("timer") end
end

-- Remove a timer. Returns whether it was still set.
function timers.clear(name)
  return redis.call("ZREM", keys.timers, name) == 1
end

-- Keep an execution from running until `due`.
function timers.hold(execution, due)
  execution.state = "scheduled"
  execution.due = due
  timers.set(execution.id, due)
end

-- Keep a workflow's timer from firing, at no cost, until `unpark` is called.
function timers.park(workflow, name, due)
  redis.call("ZADD", keys.timers, NEVER, name)
  redis.call("ZADD", keys.parked_delays .. workflow.id, due, name)
  workflow.has_parked_delays = true
end

-- Give a workflow's parked timers their own times back.
function timers.unpark(workflow)
  local key = keys.parked_delays .. workflow.id
  local parked = redis.call("ZRANGE", key, 0, -1, "WITHSCORES")
  for i = 1, #parked, 2 do redis.call("ZADD", keys.timers, "XX", parked[i + 1], parked[i]) end
  redis.call("DEL", key)
  workflow.has_parked_delays = nil
  notifications.broadcast("timer")
end

return timers

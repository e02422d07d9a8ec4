-- Fire a page of the timers that are due. A timer is skipped while an older answer or cancel about
-- its tree is still in the stream. The verdict says how long the dispatcher may wait before it
-- sends this again, and whether it has expedited entries or follow-ups to handle.
local PAGE = 250
local MAX_SKIPPED = 1000
local BACKLOG_MS = 500 -- an entry that is older may have answers and cancels stuck behind it
local BLOCKED_MS = 20 -- the wait if every due timer was skipped
local FAILED_MS = 60000 -- the wait before a timer that raised an error is tried again

local function fire(name, due, id, member)
  local execution = executions.find(id)
  if execution and execution.state ~= "finished" then cancellation.inherit(execution) end
  if execution and member ~= "" then
    local must_wait = delays.must_wait(execution, due) or delays.precedes_stub(execution, member)
    if must_wait then return timers.park(execution, name, due) end
    return delays.fire(execution, member)
  end
  timers.clear(name)
  if execution and execution.state == "scheduled" then
    queues.ready(execution)
  elseif execution and execution.state == "running" and execution.kind == "external" then
    lease_expiry.expire(execution)
  end
end

-- Returns false if the timer has to be skipped. timers/timers.lua describes the names.
local function try(name, due)
  local id, member = string.match(name, "^(%S*) ?(.*)$")
  if id == "" then
    timers.clear(name)
    backlog.wake(member, {})
    return true
  end
  if not request_index.are_handled(id, due) then return false end
  local ran, problem = pcall(fire, name, due, id, member)
  if not ran then
    timers.set(name, clock.now + FAILED_MS)
    faults.record(id, problem, "Its timer is tried again every minute.")
  end
  return true
end

local fired = 0
local skipped = 0
repeat
  local due = redis.call("ZRANGEBYSCORE", keys.timers, "-inf", clock.now,
    "WITHSCORES", "LIMIT", skipped, PAGE)
  for i = 1, #due, 2 do
    if try(due[i], tonumber(due[i + 1])) then fired = fired + 1 else skipped = skipped + 1 end
  end
until #due < 2 * PAGE or fired > 0 or skipped >= MAX_SKIPPED

local soonest = redis.call("ZRANGE", keys.timers, 0, 0, "WITHSCORES")[2]
local wait_ms = soonest and math.min(math.max(soonest - clock.now, 0), 60000)
if skipped > 0 and fired == 0 then wait_ms = BLOCKED_MS end
if not request_index.scan(clock.now - BACKLOG_MS) then
  wait_ms = 0
elseif request_index.has_backlog() then
  wait_ms = math.min(wait_ms or BACKLOG_MS, BACKLOG_MS)
end

local verdict = {
  wait_ms = wait_ms,
  overtake = redis.call("EXISTS", keys.expedited) == 1 or nil,
  follow_up = redis.call("EXISTS", keys.follow_ups, keys.awaiting_memory) > 0 or nil,
}
return next(verdict) and verdict or "none"

-- Do a page of each of some follow-ups, and wake workflows for which Redis has memory again.
local MAX_JOBS, MAX_WOKEN = 8, 100
local MARGIN = 0.02 -- of maxmemory, so that a workflow is not woken only to wait again
local progress = false

local function follow_up(kind, subject, cursor)
  if kind == "lanes" then
    lanes.wake_all(subject, cursor)
    return queue.wake(string.match(subject, "^%S*"), {})
  end
  local x = execution.find(subject)
  if not x then return end
  if kind == "answers" and (x.state ~= "finished" or x.outcome == "ok") then
    answers.sweep(x, cursor)
  elseif kind == "waiters" and x.state == "finished" then
    waiters.answer(x, ending.outcome(x))
  end
end

local jobs = redis.call("HRANDFIELD", keys.follow_ups, MAX_JOBS, "WITHVALUES")
for i = 1, #jobs, 2 do
  local kind, subject = string.match(jobs[i], "^(%S+) (.*)$")
  if kind ~= "waiters" or memory.share() < memory.BULK_SHARE then
    redis.call("HDEL", keys.follow_ups, jobs[i])
    local ran, problem = pcall(follow_up, kind, subject, jobs[i + 1])
    if not ran then faults.record(subject, problem, "Its " .. kind .. " were not all handled.") end
    progress = true
  end
end

local function wake(id)
  local x = execution.find(id)
  if x and x.state == "blocked" and x.waits_on == growth.WAITS_ON then
    x.waits_on = nil
    queue.ready(x)
  end
end

if redis.call("EXISTS", keys.awaiting_memory) == 1 then
  -- Their ceilings were worked out for one maxmemory. Under another, they all try again.
  local limit = digits(memory.limit() or 0)
  if redis.call("HGET", keys.meta, "maxmemory") ~= limit then
    redis.call("ZUNIONSTORE", keys.awaiting_memory, 1, keys.awaiting_memory, "WEIGHTS", "inf")
    redis.call("HSET", keys.meta, "maxmemory", limit)
  end
  local ids = redis.call(
    "ZRANGEBYSCORE", keys.awaiting_memory, memory.share() + MARGIN, "+inf", "LIMIT", 0, MAX_WOKEN)
  for _, id in ipairs(ids) do
    redis.call("ZREM", keys.awaiting_memory, id)
    faults.guard(wake, id)
    progress = true
  end
end
return progress and "more" or "done"

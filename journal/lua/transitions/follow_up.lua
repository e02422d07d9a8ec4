-- Advance a few follow-ups by one page each, and wake workflows for which Redis has memory again.
local MAX_JOBS = 8
local MAX_WOKEN = 100
local MARGIN = 0.02 -- of maxmemory, so that a workflow is not woken only to wait again
local progress = false

local function follow_up(kind, subject, cursor)
  if kind == "partitions" then
    local queue = queue_info.find_by_id(subject)
    partitions.wake_all(queue, cursor)
    return backlog.wake(queue.function_name, {})
  end
  if kind == "holds" then return holds.release_page(subject) end
  local execution = executions.find(subject)
  if not execution then return end
  if kind == "answers" and (execution.state ~= "finished" or execution.outcome == "ok") then
    answers.sweep(execution, cursor)
  elseif kind == "messages" and execution.state == "finished" and not inbox.is_kept(execution) then
    inbox.sweep(execution)
  elseif kind == "waiters" and execution.state == "finished" then
    waiters.answer(execution, completion.reply(execution))
  end
end

local jobs = redis.call("HRANDFIELD", keys.follow_ups, MAX_JOBS, "WITHVALUES")
for i = 1, #jobs, 2 do
  local kind, subject = string.match(jobs[i], "^(%S+) (.*)$")
  if kind ~= "waiters" or waiters.have_room(executions.peek(subject) or {}) then
    redis.call("HDEL", keys.follow_ups, jobs[i])
    local ran, problem = pcall(follow_up, kind, subject, jobs[i + 1])
    if not ran then faults.record(subject, problem, "Its " .. kind .. " were not all handled.") end
    progress = true
  end
end

local function wake(id)
  local execution = executions.find(id)
  if execution and execution.state == "blocked" and execution.waits_on == tree_limits.WAITS_ON then
    execution.waits_on = nil
    queues.ready(execution)
  end
end

if redis.call("EXISTS", keys.awaiting_memory) == 1 then
  -- Each workflow's score is the share of maxmemory below which it may go on. If maxmemory has
  -- changed, those shares are out of date, so they all try again.
  local limit = digits(memory.limit() or 0)
  if redis.call("HGET", keys.meta, "maxmemory") ~= limit then
    redis.call("ZUNIONSTORE", keys.awaiting_memory, 1, keys.awaiting_memory, "WEIGHTS", "inf")
    redis.call("HSET", keys.meta, "maxmemory", limit)
  end
  local woken = redis.call(
    "ZRANGEBYSCORE", keys.awaiting_memory, memory.share() + MARGIN, "+inf", "LIMIT", 0, MAX_WOKEN)
  for _, id in ipairs(woken) do
    redis.call("ZREM", keys.awaiting_memory, id)
    faults.guard(wake, id)
    progress = true
  end
end
return progress and "more" or "done"

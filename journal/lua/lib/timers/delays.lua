-- A workflow's timers. Those in a join set race its stubs, so `delays:<id> <set>` lists them by
-- when they are due, and an answer takes its place among them by when it was stored.
local delays = {}

local FIRED = '{"ok":null}'
local AT_ONCE = 250

-- Nothing for a sleep, which is alone in its set.
local function index_of(workflow, member)
  if string.sub(member, 1, 1) == "o" then return end
  return keys.delays .. workflow.id .. " " .. (executions.set_of(member) or "")
end

-- Whether the timer was still set.
function delays.clear(workflow, member)
  local index = index_of(workflow, member)
  if index then redis.call("ZREM", index, member) end
  return timers.clear(workflow.id .. " " .. member)
end

-- Whether a worker has yet to pass on a cancel, or an answer from before the timer was due.
function delays.must_wait(workflow, due)
  return workflow.cancel_is_news or answers.has_older(workflow, due)
end

-- Whether the code may be on its way to making the stub for an answer that this timer races.
-- It is not if it waits on the timer's set already, or sleeps.
function delays.precedes_stub(workflow, member)
  local waits_on = workflow.waits_on
  if not index_of(workflow, member) or waits_on == executions.set_of(member) then return false end
  if not answers.await_stub(workflow, member) then return false end
  return not (waits_on and redis.call("ZSCORE", keys.timers, workflow.id .. " " .. waits_on .. "_d1"))
end

function delays.set(workflow, member, due)
  local is_over = due <= clock.now and (workflow.keeps_answers or 0) == 0
    and not delays.must_wait(workflow, due) and request_index.are_handled(workflow.id, due)
  if is_over then return completion.respond(workflow, member, FIRED) end
  timers.set(workflow.id .. " " .. member, due)
  local index = index_of(workflow, member)
  if index then redis.call("ZADD", index, due, member) end
end

local function fire(workflow, member)
  if not redis.call("ZSCORE", keys.timers, workflow.id .. " " .. member) then return end
  completion.respond(workflow, member, FIRED)
  delays.clear(workflow, member)
end

-- Fire the timers in the set of `member` that were due before this time. Returns false if some
-- are left, as something older has to come first.
function delays.fire_before(workflow, member, time)
  local index = index_of(workflow, member)
  if not index or workflow.cancel_is_news then return true end
  local due = redis.call("ZRANGEBYSCORE", index, "-inf", "(" .. digits(time),
    "WITHSCORES", "LIMIT", 0, AT_ONCE)
  for i = 1, #due, 2 do
    if not request_index.are_handled(workflow.id, tonumber(due[i + 1])) then return false end
    fire(workflow, due[i])
    redis.call("ZREM", index, due[i])
  end
  return #due < 2 * AT_ONCE
end

-- Earlier timers of its set go first, in case they had to wait.
function delays.fire(workflow, member)
  local index = index_of(workflow, member)
  local due = index and redis.call("ZSCORE", index, member)
  if due then delays.fire_before(workflow, member, tonumber(due)) end
  fire(workflow, member)
end

return delays

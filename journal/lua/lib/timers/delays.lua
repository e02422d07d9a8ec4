-- A workflow's delays: its sleeps, and the timers in its join sets.
--
-- The timers of a join set race its stubs. So the sorted set `delays:<id> <set>` indexes them by
-- when they are due, and an answer is delivered after those that were due when it was stored.
local delays = {}

local FIRED = '{"ok":null}'
local AT_ONCE = 250

-- The key of the index of a member's join set. A sleep is alone in its set, and so has none,
-- unless the workflow waits for several one-off members at once. Those then share an index.
local function index_of(workflow, member)
  if ids.is_one_off(member) then
    return workflow.has_concurrent_delays and keys.delays .. workflow.id .. " o" or nil
  end
  return keys.delays .. workflow.id .. " " .. (ids.set_of(member) or "")
end

function delays.add_to_index(workflow, member, due)
  local index = index_of(workflow, member)
  if index then redis.call("ZADD", index, due, member) end
end

-- Remove a delay. Returns whether it was still set.
function delays.clear(workflow, member)
  if workflow.receives then receives.close(workflow, member) end
  local index = index_of(workflow, member)
  if index then redis.call("ZREM", index, member) end
  return timers.clear(workflow.id .. " " .. member)
end

-- Whether a worker has yet to pass on a cancel, or an answer from before the timer was due.
function delays.must_wait(workflow, due)
  return workflow.cancel_is_news or answers.has_older(workflow, due)
end

-- Whether the timer's join set has an early answer whose stub the workflow may be about to create.
-- The timer must then wait, or it would beat an answer that came first. The workflow is not about
-- to create the stub if it already waits on that set, or is asleep.
function delays.precedes_stub(workflow, member)
  local waits_on = workflow.waits_on
  if ids.is_one_off(member) or waits_on == ids.set_of(member) then return false end
  if not answers.await_stub(workflow, member) then return false end
  local sleep = waits_on and ids.sleep_member(waits_on, workflow.run_label)
  local is_asleep = sleep and redis.call("ZSCORE", keys.timers, workflow.id .. " " .. sleep)
  return not is_asleep
end

-- Start a delay. One that is already due fires at once, unless something older may come first.
function delays.set(workflow, member, due)
  local is_over = due <= clock.now and (workflow.keeps_answers or 0) == 0
    and not delays.must_wait(workflow, due) and request_index.are_handled(workflow.id, due)
  if is_over then
    if workflow.receives then receives.close(workflow, member) end
    return completion.respond(workflow, member, FIRED)
  end
  timers.set(workflow.id .. " " .. member, due)
  delays.add_to_index(workflow, member, due)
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

-- Fire a delay, after any earlier ones in its set that have had to wait.
function delays.fire(workflow, member)
  local index = index_of(workflow, member)
  local due = index and redis.call("ZSCORE", index, member)
  if due then delays.fire_before(workflow, member, tonumber(due)) end
  fire(workflow, member)
end

return delays

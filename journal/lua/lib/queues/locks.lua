-- The lease of an external task. Its holder is outside and chooses its length, so its end is a
-- timer, which fires on time and knows no grace.
local locks = {}

function locks.set(execution, ms)
  execution.due = clock.now + ms
  timers.set(execution.id, execution.due)
end

function locks.lapse(execution)
  executions.record(execution, '{"event":"abandoned"}')
  execution.lapsed_on = execution.worker
  if execution.attempts and execution.attempt >= execution.attempts then
    local reason = "Its lock ran out on the last of its " .. execution.attempt .. " attempts."
    return completion.fail(execution, "timed_out", reason)
  end
  -- A lapse uses an attempt only for the kind of task that has a limit on them.
  if not execution.attempts then execution.attempt = execution.attempt - 1 end
  cancellation.requeue(execution)
end

-- All that a poller is told, as JSON.
function locks.describe(execution)
  local parent_id = executions.parent_of(execution.id)
  local terms = cjson.encode({
    id = execution.id, token = execution.token, version = execution.version, attempt = execution.attempt,
    worker = execution.worker, due = execution.due, process = parent_id and string.match(execution.queue, " (.+)"),
    failures = execution.failures, retries = execution.retries,
  })
  local created = redis.call("LINDEX", keys.history .. execution.id, 0)
  return '{"created":' .. created .. "," .. string.sub(terms, 2)
end

return locks

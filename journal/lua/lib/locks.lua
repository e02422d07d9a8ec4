-- The lease of an external task. Its holder is outside and chooses its length, so its end is a
-- timer, which fires on time and knows no grace.
local locks = {}

function locks.set(x, ms)
  x.due = clock.now + ms
  timers.set(x.id, x.due)
end

function locks.lapse(x)
  execution.record(x, '{"event":"abandoned"}')
  x.lapsed_on = x.worker
  if x.attempts and x.attempt >= x.attempts then
    local reason = "Its lock ran out on the last of its " .. x.attempt .. " attempts."
    return ending.fail(x, "timed_out", reason)
  end
  -- A lapse uses an attempt only for the kind of task that has a limit on them.
  if not x.attempts then x.attempt = x.attempt - 1 end
  cancelling.requeue(x)
end

-- All that a poller is told, as JSON.
function locks.describe(x)
  local parent_id = execution.parent_of(x.id)
  local terms = cjson.encode({
    id = x.id, token = x.token, version = x.version, attempt = x.attempt,
    worker = x.worker, due = x.due, process = parent_id and string.match(x.line, " (.+)"),
    failures = x.failures, retries = x.retries,
  })
  local created = redis.call("LINDEX", keys.history .. x.id, 0)
  return '{"created":' .. created .. "," .. string.sub(terms, 2)
end

return locks

-- A lease is the right to run an execution and to write its history. A token identifies it, and it
-- holds until it is taken away, even past its deadline.
--
-- A worker's lease has a fixed length, and `reclaim_leases` allows it some grace. The poller of an
-- external task chooses the length of its lease, or "lock", so a timer ends that one on time.
local leases = { MS = batch.lease_ms }

local WORKER_DEADLINE = digits(clock.now + leases.MS)

-- Move a lease's deadline. `lock_ms` is the length that the poller of an external task asks for.
function leases.extend(execution, lock_ms)
  if lock_ms then
    execution.due = clock.now + lock_ms
    timers.set(execution.id, execution.due)
  else
    write_buffer.add("ZADD", keys.leases, WORKER_DEADLINE, execution.id)
  end
end

-- Lease a queued execution. Its attempt is counted now, so that one that crashes counts too.
function leases.grant(execution, token, lock_ms)
  if not execution.begun then
    rate_and_concurrency.take(execution)
    if clock.now > execution.created then execution.leased_after = clock.now - execution.created end
  end
  if execution.kind == "workflow" then execution.begun = true end
  execution.state = "running"
  execution.token = token
  execution.attempt = (execution.attempt or 0) + 1
  if execution.span then spans.begin_attempt(execution) end
  leases.extend(execution, lock_ms)
end

-- Append an event about the latest attempt, with when it began, as the next one overwrites that.
function leases.record_attempt(execution, event)
  if execution.leased_after then
    event = '{"leased_after":' .. digits(execution.leased_after) .. "," .. string.sub(event, 2)
  end
  executions.record(execution, event)
end

-- End a lease. The caller gives the execution its next state.
function leases.drop(execution)
  if execution.attempt_span then spans.end_attempt(execution, "released") end
  if execution.kind == "external" then
    timers.clear(execution.id)
  else
    write_buffer.add("ZREM", keys.leases, execution.id)
  end
  if execution.permit and execution.kind ~= "workflow" then
    rate_and_concurrency.release(execution)
  end
end

-- End a lease, and tell its holder.
function leases.revoke(execution)
  notifications.notify_holder(execution)
  leases.drop(execution)
end

-- Have a workflow replayed: whatever its holder has done but not committed is discarded.
function leases.restart(workflow)
  leases.revoke(workflow)
  queues.ready(workflow)
end

-- The execution, if this token holds its lease. Tokens are compared, not workers' names, as one
-- worker may hold the same execution again later. `read` is `executions.find` by default.
function leases.held(id, token, read)
  local execution = (read or executions.find)(id)
  if not execution or execution.state ~= "running" or execution.token ~= token then return nil end
  if batch.first_on_server and execution.kind == "workflow" then
    -- Redis has restarted or failed over. A workflow that was leased before then may remember a
    -- result that Redis has lost, and now stores differently. A worker's token ends in its
    -- batch's number.
    local granted_in = tonumber(string.match(token, "%d+$"))
    if granted_in < batch.first_on_server then
      leases.restart(executions.find(id))
      return nil
    end
  end
  return execution
end

-- The execution, if the step's sender may write to it. Beyond holding the lease, a workflow's
-- holder must agree with the stored history. If it remembers more than Redis does, it loses the
-- lease, so that every write queued behind this one fails too.
function leases.writer(step)
  local execution = leases.held(step.id, step.token)
  if not execution or not step.position then return execution end
  execution.response_count = execution.response_count
    or redis.call("LLEN", keys.responses .. execution.id)
  local event_count = redis.call("LLEN", keys.history .. execution.id)
  if event_count == step.position and execution.response_count >= step.known then
    return execution
  end
  leases.restart(execution)
end

-- Refuse the holder's later writes, and leave the execution to be reclaimed.
function leases.fence(id, token)
  local execution = leases.held(id, token)
  if execution then
    notifications.notify_holder(execution)
    execution.token = "fenced." .. token
  end
end

-- The token with which the execution's lease was granted, even if it has been fenced since.
function leases.granted_token(execution)
  return (string.gsub(execution.token, "^fenced%.", ""))
end

return leases

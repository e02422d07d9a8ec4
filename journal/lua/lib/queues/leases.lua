-- The right to run an execution and to write its history. It holds until it is taken away.
local leases = { MS = batch.lease_ms, granted = {} }

local MAX_BYTES = 8 * 1024 * 1024 -- of parameters, in one batch's reply
local DEADLINE = digits(clock.now + leases.MS)

-- Whether a lease was granted before its holder found that Redis had restarted or failed over.
local function predates_server(token)
  return tonumber(string.match(token, "%d+$")) < batch.first_on_server
end

-- The execution, if the token still holds it. Compare tokens, not workers' names: one worker
-- may hold the same execution again later.
function leases.held(id, token, read)
  local execution = (read or executions.find)(id)
  if not execution or execution.state ~= "running" or execution.token ~= token then return nil end
  if batch.first_on_server and execution.kind == "workflow" and predates_server(token) then
    -- The workflow may remember a result that Redis has lost, and now stores differently.
    leases.restart(executions.find(id))
    return nil
  end
  return execution
end

function leases.extend(execution)
  write_buffer.add("ZADD", keys.leases, DEADLINE, execution.id)
end

-- The caller gives the execution its next state.
function leases.drop(execution)
  if execution.kind == "external" then return timers.clear(execution.id) end
  write_buffer.add("ZREM", keys.leases, execution.id)
  if execution.kind ~= "workflow" then permits.release(execution) end
end

function leases.revoke(execution)
  notifications.notify_holder(execution)
  leases.drop(execution)
end

-- Have a workflow replayed: whatever its holder has done but not committed comes to nothing.
function leases.restart(execution)
  leases.revoke(execution)
  queues.ready(execution)
end

-- As `held`, but a workflow's holder must also be where the stored history is. If it remembers
-- more than Redis does, it loses the lease, and so every write queued behind this one fails too.
function leases.writer(step)
  local execution = leases.held(step.id, step.token)
  if not execution or not step.position then return execution end
  execution.responses = redis.call("LLEN", keys.responses .. execution.id)
  if redis.call("LLEN", keys.history .. execution.id) == step.position and execution.responses >= step.known then
    return execution
  end
  leases.restart(execution)
end

-- Refuse the holder's later writes, and leave the execution to be reclaimed.
function leases.fence(id, token)
  local execution = leases.held(id, token)
  if execution then
    notifications.notify_holder(execution)
    execution.token = "fenced"
  end
end

-- The sender of this batch, as one who takes work. `offer` says how much, and of what.
function leases.recipient(offer)
  local recipient, answers, bytes = {}, {}, 0
  local token = batch.holder .. "." .. digits(batch.number)

  function recipient.room(pool)
    return bytes < MAX_BYTES and offer[pool] or 0
  end

  function recipient.runs(queue)
    if answers[queue] == nil then
      local name, wanted = string.match(queue, "^%S*"), not offer.only
      for _, pattern in ipairs(offer.only or {}) do
        wanted = wanted or string.find(name, pattern) ~= nil
      end
      answers[queue] = wanted and answers[name] ~= false
    end
    return answers[queue]
  end
  for _, name in ipairs(offer.skip or {}) do answers[name] = false end

  local function grant(id, pool)
    local execution = executions.find(id)
    if not execution or execution.state ~= "queued" then return end
    local created = execution.first_event or redis.call("LINDEX", keys.history .. id, "0")
    local unstarted = execution.kind ~= "activity"
      and (execution.first_event ~= nil or redis.call("LLEN", keys.history .. id) == 1)
    local attempt = (execution.attempt or 0) + 1 -- counted as it starts, so that a crash counts too
    -- The fields of the class Lease. `created` is already JSON, and must not be encoded again.
    local fields = cjson.encode({
      id = id, token = token, kind = execution.kind, version = execution.version,
      attempt = attempt, unstarted = unstarted or nil, deaths = execution.deaths,
      cancel = execution.cancel, answer = execution.answer,
    })
    local granted = '{"created":' .. created .. "," .. string.sub(fields, 2)
    if not flow_control.has_begun(execution) then permits.take(execution) end
    execution.state, execution.token, execution.attempt = "running", token, attempt
    leases.extend(execution)
    leases.granted[#leases.granted + 1] = granted -- last, so that a grant that raises hands out nothing
    offer[pool], bytes = offer[pool] - 1, bytes + #created
  end

  function recipient.take(id, pool)
    faults.guard(grant, id, pool)
  end

  return recipient
end

return leases

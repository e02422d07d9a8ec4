-- The right to run an execution and to write its history. It holds until it is taken away.
local lease = { MS = batch.lease_ms, granted = {} }

local MAX_BYTES = 8 * 1024 * 1024 -- of parameters, in one batch's reply
local NULL = cjson.null
local DEADLINE = digits(clock.now + lease.MS)

-- Whether a lease was granted before its holder found that Redis had restarted or failed over.
local function predates_server(token)
  return tonumber(string.match(token, "%d+$")) < batch.first_on_server
end

-- The execution, if the token still holds it. Compare tokens, not workers' names: one worker
-- may hold the same execution again later.
function lease.held(id, token, read)
  local x = (read or execution.find)(id)
  if not x or x.state ~= "running" or x.token ~= token then return nil end
  if batch.first_on_server and x.kind == "workflow" and predates_server(token) then
    -- The workflow may remember a result that Redis has lost, and now stores differently.
    lease.restart(execution.find(id))
    return nil
  end
  return x
end

function lease.extend(x)
  bulk.add("ZADD", keys.leases, DEADLINE, x.id)
end

-- The caller gives the execution its next state.
function lease.drop(x)
  if x.kind == "external" then return timers.clear(x.id) end
  bulk.add("ZREM", keys.leases, x.id)
  if x.kind ~= "workflow" then permits.give_back(x) end
end

function lease.revoke(x)
  signals.tell_holder(x)
  lease.drop(x)
end

-- Have a workflow replayed: whatever its holder has done but not committed comes to nothing.
function lease.restart(x)
  lease.revoke(x)
  queue.ready(x)
end

-- As `held`, but a workflow's holder must also be where the stored history is. If it remembers
-- more than Redis does, it loses the lease, and so every write queued behind this one fails too.
function lease.writer(step)
  local x = lease.held(step.id, step.token)
  if not x or not step.position then return x end
  x.responses = redis.call("LLEN", keys.responses .. x.id)
  if redis.call("LLEN", keys.history .. x.id) == step.position and x.responses >= step.known then
    return x
  end
  lease.restart(x)
end

-- Refuse the holder's later writes, and leave the execution to be reclaimed.
function lease.fence(id, token)
  local x = lease.held(id, token)
  if x then
    signals.tell_holder(x)
    x.token = "fenced"
  end
end

-- The sender of this batch, as one who takes work. `offer` says how much, and of what.
function lease.taker(offer)
  local taker, answers, bytes = {}, {}, 0
  local token = batch.holder .. "." .. digits(batch.number)

  function taker.room(pool)
    return bytes < MAX_BYTES and offer[pool] or 0
  end

  function taker.runs(line)
    if answers[line] == nil then
      local name, wanted = string.match(line, "^%S*"), not offer.only
      for _, pattern in ipairs(offer.only or {}) do
        wanted = wanted or string.find(name, pattern) ~= nil
      end
      answers[line] = wanted and answers[name] ~= false
    end
    return answers[line]
  end
  for _, name in ipairs(offer.skip or {}) do answers[name] = false end

  local function grant(id, pool)
    local x = execution.find(id)
    if not x or x.state ~= "queued" then return end
    local created = x.first_event or redis.call("LINDEX", keys.history .. id, "0")
    local unstarted = x.kind ~= "activity"
      and (x.first_event ~= nil or redis.call("LLEN", keys.history .. id) == 1)
    local attempt = (x.attempt or 0) + 1 -- counted as it starts, so that a crash counts too
    -- As the class Lease has it.
    local rest = (x.deaths or x.cancel or x.answer)
      and cjson.encode({ x.deaths or 0, x.cancel or NULL, x.answer })
    local granted = "[" .. created .. "," .. cjson.encode(id) .. ',"' .. token
      .. '","' .. x.kind .. '","' .. x.version .. '",' .. digits(attempt)
      .. (unstarted and ",true" or ",false") .. (rest and "," .. string.sub(rest, 2) or "]")
    if not gates.has_begun(x) then permits.take(x) end
    x.state, x.token, x.attempt = "running", token, attempt
    lease.extend(x)
    lease.granted[#lease.granted + 1] = granted -- last, so that a grant that raises hands out nothing
    offer[pool], bytes = offer[pool] - 1, bytes + #created
  end

  function taker.take(id, pool)
    faults.guard(grant, id, pool)
  end

  return taker
end

return lease

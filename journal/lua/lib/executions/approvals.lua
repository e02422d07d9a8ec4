-- A call of a realm's handler may run only under the realm's revision at which it was admitted.
local approvals = {}

-- Whether that revision is still in force. Only call this for an execution with an `approval`.
function approvals.holds(execution)
  local realm, revision = string.match(execution.approval, "^(.*) (%d+)$")
  local stored = redis.call("HGET", keys.realms, realm)
  return stored and cjson.decode(stored).revision == tonumber(revision)
end

function approvals.refuse(execution)
  local reason = "Its realm's approvals changed after this call was made. Call it again."
  completion.fail(execution, "not_approved", reason)
end

return approvals

-- A handler's call is pinned to the revision of its realm under which it was admitted.
local approvals = {}

function approvals.holds(execution)
  if not execution.approval then return true end
  local realm, revision = string.match(execution.approval, "^(.*) (%d+)$")
  local stored = redis.call("HGET", keys.realms, realm)
  return stored and cjson.decode(stored).revision == tonumber(revision)
end

function approvals.refuse(execution)
  local reason = "Its realm's approvals changed after this call was made. Call it again."
  completion.fail(execution, "not_approved", reason)
end

return approvals

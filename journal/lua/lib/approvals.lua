-- A handler's call is pinned to the revision of its realm under which it was admitted.
local approvals = {}

function approvals.holds(x)
  if not x.approval then return true end
  local realm, revision = string.match(x.approval, "^(.*) (%d+)$")
  local stored = redis.call("HGET", keys.realms, realm)
  return stored and cjson.decode(stored).revision == tonumber(revision)
end

function approvals.refuse(x)
  local reason = "Its realm's approvals changed after this call was made. Call it again."
  ending.fail(x, "not_approved", reason)
end

return approvals

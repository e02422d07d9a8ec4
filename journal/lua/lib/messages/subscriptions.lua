-- The index of open waits by name and key. journal/model/subscriptions.py describes its entries.
--
-- A receive with `entries` is a subscription. The index is brought up to date each time that its
-- workflow has acted on every response, and waits again. So a wait that is opened anew after each
-- message never leaves the index.
local subscriptions = {}

-- Make the index match the workflow's open receives, or remove it if it has finished.
function subscriptions.update(workflow)
  local wanted = {}
  for _, receive in ipairs(workflow.state ~= "finished" and workflow.receives or {}) do
    for _, entry in ipairs(receive.entries or {}) do wanted[entry] = true end
  end
  local indexed = workflow.subscriptions or {}
  for entry in pairs(indexed) do
    if not wanted[entry] then redis.call("ZREM", keys.subscriptions, entry .. workflow.id) end
  end
  for entry in pairs(wanted) do
    if not indexed[entry] then redis.call("ZADD", keys.subscriptions, "0", entry .. workflow.id) end
  end
  workflow.subscriptions = next(wanted) and wanted or nil
end

local function matches(receive, prefixes)
  for _, entry in ipairs(receive.entries or {}) do
    for _, prefix in ipairs(prefixes) do
      if string.sub(entry, 1, #prefix) == prefix then return true end
    end
  end
  return false
end

-- The workflow's open receives that have an entry with one of these prefixes.
function subscriptions.matching(workflow, prefixes)
  local found = {}
  for _, receive in ipairs(workflow.receives or {}) do
    if matches(receive, prefixes) then found[#found + 1] = receive end
  end
  return found
end

-- Whether the workflow has acted on all that has happened, once its overdue timers have fired.
-- A message that it is given now is then the next thing that it sees, and no wait can close first.
function subscriptions.is_caught_up(workflow)
  local first = workflow.receives and workflow.receives[1]
  if first and not delays.fire_before(workflow, first.member, clock.now) then return false end
  if not workflow.responses_seen then return workflow.waits_on ~= nil end
  local count = redis.call("LLEN", keys.responses .. workflow.id)
  return count == workflow.responses_seen
end

return subscriptions

-- Hints to look again. Each may be lost: heartbeats and upkeep find the same things, later.
local signals = { own = {} }

local INBOX_MS, KEPT = 60000, 1000
local broadcast, inboxes = nil, {}

-- Tell every process. `what` is "work", "tasks", "timer" or "catalog".
function signals.announce(what)
  broadcast = broadcast or {}
  broadcast[what] = true
end

-- Tell the holder of a lease that something about it changed.
function signals.tell_holder(x)
  if x.told == x.token then return end
  x.told = x.token
  local holder = string.match(x.token, "^[^.]*")
  if holder ~= batch.holder and not inboxes[holder] then inboxes[holder] = {} end
  table.insert(inboxes[holder] or signals.own, x.id)
end

function signals.flush()
  if broadcast then
    redis.call("XADD", keys.signals, "MAXLEN", "~", KEPT, "*", "signal", cjson.encode(broadcast))
  end
  for holder, ids in pairs(inboxes) do
    local inbox = keys.inbox .. holder
    redis.call("XADD", inbox, "MAXLEN", "~", KEPT, "*", "signal", cjson.encode({ look = ids }))
    redis.call("PEXPIRE", inbox, INBOX_MS)
  end
end

return signals

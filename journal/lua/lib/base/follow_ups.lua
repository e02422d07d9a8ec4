-- Jobs that are too large for one batch. The transition `follow_up` does the rest, page by page.
-- Each is a field "<kind> <subject>" of one hash, whose value is the cursor to go on from.
local follow_ups = {}

function follow_ups.add(kind, subject, cursor)
  redis.call("HSET", keys.follow_ups, kind .. " " .. subject, cursor or "0")
  notifications.broadcast("timer")
end

return follow_ups

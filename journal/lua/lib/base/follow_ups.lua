-- Jobs that are too large for one batch. The transition `follow_up` does the rest, page by page.
-- The hash has "<kind> <subject>" for each, with the cursor of its scan.
local follow_ups = {}

function follow_ups.add(kind, subject, cursor)
  redis.call("HSET", keys.follow_ups, kind .. " " .. subject, cursor or "0")
  notifications.broadcast("timer")
end

return follow_ups

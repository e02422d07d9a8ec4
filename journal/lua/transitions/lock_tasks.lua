-- Lease to a poller the oldest external tasks that match any of its subscriptions.
local poller = pollers.recipient(step)
backlog.hand_over("external", poller)
return { json = "[" .. table.concat(poller.granted, ",") .. "]" }

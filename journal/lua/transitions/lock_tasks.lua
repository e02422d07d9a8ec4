-- Lease to a poller the oldest external tasks that match any of its subscriptions,
-- those of a higher priority first.
local poller = pollers.recipient(step)
if batch.priorities then priorities.hand_over("external", poller, 1) end
backlog.hand_over("external", poller)
if batch.priorities then priorities.hand_over("external", poller, -1) end
return { json = "[" .. table.concat(poller.granted, ",") .. "]" }

-- Give a top-level execution a stream for readers to wait on, and perhaps a key to sign links with.
local root = executions.find(step.id)
if not root then return "unknown" end
if root.is_earlier_run or trees.parent(root, executions.peek) then return "not_top_level" end

streams.open(root)
root.link_key = root.link_key or step.link_key
return { id = root.id, link_key = root.link_key }

-- Turn an entry of the invocations stream away: say why, and keep it.
local source = step.source
if step.revision ~= batch.revision then return "stale" end

local entry = redis.call("XRANGE", keys.invocations, source.invocation, source.invocation)[1]
if not replies.accept(source, step.id) then return "taken" end
rejections.keep(entry and entry[2] or {}, source.invocation, step.outcome)
replies.publish(source, step.id, step.name, step.outcome)
return "rejected"

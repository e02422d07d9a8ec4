-- Put a rejected entry back on the invocations stream, once.
local entry = redis.call("XRANGE", keys.rejected, step.entry, step.entry)[1]
if not entry then return "unknown" end

local fields = entry[2]
local own = #fields - 4 -- the request's own, without the two pairs that `rejections.keep` added
if own <= 0 then return "empty" end
if fields[own - 1] == rejections.CUT then return "cut" end
redis.call("XADD", keys.invocations, "*", unpack(fields, 1, own))
rejections.drop(entry)
return "sent"

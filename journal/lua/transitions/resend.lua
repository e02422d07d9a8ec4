-- Put a rejected entry back on the invocations stream, once.
local entry = redis.call("XRANGE", keys.rejected, step.entry, step.entry)[1]
if not entry then return "unknown" end

local fields = entry[2]
if #fields <= 4 then return "empty" end
redis.call("XADD", keys.invocations, "*", unpack(fields, 1, #fields - 4)) -- see replies.keep
redis.call("XDEL", keys.rejected, step.entry)
return "sent"

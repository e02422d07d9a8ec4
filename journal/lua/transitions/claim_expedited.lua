-- Claim some of the expedited entries of the invocations stream, ahead of the submits before them.
local MAX_COUNT = 64
local claimed = {}

local places = redis.call("ZPOPMIN", keys.expedited, MAX_COUNT)
for i = 1, #places, 2 do
  local entry = request_index.entry_at(places[i])
  local pending = redis.pcall("XPENDING", keys.invocations, keys.group, entry, entry, 1)
  if pending.err then -- no dispatcher has read the stream yet
    redis.pcall("XGROUP", "CREATE", keys.invocations, keys.group, "0", "MKSTREAM")
  end
  if #pending == 0 then
    local ids = redis.call(
      "XCLAIM", keys.invocations, keys.group, step.consumer, 0, entry, "FORCE", "JUSTID")
    claimed[#claimed + 1] = ids[1]
  end
end
if #claimed > 0 then return { entries = claimed } end
return #places > 0 and "more" or "done"

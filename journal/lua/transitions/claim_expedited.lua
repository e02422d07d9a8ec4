-- Claim some of the expedited entries of the invocations stream, ahead of the submits before them.
local MAX_COUNT = 64
local claimed = {}

local places = redis.call("ZPOPMIN", keys.expedited, MAX_COUNT)
for i = 1, #places, 2 do
  local entry = request_index.entry_at(places[i])
  if request_index.claim(entry, step.consumer) then claimed[#claimed + 1] = entry end
end
if #claimed > 0 then return { entries = claimed } end
return #places > 0 and "more" or "done"

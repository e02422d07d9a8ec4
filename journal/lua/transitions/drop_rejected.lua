-- Delete one rejected entry or, with `and_older`, a page of those up to it.
if step.and_older then
  local count, more = rejections.drop_oldest(step.entry)
  return { dropped = count, more = more }
end

local entry = redis.call("XRANGE", keys.rejected, step.entry, step.entry)[1]
if entry then rejections.drop(entry) end
return { dropped = entry and 1 or 0, more = false }

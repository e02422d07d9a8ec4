-- Turns by key. The work of a line whose name ends in " turns" is also in a lane for its key, and
-- `turns:<line>` has each lane by when it may go next.
local lanes = {}

local WAKE_AT_ONCE = 500
local looks = 500 -- at lanes that must wait, in one batch

local function lane_of(line, lane)
  return keys.lane .. line .. " " .. lane
end

function lanes.divide(line)
  return string.sub(line, -6) == " turns"
end

function lanes.join(x, order)
  redis.call("ZADD", lane_of(x.line, x.lane), x.old_place or order, x.id)
  local is_new = redis.call("ZADD", keys.turns .. x.line, "NX", order, x.lane) == 1
  if is_new then signals.announce("work") end
end

-- Whether the lane still holds any.
local function remove(line, lane, id)
  redis.call("ZREM", lane_of(line, lane), id)
  if redis.call("EXISTS", lane_of(line, lane)) == 1 then return true end
  redis.call("ZREM", keys.turns .. line, lane)
end

function lanes.leave(x)
  remove(x.line, x.lane, x.id)
end

-- Take the id whose turn it is out of its lane. If every lane must wait, returns nothing and the
-- time at which the first may go. A lane that waits is not looked at again until it is woken.
function lanes.next(line)
  local turns, name = keys.turns .. line, string.match(line, "^%S*")
  while looks > 0 do
    local lane, turn = unpack(redis.call("ZRANGE", turns, 0, 0, "WITHSCORES"))
    if not lane or turn == "inf" then return nil, math.huge end
    if tonumber(turn) > clock.order() then return nil, math.ceil(turn / 1000) end
    local later = permits.wait_until(name, lane)
    if not later then
      local id = redis.call("ZRANGE", lane_of(line, lane), 0, 0)[1]
      if remove(line, lane, id or "") then redis.call("ZADD", turns, clock.order(), lane) end
      return id
    end
    redis.call("ZADD", turns, math.max(later * 1000, clock.order() + 1000), lane)
    looks = looks - 1
  end
  signals.announce("work")
end

function lanes.wake(line, lane)
  redis.call("ZADD", keys.turns .. line, "XX", "LT", clock.order(), lane)
end

-- Wake a page of the line's lanes, and leave the rest to a follow-up.
function lanes.wake_all(line, cursor)
  local page = redis.call("ZSCAN", keys.turns .. line, cursor or "0", "COUNT", WAKE_AT_ONCE)
  for i = 1, #page[2], 2 do lanes.wake(line, page[2][i]) end
  if page[1] ~= "0" then follow_ups.add("lanes", line, page[1]) end
end

return lanes

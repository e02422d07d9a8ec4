-- What has ended: by function, outcome and duration for ever, and by the minute for a day.
local metrics = {}

local KEPT_SECONDS = 26 * 3600
local BOUNDS_MS = { 5, 25, 100, 500, 1000, 5000, 30000, 120000, 600000, 3600000, 86400000 }

local function minutes_key(hour)
  return keys.minutes .. hour
end

function metrics.count(x)
  local ms = math.max(clock.now - math.max(x.created, x.start_at or 0), 0)
  local bound = "inf"
  for i = 1, #BOUNDS_MS do
    if ms <= BOUNDS_MS[i] then
      bound = BOUNDS_MS[i]
      break
    end
  end
  tally.add(keys.totals, x.name .. " " .. x.outcome .. " " .. bound, 1)
  tally.add(keys.totals, x.name .. " ms", ms)
  local minute = math.floor(clock.now / 60000)
  tally.add(minutes_key(math.floor(minute / 60)), minute .. (x.outcome == "ok" and " ok" or " failed"), 1)
end

function metrics.tidy()
  local hour = math.floor(clock.now / 3600000)
  for _, recent in ipairs({ hour - 1, hour }) do
    redis.call("EXPIRE", minutes_key(recent), KEPT_SECONDS, "NX")
  end
end

return metrics

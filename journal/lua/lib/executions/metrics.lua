-- What has ended: by function, outcome and duration for ever, and by the minute for a day.
local metrics = {}

local KEPT_SECONDS = 26 * 3600
local BOUNDS_MS = {
  5, 25, 100, 500, 1000, 5000, 30000, 120000, 600000, 3600000, 86400000, math.huge,
}

local ended = {} -- by function and outcome: how many in each bucket, and their `ms` in all

function metrics.count(execution)
  local ms = math.max(clock.now - math.max(execution.created, execution.start_at or 0), 0)
  local bucket = 1
  while ms > BOUNDS_MS[bucket] do bucket = bucket + 1 end
  local kind = execution.name .. " " .. execution.outcome
  local counts = ended[kind] or { ms = 0 }
  ended[kind], counts[bucket], counts.ms = counts, (counts[bucket] or 0) + 1, counts.ms + ms
end

function metrics.flush()
  for kind, counts in pairs(ended) do
    local name, outcome = string.match(kind, "^(%S+) (.*)$")
    local minute, total = clock.now / 60000, 0
    counters.add(keys.totals, name .. " ms", counts.ms)
    counts.ms = nil
    for bucket, count in pairs(counts) do
      local bound = bucket < #BOUNDS_MS and digits(BOUNDS_MS[bucket]) or "inf"
      counters.add(keys.totals, kind .. " " .. bound, count)
      total = total + count
    end
    local field = digits(minute) .. (outcome == "ok" and " ok" or " failed")
    counters.add(keys.minutes .. digits(minute / 60), field, total)
  end
end

function metrics.tidy()
  local hour = math.floor(clock.now / 3600000)
  for recent = hour - 1, hour do
    redis.call("EXPIRE", keys.minutes .. recent, KEPT_SECONDS, "NX")
  end
end

return metrics

-- Which lines flow control lets work out of.
--
-- It is over starts, so a workflow that has begun waits in a line of its own, which is never shut.
local gates = { BEGUN = " begun" }

local unlimited = {}

function gates.has_begun(x)
  return x.kind == "workflow" and x.attempt ~= nil
end

-- Each lane of a keyed line is asked later, as its turn comes.
function gates.is_open(line)
  if unlimited[line] then return true end
  local name = string.match(line, "^%S*")
  local limits = permits.limits(name)
  unlimited[line] = not limits or line == name .. gates.BEGUN
  if unlimited[line] then return true end
  if limits.keyed and not limits.paused and lanes.divide(line) then return true end
  local later = permits.wait_until(name)
  if later and limits.rate then timers.wake_workers(later) end
  return not later
end

function gates.forget_limits()
  unlimited = {}
  permits.forget_limits()
end

return gates

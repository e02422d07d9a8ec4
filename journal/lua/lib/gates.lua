-- Which lines flow control lets work out of.
--
-- It is over starts, so a workflow that has begun waits in a line of its own, which is never shut.
local gates = { BEGUN = " begun" }

local unlimited = {}

function gates.has_begun(x)
  return x.kind == "workflow" and x.attempt ~= nil
end

-- Nothing if the line may give work now, and otherwise as `permits.wait_until`. Each lane of a
-- keyed line is asked later, as its turn comes.
function gates.wait_until(line)
  if unlimited[line] then return end
  local name = string.match(line, "^%S*")
  local limits = permits.limits(name)
  unlimited[line] = not limits or line == name .. gates.BEGUN
  if unlimited[line] then return end
  if limits.keyed and not limits.paused and lanes.divide(line) then return end
  return permits.wait_until(name)
end

function gates.forget_limits()
  unlimited = {}
  permits.forget_limits()
end

return gates

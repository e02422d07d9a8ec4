-- Which lines flow control lets work out of.
--
-- It is over starts, so a workflow that has begun waits in a line of its own, which is never shut.
local flow_control = { BEGUN = " begun" }

local unlimited = {}

function flow_control.has_begun(execution)
  return execution.kind == "workflow" and execution.attempt ~= nil
end

-- Nothing if the line may give work now, and otherwise as `permits.wait_until`. Each lane of a
-- keyed line is asked later, as its turn comes.
function flow_control.wait_until(queue)
  if unlimited[queue] then return end
  local name = string.match(queue, "^%S*")
  local limits = permits.limits(name)
  unlimited[queue] = not limits or queue == name .. flow_control.BEGUN
  if unlimited[queue] then return end
  if limits.keyed and not limits.paused and partitions.is_partitioned(queue) then return end
  return permits.wait_until(name)
end

function flow_control.forget_limits()
  unlimited = {}
  permits.forget_limits()
end

return flow_control

-- Cancellation. The field `cancel` says how: "stop", "throw" (workflow code is told) or "force".
local cancelling = {}

local REASON = "It was cancelled."

function cancelling.finish(x)
  ending.fail(x, "cancelled", REASON)
end

-- Put work that has lost its holder back in line, unless it was only waiting to be stopped.
function cancelling.requeue(x)
  if x.cancel and x.kind ~= "workflow" then return cancelling.finish(x) end
  lease.drop(x)
  queue.ready(x)
end

-- Why the execution cannot be cancelled, if it cannot.
function cancelling.refusal(x, force)
  if x.state == "finished" then return x.outcome == "cancelled" and "cancelling" or "finished" end
  if x.cancel == "force" or (x.cancel and not force) then return "cancelling" end
  if x.kind == "workflow" and not x.on_cancel and not force then return "not_cancellable" end
end

-- Whether a workflow has done nothing since it was created or retried.
local function is_untouched(x)
  local last = string.match(redis.call("LINDEX", keys.history .. x.id, -1), '"event":"(%w+)"')
  return last == "created" or last == "retried"
end

function cancelling.begin(x, force)
  x.cancel = force and "force" or x.on_cancel or "stop"
  x.cancel_is_news = x.cancel == "throw" or nil -- until a worker has replayed it
  x.paused = nil
  faults.clear(x)
  if x.kind ~= "workflow" then
    -- A running attempt is stopped before it counts as finished. A poller cannot be stopped.
    local stoppable = x.state == "running" and x.kind ~= "external"
    if stoppable then signals.tell_holder(x) else cancelling.finish(x) end
  elseif is_untouched(x) then
    if x.state == "running" then signals.tell_holder(x) end
    cancelling.finish(x) -- there is nothing to close
  elseif x.state == "running" then
    lease.restart(x)
  elseif x.state ~= "queued" then
    timers.clear(x.id)
    queue.ready(x)
  end
end

-- If the workflows above this execution are sure to cancel it as they close, do that now.
function cancelling.inherit(x)
  local is_sure, above = true, x
  while not above.order do
    is_sure = is_sure and (above.kind ~= "workflow" or above.on_cancel ~= nil)
      and (above == x or above.on_cancel == "stop")
    above = trees.parent(above, execution.peek)
    if not above then return end
    local force = above.cancel == "force"
    if force or (is_sure and above.cancel == "stop") then
      if not cancelling.refusal(x, force) then cancelling.begin(x, force) end
      return
    end
  end
end

function cancelling.delay(workflow, member)
  if delays.clear(workflow, member) then
    ending.respond(workflow, member, ending.failure("null", "cancelled", REASON))
  end
end

return cancelling

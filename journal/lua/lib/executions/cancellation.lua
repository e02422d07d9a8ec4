-- Cancellation. The field `cancel` says how: "stop", "throw" (workflow code is told) or "force".
local cancellation = {}

local REASON = "It was cancelled."

function cancellation.finish(execution)
  completion.fail(execution, "cancelled", REASON)
end

-- Put work that has lost its holder back in line, unless it was only waiting to be stopped.
function cancellation.requeue(execution)
  if execution.cancel and execution.kind ~= "workflow" then return cancellation.finish(execution) end
  leases.drop(execution)
  queues.ready(execution)
end

-- Why the execution cannot be cancelled, if it cannot.
function cancellation.refusal(execution, force)
  if execution.state == "finished" then return execution.outcome == "cancelled" and "cancelling" or "finished" end
  if execution.cancel == "force" or (execution.cancel and not force) then return "cancelling" end
  if execution.kind == "workflow" and not execution.on_cancel and not force then return "not_cancellable" end
end

-- Whether a workflow has done nothing since it was created or retried.
local function is_untouched(execution)
  local last = string.match(redis.call("LINDEX", keys.history .. execution.id, -1), '"event":"(%w+)"')
  return last == "created" or last == "retried"
end

function cancellation.begin(execution, force)
  execution.cancel = force and "force" or execution.on_cancel or "stop"
  execution.cancel_is_news = execution.cancel == "throw" or nil -- until a worker has replayed it
  execution.paused = nil
  faults.clear(execution)
  if execution.state == "blocked" then redis.call("ZREM", keys.awaiting_memory, execution.id) end
  if execution.kind ~= "workflow" then
    -- A running attempt is stopped before it counts as finished. A poller cannot be stopped.
    local stoppable = execution.state == "running" and execution.kind ~= "external"
    if stoppable then notifications.notify_holder(execution) else cancellation.finish(execution) end
  elseif is_untouched(execution) then
    if execution.state == "running" then notifications.notify_holder(execution) end
    cancellation.finish(execution) -- there is nothing to close
  elseif execution.state == "running" then
    leases.restart(execution)
  elseif execution.state ~= "queued" then
    timers.clear(execution.id)
    queues.ready(execution)
  end
end

-- If the workflows above this execution are sure to cancel it as they close, do that now.
function cancellation.inherit(execution)
  local is_sure, above = true, execution
  while not above.order do
    is_sure = is_sure and (above.kind ~= "workflow" or above.on_cancel ~= nil)
      and (above == execution or above.on_cancel == "stop")
    above = trees.parent(above, executions.peek)
    if not above then return end
    local force = above.cancel == "force"
    if force or (is_sure and above.cancel == "stop") then
      if not cancellation.refusal(execution, force) then cancellation.begin(execution, force) end
      return
    end
  end
end

function cancellation.delay(workflow, member)
  if delays.clear(workflow, member) then
    completion.respond(workflow, member, completion.failure("null", "cancelled", REASON))
  end
end

return cancellation

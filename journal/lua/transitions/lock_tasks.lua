-- Lock the oldest external tasks that match any of a poller's subscriptions.
local MAX_BYTES = 8 * 1024 * 1024
local token = batch.holder .. "." .. batch.number .. "." .. clock.order() % 1e9
local recipient, tasks, bytes = {}, {}, 0

function recipient.room()
  return bytes < MAX_BYTES and step.most - #tasks or 0
end

function recipient.runs(queue)
  local name, process = string.match(queue, "^(%S+) (.*)$")
  local processes = step.subscriptions[name]
  return processes and (next(processes) == nil or processes[process])
end

local function lock(id)
  local execution = executions.find(id)
  if not execution or execution.state ~= "queued" then return end
  execution.state = "running"
  execution.token = token
  execution.worker = step.worker
  execution.lapsed_on = nil
  execution.attempt = (execution.attempt or 0) + 1
  locks.set(execution, step.lock_ms)
  tasks[#tasks + 1] = locks.describe(execution)
  bytes = bytes + #tasks[#tasks]
end

function recipient.take(id)
  faults.guard(lock, id)
end

queues.hand_over_oldest("external", recipient)
return { json = "[" .. table.concat(tasks, ",") .. "]" }

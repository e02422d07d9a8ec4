-- Lock the oldest external tasks that match any of a poller's subscriptions.
local MAX_BYTES = 8 * 1024 * 1024
local token = batch.holder .. "." .. batch.number .. "." .. clock.order() % 1e9
local taker, tasks, bytes = {}, {}, 0

function taker.room()
  return bytes < MAX_BYTES and step.most - #tasks or 0
end

function taker.runs(line)
  local name, process = string.match(line, "^(%S+) (.*)$")
  local processes = step.subscriptions[name]
  return processes and (next(processes) == nil or processes[process])
end

local function lock(id)
  local x = execution.find(id)
  if not x or x.state ~= "queued" then return end
  x.state = "running"
  x.token = token
  x.worker = step.worker
  x.lapsed_on = nil
  x.attempt = (x.attempt or 0) + 1
  locks.set(x, step.lock_ms)
  tasks[#tasks + 1] = locks.describe(x)
  bytes = bytes + #tasks[#tasks]
end

function taker.take(id)
  faults.guard(lock, id)
end

queue.hand_over_oldest("external", taker)
return { tasks = "[" .. table.concat(tasks, ",") .. "]" }

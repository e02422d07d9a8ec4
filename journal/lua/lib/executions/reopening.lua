-- Giving a failed execution another go, under its id. A workflow's next holder rewinds it.
local reopening = {}

local SPENT = {
  "outcome", "ended", "cancel", "attempt", "deaths", "failures", "retries", "lapsed_on",
  "waits_on", "note", "excess", "cancel_requested",
  "reply_to", -- its sender has had its reply, and would take another for that of a later call
}

function reopening.reopen(execution)
  executions.record(execution, '{"event":"retried"}')
  for _, field in ipairs(SPENT) do execution[field] = nil end
  answers.unseal(execution)
  execution.retried = clock.now
  creation.enter(execution)
end

return reopening

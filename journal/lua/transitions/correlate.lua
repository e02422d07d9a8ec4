-- Give a message to the one subscription of a workflow that matches, or a signal to all that do.
local workflow = executions.find(step.id)
if not workflow then return "no_match" end
local earlier = message_keys.earlier(workflow, step.key)
if earlier then return earlier == step.digest and "repeated" or "message_key_reused" end
if workflow.state == "finished" or workflow.cancel then return "no_match" end
if not subscriptions.is_caught_up(workflow) and not step.force then return "behind" end

local found = subscriptions.matching(workflow, step.prefixes)
if #found == 0 then return "no_match" end
if #found > 1 and step.waits == "only" then return "ambiguous" end
if not step.value then return "open" end

if step.key then message_keys.remember(workflow, step.key, step.digest) end
for position = 1, step.waits == "all" and #found or 1 do
  local receive = found[position]
  local sent = { name = receive.names[1], value = step.value, source = {} }
  local message = inbox.new_message(workflow, sent)
  if step.waits == "only" then
    receives.answer(workflow, receive, message)
  else -- nobody was promised this one, so it is not kept if its wait is cancelled
    receives.close(workflow, receive.member)
    completion.respond(workflow, receive.member, '{"ok":' .. message.json .. "}")
  end
end
return "sent"

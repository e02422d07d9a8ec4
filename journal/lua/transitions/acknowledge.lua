-- Reply to a request that was carried out on another shard.
if not replies.accept(step.source, step.id) then return "taken" end
replies.send(step.source, step.id, step.name, '{"ok":null}')
return "acknowledged"

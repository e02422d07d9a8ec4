-- Stores what running code shows to those outside it: its state, its stream's items and its tags.
local publications = {}

-- `publication` is a `Publication` from the holder of the execution's lease.
function publications.store(execution, publication)
  if publication.state then
    -- An activity works for its workflow, so it sets that workflow's state.
    local owner = execution.kind == "activity" and trees.parent(execution) or execution
    redis.call("SET", keys.state .. owner.id, publication.state)
    owner.has_state = true
  end
  if publication.items then streams.add(execution, publication) end
  if publication.tags then tags.add_in_order(execution, publication.tags) end
end

-- Delete an execution's state and stream.
function publications.delete(execution)
  redis.call("UNLINK", keys.state .. execution.id)
  execution.has_state = nil
  if execution.stream_epoch then streams.delete(execution) end
end

return publications

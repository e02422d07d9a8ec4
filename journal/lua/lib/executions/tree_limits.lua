-- Decides whether a tree of executions may grow, given the limits on a tree and Redis's memory.
-- `WAITS_ON` is the `waits_on` of a workflow that waits for memory.
local tree_limits = { WAITS_ON = "room in Redis" }

local function force(execution)
  if not cancellation.refusal(execution, true) then cancellation.begin(execution, true) end
end

-- If `starts` more children at this depth would pass a limit, the reason to give for failing.
local function excess_of(root, depth, starts)
  local name, what
  if (root.tree_open or 0) + starts > settings.get("tree_limit") then
    name = "tree_limit"
    what = " unfinished executions"
  elseif depth >= settings.get("depth_limit") then
    name = "depth_limit"
    what = " levels of children"
  else
    return
  end
  return "Its tree needed more than " .. digits(settings.get(name)) .. what .. ", which is the "
    .. "limit. Look for endless recursion, or raise it with `stele config set " .. name .. "`."
end

-- The workflow leaves its worker until Redis is less full than `ceiling`. It is then replayed.
local function await_memory(execution, ceiling)
  leases.revoke(execution)
  execution.state = "blocked"
  execution.waits_on = tree_limits.WAITS_ON
  execution.cancel_is_news = nil
  if execution.has_parked_delays then timers.unpark(execution) end
  redis.call("ZADD", keys.awaiting_memory, ceiling, execution.id)
  redis.call("HSETNX", keys.meta, "maxmemory", digits(memory.limit()))
end

-- Decide whether an execution may start `starts` children and `launches` top-level executions.
-- Returns the root of its tree and, if it may not, the verdict for its holder.
function tree_limits.admit(execution, starts, launches)
  local root, depth, is_forced = trees.root(execution)
  local excess = not is_forced and starts > 0 and excess_of(root, depth, starts)
  if excess then
    -- The whole tree is ended. Its root may have finished already, if that is a handler.
    local ended = root.state == "finished" and execution or root
    ended.excess = excess
    force(ended)
    root.cancel = "force"
  end
  if excess or is_forced then
    force(execution)
    if execution.kind == "workflow" and execution.state == "running" then
      leases.restart(execution)
    end
    return root, "lease_lost"
  end

  if not memory.recent_limit() then return root end
  local ceiling = math.min(trees.memory_ceiling(root), launches > 0 and memory.BULK_SHARE or 1)
  if memory.share() < ceiling then return root end
  if execution.kind ~= "workflow" then return root, "no_room" end
  await_memory(execution, ceiling)
  return root, "lease_lost"
end

return tree_limits

-- A tree is a top-level execution, its root, and all of its descendants. The root counts the
-- unfinished descendants in `tree_open`, and roughly their bytes in `tree_bytes`.
local trees = {}

local LARGE_SHARE = 0.1 -- of maxmemory
-- The memory that an execution's start and its end take, besides its id and values.
local START_BYTES = 600
local END_BYTES = 600

-- An execution's parent and its member there, or nothing. A webhook is not stored, so its children
-- have no parent. A "parent" that is newer than the child is another execution that has reused the
-- id. `read` is `executions.find` by default.
function trees.parent(execution, read)
  local id, member = ids.parent_of(execution.id)
  local parent = id and (read or executions.find)(id)
  if parent and parent.created <= execution.created then return parent, member end
end

-- Returns an execution's root, its number of ancestors, and whether it or any ancestor is being
-- cancelled by force.
function trees.root(execution)
  local depth = 0
  local is_forced = execution.cancel == "force"
  while not execution.order do
    local parent = trees.parent(execution, executions.peek)
    if not parent then break end
    execution = parent
    depth = depth + 1
    is_forced = is_forced or execution.cancel == "force"
  end
  return executions.find(execution.id), depth, is_forced
end

local function count(root, open, bytes)
  open = (root.tree_open or 0) + open
  root.tree_open = open > 0 and open or nil -- format 2 did not count its children
  root.tree_bytes = (root.tree_bytes or 0) + bytes
  memory.add(bytes)
end

-- A child's id and values are stored twice: with it, and with its parent.
function trees.count_start(root, id, event)
  count(root, 1, START_BYTES + 4 * #id + 2 * #event)
end

function trees.count_end(root, outcome)
  count(root, -1, 2 * #outcome)
end

-- The share of maxmemory past which this tree starts nothing. A large tree stops early, and
-- leaves room for other work and for its own executions to end.
function trees.memory_ceiling(root)
  local limit = memory.limit()
  if (root.tree_bytes or 0) < limit * LARGE_SHARE then return 1 end
  return memory.BULK_SHARE - math.min((root.tree_open or 0) * END_BYTES / limit, 0.5)
end

return trees

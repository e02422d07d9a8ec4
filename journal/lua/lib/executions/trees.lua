-- A top-level execution and all that it has started. The root counts the tree's unfinished
-- executions in `tree_open`, and roughly its bytes in `tree_bytes`.
local trees = {}

local LARGE_SHARE = 0.1 -- of maxmemory
local START_BYTES, END_BYTES = 600, 600 -- that an execution takes, besides its id and values

-- Its parent and its name there, or nothing. A webhook's children have no stored parent, and one
-- that is newer than the child is another execution that has reused the id.
function trees.parent(execution, read)
  local id, member = executions.parent_of(execution.id)
  local parent = id and (read or executions.find)(id)
  if parent and parent.created <= execution.created then return parent, member end
end

-- The root, how many executions are above `x`, and whether `x` or any of those is being forced
-- to end.
function trees.root(execution)
  local depth, is_forced = 0, execution.cancel == "force"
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

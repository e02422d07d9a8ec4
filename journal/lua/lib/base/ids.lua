-- The grammar of execution ids, as stele_core/ids.py defines it. No other Lua parses an id.
--
-- A child's id is "<parent's id>.<member>". A member is "<join set>_<n>", or "<join set>_d<n>" for
-- a delay. A join set is "n:<name>", "g:<n>" if it has no name, or "o:<n>-<label>" if it is the
-- one-off set of a direct call or a sleep. Outside, a delay's id starts with "Delay_".
-- If the workflow's run has a label, each member ends in "-<label>", which starts with "run".
-- An earlier run's id is "<workflow's id>.g:run-<n>".
local ids = {}

-- The parent's id and the child's member, or nothing for a top-level id.
function ids.parent_of(id)
  if string.find(id, ":", 1, true) then return string.match(id, "^(.*)%.([ogn]:[^.]*)$") end
end

-- The id of the top-level execution above this one, or the id itself.
function ids.root_of(id)
  return string.match(id, "^(.-)%.[ogn]:") or id
end

-- What follows "Delay_" in a delay's id, or nothing for another id. That starts with the id of the
-- delay's workflow, less the "E_" of a generated id.
function ids.delay_stem(id)
  return string.match(id, "^Delay_(.*)")
end

-- A name that is the same for every id in a tree, those of its delays included.
function ids.tree_of(id)
  local root = ids.root_of(ids.delay_stem(id) or id)
  local GENERATED_LENGTH = 28
  return #root == GENERATED_LENGTH and string.match(root, "^E_(.*)") or root
end

function ids.set_of(member)
  return string.match(member, "^(.*)_d?%d+$") or string.match(member, "^(.*)_d?%d+%-run%d+%-%x+$")
end

-- The name or label by which senders of answers know a member's join set.
function ids.set_name(member)
  local set = ids.set_of(member)
  return string.match(set, "^n:(.*)") or string.match(set, "^o:%d+%-(.*)") or set
end

-- Whether a member is a child, and not a delay or an effect.
function ids.is_child(member)
  return string.find(member, "^[ogn]:.*_%d[^_]*$") ~= nil
end

-- The member of a workflow's sleep, given its one-off set.
function ids.sleep_member(set, run_label)
  return set .. "_d1" .. (run_label and "-" .. run_label or "")
end

-- The id under which a workflow's earlier run is kept.
function ids.of_run(id, number)
  return id .. ".g:run-" .. digits(number)
end

-- Undo `of_run`. Any other id is returned as it is.
function ids.without_run(id)
  return string.match(id, "^(.*)%.g:run%-%d+$") or id
end

function ids.is_one_off(member)
  return string.sub(member, 1, 1) == "o"
end

return ids

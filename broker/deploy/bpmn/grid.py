"""Places the nodes of a directed graph in columns and rows, with a clear row for each arrow."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

Row = tuple[int, int]  # a lane, and a row within it


class Arrow(NamedTuple):
    """An edge of the graph."""

    id: str
    source: str
    target: str
    is_branch: bool  # it leaves downwards, and never continues its source's row


class Grid:
    """Follows each path to the right along one row, and puts its branches in the rows below."""

    def __init__(self, lanes: Mapping[str, int], arrows: Sequence[Arrow]) -> None:
        """`lanes` has the lane of every node, with the nodes that should come first at the top."""
        self.columns = dict.fromkeys(lanes, 0)
        self.rows: dict[str, Row] = {}
        self.tracks: dict[str, Row] = {}  # by arrow, the row along which it runs
        self._lanes = lanes
        self._taken = defaultdict[Row, int](int)  # with a bit for each column
        self._forward = defaultdict[str, list[Arrow]](list)
        backward = self._assign_columns(arrows)
        for node in sorted(lanes, key=self.columns.__getitem__):
            if node not in self.rows:
                self._place_from(node)
        for arrow in backward:
            lane, below = max(self.rows[arrow.source], self.rows[arrow.target])
            span = range(self.columns[arrow.target], self.columns[arrow.source] + 1)
            self.tracks[arrow.id] = self._reserve(span, lane, below + 1)

    def place_above(self, node: str, neighbour: str | None) -> None:
        """Adds a node that has no arrows, such as a note, above the one that it belongs to."""
        column = self.columns.get(neighbour or "", 0)
        lane, row = self.rows.get(neighbour or "", (0, 0))
        self.columns[node] = column
        self.rows[node] = self._reserve(range(column, column + 1), lane, row - 1, step=-1)

    def _assign_columns(self, arrows: Sequence[Arrow]) -> list[Arrow]:
        """Puts each node to the right of all that lead to it. Returns the arrows that loop back."""
        leaving = defaultdict[str, list[Arrow]](list)
        for arrow in sorted(arrows, key=lambda arrow: arrow.is_branch):
            leaving[arrow.source].append(arrow)
        backward = []
        finished: list[str] = []
        is_open: dict[str, bool] = {}
        for root in self._lanes:
            stack = [] if root in is_open else [(root, iter(leaving[root]))]
            while stack:
                node, remaining = stack[-1]
                is_open[node] = True
                following = next(remaining, None)
                if following is None:
                    is_open[node] = False
                    finished.append(stack.pop()[0])
                elif is_open.get(following.target):
                    backward.append(following)
                else:
                    self._forward[node].append(following)
                    if following.target not in is_open:
                        stack.append((following.target, iter(leaving[following.target])))
        for node in reversed(finished):
            for arrow in self._forward[node]:
                self.columns[arrow.target] = max(self.columns[arrow.target], self.columns[node] + 1)
        return backward

    def _place_from(self, root: str) -> None:
        pending = self._place_path([root], [], 0)
        while pending:
            arrow = pending.pop()
            lane, row = self.rows[arrow.source]
            is_fork = arrow.is_branch or arrow != self._forward[arrow.source][0]
            if arrow.target in self.rows:
                self.tracks[arrow.id] = self._find_track(arrow, is_fork)
            else:
                is_in_lane = self._lanes[arrow.target] == lane
                first_row = row + is_fork if is_in_lane else 0
                pending += self._place_path([arrow.target], [arrow], first_row)

    def _find_track(self, arrow: Arrow, is_fork: bool) -> Row:
        """Returns a row for an arrow whose ends both have their places."""
        source_row = self.rows[arrow.source]
        target_row = self.rows[arrow.target]
        span = self._span(arrow, self.columns[arrow.target])
        if not span and source_row != target_row:
            return target_row if is_fork else source_row
        lane, row = source_row
        return self._reserve(span, lane, row + is_fork)

    def _span(self, arrow: Arrow, end: int) -> range:
        """Returns the columns that a path needs. A branch begins beneath its source."""
        return range(self.columns[arrow.source] + (not arrow.is_branch), end)

    def _place_path(self, nodes: list[str], arrows: list[Arrow], first_row: int) -> list[Arrow]:
        """Extends a path as far as it can go, and places it. Returns its branches, last first."""
        lane = self._lanes[nodes[0]]
        end = self.columns[nodes[0]] + 1
        start = self._span(arrows[0], end).start if arrows else end - 1
        while (leaving := self._forward[nodes[-1]]) and not leaving[0].is_branch:
            target = leaving[0].target
            if target not in self.rows and self._lanes[target] != lane:
                break
            arrows.append(leaving[0])
            end = self.columns[target]
            if target in self.rows:
                break
            nodes.append(target)
            end += 1
        row = self._reserve(range(start, end), lane, first_row)
        self.rows |= dict.fromkeys(nodes, row)
        self.tracks |= {arrow.id: row for arrow in arrows}
        branches = [arrow for node in nodes for arrow in reversed(self._forward[node])]
        return [arrow for arrow in branches if arrow.id not in self.tracks]

    def _reserve(self, columns: range, lane: int, row: int, step: int = 1) -> Row:
        """Takes these columns in the first row, from `row` on, in which they are all free."""
        wanted = ((1 << len(columns)) - 1) << columns.start
        while self._taken[lane, row] & wanted:
            row += step
        self._taken[lane, row] |= wanted
        return lane, row

"""Makes a source map for stripped TypeScript, by matching its tokens with those of the file.

The transformer prints the code anew, and gives no map of its own.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

from broker.deploy.javascript.tokens import Token, tokenize
from sandbox.js.source_maps import SourceMap

_ANCHOR_LENGTH = 3  # tokens
_MAX_COMPARISONS = 100_000  # for an exact match of the tokens between two anchors
_LOOKAHEAD = 40  # tokens

Pair = tuple[int, int]  # a token's index in the generated code, and in the written


def align(path: str, written: str, generated: str) -> SourceMap:
    written_tokens = tokenize(written)
    generated_tokens = tokenize(generated)
    written_starts = _line_starts(written)
    generated_starts = _line_starts(generated)
    matches = dict(_match(list(map(_key, generated_tokens)), list(map(_key, written_tokens))))

    lines: list[list[str]] = [[] for _ in generated_starts]
    origin = 0
    previous_start = 0
    column = 0
    for index, token in enumerate(generated_tokens):
        line = bisect_right(generated_starts, token.start) - 1
        if not lines[line]:
            previous_start = generated_starts[line]
            column = 0
        column += len(generated[previous_start : token.start].encode())
        previous_start = token.start
        if index in matches:
            origin = written_tokens[matches[index]].start
        elif lines[line]:
            continue
        written_line = bisect_right(written_starts, origin) - 1
        lines[line].append(f"{column},0,{written_line},{origin - written_starts[written_line]}")
    return SourceMap([path], {path: written}, [";".join(segments) for segments in lines])


def _line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in re.finditer("\n", text))]


def _key(token: Token) -> str:
    """What to compare a token by. The transformer respells numbers and quotes."""
    if token.kind == "string":
        return f'"{token.text[1:-1]}'
    return "0" if token.kind == "number" else token.text


def _match(generated: list[str], written: list[str]) -> Iterator[Pair]:
    left = 0
    right = 0
    for next_left, next_right in [*_anchors(generated, written), (len(generated), len(written))]:
        for first, second in _match_gap(generated[left:next_left], written[right:next_right]):
            yield left + first, right + second
        left = next_left
        right = next_right


def _anchors(generated: list[str], written: list[str]) -> list[Pair]:
    """The longest ordered series of places where a run of tokens is unique on both sides."""
    in_written = _unique_runs(written)
    pairs = [
        (index, in_written[run])
        for run, index in _unique_runs(generated).items()
        if run in in_written
    ]
    ends: list[Pair] = []  # the lowest end of a series of each length
    before: dict[Pair, Pair | None] = {}
    for pair in pairs:
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        before[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    series = []
    last = ends[-1] if ends else None
    while last:
        series.append(last)
        last = before[last]
    return series[::-1]


def _unique_runs(keys: list[str]) -> dict[tuple[str, ...], int]:
    runs = list(zip(*(keys[offset:] for offset in range(_ANCHOR_LENGTH)), strict=False))
    counts = Counter(runs)
    return {run: index for index, run in enumerate(runs) if counts[run] == 1}


def _match_gap(generated: list[str], written: list[str]) -> Iterator[Pair]:
    if generated != written and len(generated) * len(written) <= _MAX_COMPARISONS:
        matcher = SequenceMatcher(None, generated, written, autojunk=False)
        for first, second, size in matcher.get_matching_blocks():
            yield from ((first + offset, second + offset) for offset in range(size))
        return
    position = 0
    for index, key in enumerate(generated):
        # The transformer adds semicolons, so a later one is no evidence of a match.
        window = written[position : position + (1 if key == ";" else _LOOKAHEAD)]
        if key in window:
            position += window.index(key) + 1
            yield index, position - 1

"""Wraps the labels of a diagram, as SVG does not wrap text by itself."""

import re
import unicodedata

LINE_HEIGHT = 14


def text_width(text: str) -> float:
    """Estimate the width of text in a sans-serif font of 12 pixels."""
    return sum(map(_character_width, text))


def _character_width(character: str) -> float:
    if character in " .,:;!|'()[]ijlftrI":
        return 3.8
    if character in "mwMW@%":
        return 10.5
    if unicodedata.combining(character):
        return 0
    if unicodedata.east_asian_width(character) in "WF":
        return 12
    return 8.2 if character.isupper() else 7


def wrap(text: str, width: float, max_lines: int) -> list[str]:
    """Break text into lines, between words if possible. An ellipsis marks what does not fit."""
    lines = []
    for paragraph in text.splitlines():
        line = ""
        for word in re.findall(r"\s*[^\s_/-]*[_/-]*", " ".join(paragraph.split())):
            for piece in [word] if text_width(word.strip()) <= width else word:
                if line and text_width(line + piece) > width:
                    lines.append(line.rstrip())
                    line = ""
                line = (line + piece).lstrip()
        if line:
            lines.append(line)
    if len(lines) > max_lines:
        return [*lines[: max_lines - 1], f"{lines[max_lines - 1][:-1]}…"]
    return lines

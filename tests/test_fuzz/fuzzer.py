"""Seeded damage to inputs that start out valid. scripts/fuzz sets the scale and the seed."""

import contextlib
import json
import os
import re
from random import Random

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
SEED = os.environ.get("FUZZ_SEED", "0")

NUMBERS = [
    0,
    1,
    -1,
    7,
    60,
    255,
    256,
    2**31,
    2**32,
    2**53,
    2**63,
    -(2**63),
    2**64,
    10**30,
    -(10**30),
]
FRACTIONS = [0.5, -0.0, 1e-320, 1e21, 1e308, -1e308]
TEXTS = [
    *("", " ", "\n", "\0", "\x1b[2J", '"', "\\", "%s", "{id}", "${", "${A:-", "}", "..", "/", "*"),
    *("é", "ß", "İ", "٣", "²", "😀", "\u2028", "\ufeff", "__proto__", "null", "-", "_", ".", ":"),
    *("g:1", "n:a_1", ".o:1-x_1", "Delay_", "E_", "topic:", "x" * 300, "9" * 5000),
]
BRACKETS = [
    "[" * 3000,
    "[" * 200 + "]" * 200,
    '{"a":' * 1500 + "1" + "}" * 1500,
    "${A-" * 1500 + "}" * 1500,
]
_TOKEN = re.compile(r"\w+|\W", re.S)


class Fuzzer(Random):
    def __init__(self, name):
        super().__init__(f"{name} {SEED}")

    def rounds(self, count):
        return range(count * SCALE)

    def value(self, depth=2):
        """Any JSON value, with a taste for edges."""
        match self.randrange(7 if depth else 5):
            case 0:
                return self.choice([None, True, False, [], {}])
            case 1 | 2:
                return self.choice(NUMBERS + FRACTIONS)
            case 3 | 4:
                return self.choice(TEXTS)
            case 5:
                return [self.value(depth - 1) for _ in range(self.randint(1, 3))]
        return {self.choice(TEXTS): self.value(depth - 1) for _ in range(self.randint(1, 3))}

    def text(self, text, words=()):
        """A few of its tokens dropped, repeated, swapped or replaced."""
        tokens = _TOKEN.findall(text) or [""]
        for _ in range(self.choice([1, 1, 1, 2, 4])):
            at = self.randrange(len(tokens))
            supply = self.choices(
                [TEXTS, NUMBERS, BRACKETS, tokens, words or tokens], [4, 3, 1, 4, 8]
            )
            new = str(self.choice(supply[0]))
            tokens[at] = self.choice(["", new, new, new, tokens[at] + new, tokens[at] * 2])
        return "".join(tokens)

    def raw(self, data):
        """As `text`, but the result may be cut short or not be UTF-8."""
        if self.random() < 0.7:
            return self.text(data.decode(errors="replace")).encode()
        at = self.randint(0, len(data))
        junk = self.choice([b"\xff", b"\xc3", b"\xed\xa0\x80", b"\\ud800", self.randbytes(3)])
        return data[:at] + self.choice([b"", junk + data[at:]])

    def tree(self, value, words=()):
        """A copy of a JSON value with one part changed."""
        if isinstance(value, list | dict) and value and self.random() < 0.93:
            pairs = list(value.items() if isinstance(value, dict) else enumerate(value))
            key, item = pairs[at := self.randrange(len(pairs))]
            match self.randrange(12):
                case 0:
                    del pairs[at]
                case 1:
                    pairs.append((self.choice(words or TEXTS), self.choice([item, self.value()])))
                case _:
                    pairs[at] = key, self.tree(item, words)
            return dict(pairs) if isinstance(value, dict) else [item for _, item in pairs]
        if isinstance(value, str) and self.random() < 0.7:
            return self.text(value, words)
        if type(value) is int and self.random() < 0.7:
            return self.choice(NUMBERS)
        return self.value()

    def json(self, data):
        """JSON text, damaged as a value or as bytes."""
        if self.random() < 0.3:
            return self.raw(data)
        return json.dumps(self.tree(json.loads(data)), ensure_ascii=False).encode()


@contextlib.contextmanager
def trying(given, *refusals):
    """A refusal is a fair answer if it says something. Any other error names its input."""
    try:
        yield
    except refusals as refusal:
        assert str(refusal).encode(), given
    except BaseException as error:
        error.add_note(f"With the seed {SEED}, the input was {given!r:.3000}")
        raise

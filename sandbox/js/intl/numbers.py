"""`Intl.NumberFormat`: decimals, percentages and currencies, in full or compact."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

from babel.numbers import get_currency_precision

from sandbox.js.intl.locales import Options, Part, Tag, Unsupported, join_literals
from sandbox.js.intl.rounding import EXACT, Rounding, parse_number

# The locales that write 1234 with no separator, which Babel's data does not say.
_GROUPS_FROM_FIVE_DIGITS = {
    "es": True,
    "es-MX": False,
    "hu": True,
    "it": True,
    "pl": True,
    "pt-PT": True,
}
_DIGITS = re.compile(r"[#0][#0,.]*")
_DIRECTION_MARKS = "\u200e\u200f"
_SIGNS = {"-": "minusSign", "+": "plusSign", "%": "percentSign"}


class NumberFormat:
    """A locale's pattern for a style of number, with the options for its digits."""

    def __init__(self, tag: Tag, options: Options) -> None:
        self._tag = tag
        self._symbols = tag.data.number_symbols["latn"]
        self._style = options.get("style", "decimal")
        self._is_compact = options.get("notation") == "compact"
        self.resolved: dict[str, Any] = {
            "locale": tag.name,
            "numberingSystem": "latn",
            "style": self._style,
        }
        least, most = 0, 0 if self._style == "percent" else 3
        if self._style == "currency":
            self.resolved |= {
                "currency": options["currency"].upper(),
                "currencyDisplay": options.get("currencyDisplay", "symbol"),
                "currencySign": options.get("currencySign", "standard"),
            }
            least = most = get_currency_precision(self.resolved["currency"])
        self._rounding = Rounding(options, least, most, self._is_compact)
        self.resolved |= self._rounding.resolved
        self.resolved["useGrouping"] = options.get(
            "useGrouping", "min2" if self._is_compact else "auto"
        )
        self.resolved["notation"] = options.get("notation", "standard")
        if self._is_compact:
            self.resolved["compactDisplay"] = options.get("compactDisplay", "short")
        self.resolved |= {
            "signDisplay": options.get("signDisplay", "auto"),
            "roundingMode": options.get("roundingMode", "halfExpand"),
            "roundingIncrement": 1,
            "trailingZeroDisplay": options.get("trailingZeroDisplay", "auto"),
            "roundingPriority": "morePrecision" if self._rounding.is_automatic else "auto",
        }
        self._spells_currency = self.resolved.get("currencyDisplay") == "name"
        if self._is_compact and self._style != "decimal":
            is_english_money = tag.base in ("en", "en-US") and self._style == "currency"
            if not is_english_money or self._spells_currency or "currencySign" in options:
                raise Unsupported(f'notation: "compact" with this {self._style} style')
        self._pattern = self._choose_pattern()

    def format(self, value: str) -> list[Part]:
        number = parse_number(value)
        if self._style == "percent":
            number = number.scaleb(2, EXACT)
        if number.is_nan():
            size, digits = number, [("nan", self._symbols["nan"])]
        elif number.is_infinite():
            size, digits = number, [("infinity", self._symbols["infinity"])]
        elif self._is_compact:
            size, digits = self._compact(number)
        else:
            size = self._rounding.round(number)
            digits = self._digits(size)
        prefix, suffix = self._affixes(self._sign(number, size))
        parts = self._space_currency(self._affix(prefix), digits, self._affix(suffix))
        if self._spells_currency:
            parts = self._add_currency_name(parts, size)
        return join_literals(parts)

    def _choose_pattern(self) -> Any:
        data = self._tag.data
        if self._style == "percent":
            return data.percent_formats[None]
        if self._style == "currency" and not self._spells_currency:
            return data.currency_formats[self.resolved["currencySign"]]
        return data.decimal_formats[None]

    def _sign(self, number: Decimal, size: Decimal) -> str:
        display = self.resolved["signDisplay"]
        is_zero = size.is_nan() or size.is_zero()
        if display == "never" or (is_zero and display in ("exceptZero", "negative")):
            return ""
        if number.is_signed():
            return "-"
        return "+" if display in ("always", "exceptZero") else ""

    def _affixes(self, sign: str) -> list[str]:
        """Returns the pattern's text before the digits, and after them."""
        positive, _, negative = self._pattern.pattern.partition(";")
        negative = negative or f"-{positive}"
        if sign == "+":
            chosen = negative.replace("-", "+") if "-" in negative else f"+{positive}"
        else:
            chosen = negative if sign else positive
        return _DIGITS.split(chosen, maxsplit=1)

    def _affix(self, text: str) -> list[Part]:
        parts: list[Part] = []
        for character in text:
            if character == "¤":
                parts += _trimmed("currency", self._currency_symbol())
            elif kind := _SIGNS.get(character):
                parts += _trimmed(kind, self._symbols[kind])
            else:
                parts.append(("literal", character))
        return [part for part in parts if part[1]]

    def _currency_symbol(self) -> str:
        code: str = self.resolved["currency"]
        if self.resolved["currencyDisplay"] == "code":
            return code
        return str(self._tag.data.currency_symbols.get(code, code))

    def _space_currency(
        self, prefix: list[Part], digits: list[Part], suffix: list[Part]
    ) -> list[Part]:
        """Keeps a currency that is written in letters apart from the digits."""

        def is_lettered(part: Part, end: int) -> bool:
            return part[0] == "currency" and unicodedata.category(part[1][end])[0] not in "SZ"

        space = [("literal", "\xa0")] if digits[0][0] == "integer" else []
        before = space if prefix and is_lettered(prefix[-1], -1) else []
        after = space if suffix and is_lettered(suffix[0], 0) else []
        return [*prefix, *before, *digits, *after, *suffix]

    def _add_currency_name(self, parts: list[Part], size: Decimal) -> list[Part]:
        data = self._tag.data
        code = self.resolved["currency"]
        category = data.plural_form(size) if size.is_finite() else "other"
        names = data._data["currency_names_plural"].get(code, {})
        name = names.get(category) or names.get("other") or data.currencies.get(code, code)
        templates = data._data["currency_unit_patterns"]
        named: list[Part] = []
        for piece in re.split(r"(\{[01]\})", templates.get(category) or templates["other"]):
            named += {"{0}": parts, "{1}": [("currency", name)]}.get(piece, [("literal", piece)])
        return named

    def _digits(self, size: Decimal) -> list[Part]:
        whole, _, fraction = f"{size:f}".partition(".")
        whole = whole.zfill(self.resolved["minimumIntegerDigits"])
        is_money = self._style == "currency"
        group = (is_money and self._symbols.get("currencyGroup")) or self._symbols["group"]
        point = (is_money and self._symbols.get("currencyDecimal")) or self._symbols["decimal"]
        parts: list[Part] = [("decimal", point), ("fraction", fraction)] if fraction else []
        width, later_width = self._pattern.grouping
        if self._is_grouped(len(whole) - width):
            while len(whole) > width:
                parts[:0] = [("group", group), ("integer", whole[-width:])]
                whole, width = whole[:-width], later_width
        return [("integer", whole), *parts]

    def _is_grouped(self, leading_digits: int) -> bool:
        grouping = self.resolved["useGrouping"]
        if grouping == "auto" and self._tag.look_up(_GROUPS_FROM_FIVE_DIGITS, False):
            grouping = "min2"
        return bool(grouping) and leading_digits >= (2 if grouping == "min2" else 1)

    def _compact(self, number: Decimal) -> tuple[Decimal, list[Part]]:
        display = "short" if self._style == "currency" else self.resolved["compactDisplay"]
        formats = self._tag.data.compact_decimal_formats
        forms = formats.get(display) or formats["short"]
        largest = max(len(power) for power in forms["other"]) - 1

        def scale(magnitude: int) -> tuple[str, int]:
            """Returns the key of a magnitude's patterns, and how many digits they leave out."""
            magnitude = min(max(magnitude, 0), largest)
            power = str(10**magnitude)
            pattern = forms["other"].get(power)
            if pattern is None or pattern.pattern == "0":
                return "", 0
            return power, magnitude + 1 - pattern.pattern.partition(";")[0].count("0")

        power, shift = scale(number.adjusted())
        size = self._rounding.round(number.scaleb(-shift, EXACT))
        if size and size.adjusted() + shift > number.adjusted():  # it was rounded up to the next
            power, shift = scale(number.adjusted() + 1)
            size = self._rounding.round(number.scaleb(-shift, EXACT))
        if not power:
            return size, self._digits(size)
        categories = (
            "1" if number > 0 and size == 1 else "",
            self._tag.data.plural_form(size),
            "other",
        )
        pattern = next(forms[name][power] for name in categories if power in forms.get(name, ()))
        text = pattern.pattern.partition(";")[0].replace("'", "")
        if "0" not in text:
            return size, [("compact", text)]
        before, after = re.split("0+", text, maxsplit=1)
        return size, [
            *_trimmed("compact", before),
            *self._digits(size),
            *_trimmed("compact", after),
        ]


def _trimmed(kind: str, text: str) -> list[Part]:
    """Returns a part, with the spaces and direction marks around it as literals."""
    core = text.strip(f" \xa0\u202f{_DIRECTION_MARKS}")
    before, _, after = text.partition(core) if core else (text, "", "")
    return [part for part in (("literal", before), (kind, core), ("literal", after)) if part[1]]

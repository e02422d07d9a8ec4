"""The digit options that `Intl.NumberFormat` and `Intl.PluralRules` share."""

import decimal
from decimal import Decimal
from typing import Any

from sandbox.js.intl.locales import Options, Unsupported

MAX_DIGITS = 1000
EXACT = decimal.Context(prec=5 * MAX_DIGITS)

# How each mode rounds the size of a positive number, and of a negative one.
_MODES = {
    "ceil": (decimal.ROUND_UP, decimal.ROUND_DOWN),
    "floor": (decimal.ROUND_DOWN, decimal.ROUND_UP),
    "expand": (decimal.ROUND_UP, decimal.ROUND_UP),
    "trunc": (decimal.ROUND_DOWN, decimal.ROUND_DOWN),
    "halfCeil": (decimal.ROUND_HALF_UP, decimal.ROUND_HALF_DOWN),
    "halfFloor": (decimal.ROUND_HALF_DOWN, decimal.ROUND_HALF_UP),
    "halfExpand": (decimal.ROUND_HALF_UP, decimal.ROUND_HALF_UP),
    "halfTrunc": (decimal.ROUND_HALF_DOWN, decimal.ROUND_HALF_DOWN),
    "halfEven": (decimal.ROUND_HALF_EVEN, decimal.ROUND_HALF_EVEN),
}


def parse_number(text: str) -> Decimal:
    number = Decimal(text)
    if number.is_finite() and abs(number.adjusted()) > MAX_DIGITS:
        raise Unsupported(f"a number with more than {MAX_DIGITS:,} digits")
    return number


class Rounding:
    """Rounds to fraction digits or to significant digits. `resolved` has the options in force."""

    def __init__(self, options: Options, least: int, most: int, is_compact: bool = False) -> None:
        self._mode = options.get("roundingMode", "halfExpand")
        self._strips_zeros = options.get("trailingZeroDisplay") == "stripIfInteger"
        self._significant = _range(options, "Significant", 1, 21)
        fraction = _range(options, "Fraction", least, most)
        self._fraction = fraction or (least, most)
        # A compact number is whole, unless that would leave it only one digit.
        self.is_automatic = is_compact and not (self._significant or fraction)
        if self.is_automatic:
            self._fraction, self._significant = (0, 0), (1, 2)
        self.resolved: dict[str, Any] = {
            "minimumIntegerDigits": options.get("minimumIntegerDigits", 1)
        }
        if self.is_automatic or not self._significant:
            self._describe("Fraction", self._fraction)
        if self._significant:
            self._describe("Significant", self._significant)

    def round(self, number: Decimal) -> Decimal:
        """Returns the number's size, with exactly the fraction digits to be shown."""
        size = number.copy_abs()
        significant = None if self.is_automatic and size >= 10 else self._significant
        most = significant[1] - 1 - size.adjusted() if significant else self._fraction[1]
        mode = _MODES[self._mode][number.is_signed()]
        rounded = size.quantize(Decimal(1).scaleb(-most), mode, EXACT).normalize(EXACT)
        needed = max(-int(rounded.as_tuple().exponent), 0)
        least = significant[0] - 1 - rounded.adjusted() if significant else self._fraction[0]
        if self._strips_zeros and needed == 0:
            least = 0
        return rounded.quantize(Decimal(1).scaleb(-max(least, needed)), context=EXACT)

    def _describe(self, kind: str, digits: tuple[int, int]) -> None:
        self.resolved[f"minimum{kind}Digits"], self.resolved[f"maximum{kind}Digits"] = digits


def _range(options: Options, kind: str, least: int, most: int) -> tuple[int, int] | None:
    low, high = options.get(f"minimum{kind}Digits"), options.get(f"maximum{kind}Digits")
    if low is None:
        return None if high is None else (min(least, high), high)
    if high is not None and low > high:
        raise Unsupported(f"a minimum{kind}Digits that is above maximum{kind}Digits")
    return low, max(most, low) if high is None else high

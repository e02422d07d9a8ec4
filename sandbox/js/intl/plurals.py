"""`Intl.PluralRules`."""

from sandbox.js.intl.locales import Options, Tag
from sandbox.js.intl.rounding import Rounding, parse_number


class PluralRules:
    """A locale's categories for counts, or for places in an order."""

    def __init__(self, tag: Tag, options: Options) -> None:
        kind = options.get("type", "cardinal")
        self._rule = tag.data.plural_form if kind == "cardinal" else tag.data.ordinal_form
        self._rounding = Rounding(options, 0, 3)
        self.resolved = {
            "locale": tag.base if tag.base == "pt-PT" else tag.language,
            "type": kind,
            **self._rounding.resolved,
            "pluralCategories": sorted(self._rule.tags | {"other"}),
        }

    def format(self, value: str) -> str:
        number = parse_number(value)
        return self._rule(self._rounding.round(number)) if number.is_finite() else "other"

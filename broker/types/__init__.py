"""The types of params and results, and the checks of values against them."""

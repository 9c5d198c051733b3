"""Numbers and tables as text."""

import math
from typing import Any

import numpy as np
import pandas as pd


def plain(text: Any) -> str:
    """Users' text with control characters spelled out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def rounded(value: float, error: float = 0.0) -> str:
    """A value to the second digit of its error, or to four decimals where it is exact."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    known = math.isfinite(error) and error > 0
    digits = min(max(1 - math.floor(math.log10(error)), 0), 6) if known else 4
    return f"{round(value, digits) + 0.0:.{digits}f}"


def with_error(value: float, error: float) -> str:
    """`value ± error`, both rounded to the error."""
    if math.isfinite(value) and math.isfinite(error) and error > 0:
        return f"{rounded(value, error)} ± {rounded(error, error)}"
    return rounded(value)


def p_text(p: float) -> str:
    """A p-value to the digits that it can be trusted to."""
    return "" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.2g}"


def count(n: int, noun: str, plural: str = "") -> str:
    """`1 edge`, `2 edges`."""
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def cell(value: Any) -> str:
    """One table cell as text."""
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, float | np.floating):
        return rounded(float(value))
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value))
    return plain(value)

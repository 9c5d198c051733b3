"""Checking a recipe's options."""

import math
from collections.abc import Mapping
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

from ikl.core.errors import IKLError
from ikl.core.names import listing


def check(options: Any, choices: Mapping[str, tuple[str, ...]], least: Mapping[str, float]) -> None:
    """Refuse a field that is not like its default. Numbers are positive unless `least` gives their lowest."""
    for field in fields(options):
        name, value = field.name, getattr(options, field.name)
        if name in choices:
            sound, wanted = value in choices[name], f"one of {listing(choices[name])}"
        elif isinstance(field.default, bool):
            sound, wanted = isinstance(value, bool), "True or False"
        elif isinstance(field.default, Real):
            whole = isinstance(field.default, int)
            sound = isinstance(value, Integral if whole else Real) and math.isfinite(value)
            sound = sound and (value >= least[name] if name in least else value > 0)
            bound = f"from {least[name]} up" if name in least else "above 0"
            wanted = f"a {'whole ' if whole else ''}number {bound}"
        else:
            continue
        if not sound:
            raise IKLError(f"{name} must be {wanted}, not {value!r}.")

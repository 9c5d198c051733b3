"""Recognising raw counts, and putting cells on the scale that a model was trained on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ikl.core.errors import IKLError
from ikl.latent.cells import chunks


@dataclass(frozen=True)
class Scale:
    """With a `depth`, counts become log(1 + count · depth / the cell's total)."""

    depth: float | None
    largest: float  # the largest training value
    declared: bool = False  # whether the user said that the data are counts, or are not

    @classmethod
    def of(cls, x: Any, counts: bool | None = None) -> "Scale":
        """The scale for training data. Unless told, whole numbers from 0 up are counts."""
        if counts and x.min() < 0:
            raise IKLError("The data have negative values, so they are not counts. Leave counts= out.")
        depth = None
        if _are_counts(x) if counts is None else counts:
            totals = _totals(x)
            depth = float(np.median(totals[totals > 0])) if totals.any() else 1.0
        return cls(depth, float(x.max()), counts is not None)

    def apply(self, x: Any) -> Any:
        """Normalise counts in place. Other values, such as generated cells, are on the scale already."""
        if self.depth is None:
            if not self.declared and _are_counts(x) and x.max() > 2 * max(self.largest, 1):
                raise IKLError(
                    "These cells hold raw counts, but the model was trained on normalised values. "
                    "Normalise them in the same way, or choose the right layer=."
                )
        elif x.min() >= 0 if self.declared and x.max() > np.log1p(self.depth) + 1 else _are_counts(x):
            totals = _totals(x)
            factors = (self.depth / np.where(totals > 0, totals, 1)).astype(np.float32)
            values = x if isinstance(x, np.ndarray) else x.data
            values *= factors[:, None] if values is x else np.repeat(factors, np.diff(x.indptr))
            np.log1p(values, out=values)
        return x

    def note(self) -> list[str]:
        """What is done to counts, if anything."""
        if self.depth is None:
            return []
        return [f"Raw counts are scaled to {self.depth:,.0f} per cell and log1p-transformed."]


def _totals(x: Any) -> np.ndarray:
    return np.asarray(x.sum(1, dtype=float)).ravel()


def _are_counts(x: Any) -> bool:
    parts: Iterator[np.ndarray] = chunks(x) if isinstance(x, np.ndarray) else chunks(x.data[:, None])
    return all(part.min() >= 0 and (part == np.rint(part)).all() for part in parts)

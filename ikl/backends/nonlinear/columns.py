"""One column made ready to be a parent (a basis) or a child (classes and a continuous part)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ikl.backends.bases import NaturalSplines, standardised

SMOOTH = 7  # spline functions that every fit starts with; the rest are added where the data ask
LOW = 4  # functions of one parent in an interaction
LEVELS = 64  # a categorical parent's rarer states share one effect
ATOM = 0.1  # the share of rows that gives a tied value a probability of its own
ATOMS = 8
JUDGED = 500  # rows of a typical environment that pick a scale
PILED = 3  # times as dense as the next rows


@dataclass(frozen=True)
class ParentBasis:
    """Functions of a parent, each an array of functions by rows.

    `line` is the parent on its best scale, `plain` on the user's. `low` are a few functions with variance 1.
    The spline functions are scaled so that equal ridge penalties on them penalise curvature.
    """

    line: np.ndarray
    plain: np.ndarray
    extras: list[np.ndarray]
    smooth: np.ndarray
    low: np.ndarray
    make_rough: Callable[[], np.ndarray]

    @cached_property
    def rough(self) -> np.ndarray:
        """The spline functions past the smooth ones. Few fits ask for them."""
        return self.make_rough()


class Split(NamedTuple):
    """A question to the rows whose class is from `low` and below `high`: is it `middle` or above?"""

    low: int
    middle: int
    high: int
    depth: int  # the questions that those rows have had before

    def asked(self, classes: np.ndarray) -> np.ndarray:
        """The rows that get this question."""
        return (classes >= self.low) & (classes < self.high)

    def answers(self, classes: np.ndarray) -> np.ndarray:
        """Where the answer is yes."""
        return classes >= self.middle


@dataclass(frozen=True)
class Response:
    """A child's base measure, which all its families share.

    Each row has a class: a state, a heavily tied value, or the last class, which is `continuous`. Those rows
    also have a density, on any of `scales`: standardised values with the log-Jacobian. `offset` turns a tied
    value's probability into a density. Rows that a `do` has `held` have neither.
    """

    classes: np.ndarray
    continuous: np.ndarray
    scales: list[tuple[np.ndarray, np.ndarray]]
    offset: np.ndarray
    held: np.ndarray

    @cached_property
    def splits(self) -> list[Split]:
        """A balanced tree of yes-or-no questions over the classes, the heaviest question first."""
        below = np.r_[0, np.cumsum(np.bincount(self.classes[~self.held], minlength=1))]
        ranges, splits = [(0, len(below) - 1, 0)], []
        for low, high, depth in ranges:
            if high - low > 1:
                middle = (
                    low + 1 + int(np.argmin(np.abs(2 * below[low + 1 : high] - below[low] - below[high])))
                )
                splits.append(Split(low, middle, high, depth))
                ranges += [(low, middle, depth + 1), (middle, high, depth + 1)]
        return splits


def rescaled(x: np.ndarray, env: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The log or asinh, with its log-Jacobian, that makes the environments most Gaussian; None if none helps."""
    step = max(int(np.median(np.bincount(env))) // JUDGED, 1)
    step = step if np.ptp(x) < 2 * np.ptp(x[::step]) else 1  # a wild value must be seen
    some, env = x[::step], env[::step]
    env = np.where(np.bincount(env)[env] > 4, env + 1, 0)  # tiny environments count as one
    size = np.bincount(env)
    varies = (size > 4) & (_variances(some, env, size) > 1e-20 * np.mean(some * some))
    if not varies.any():
        return None
    typical = np.median(np.abs(some[some != 0]))
    options: list[Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]]
    options = [partial(_asinh, unit=unit) for unit in (typical, typical / 8)]
    if (x > 0).all() or (x < 0).all():
        options.append(_log)

    counted = varies[env].astype(float)

    def loss(values: np.ndarray, jacobian: np.ndarray) -> float:
        spread = np.log(_variances(values, env, size)[varies] + 1e-300) / 2
        return float((spread @ size[varies] - jacobian @ counted) / size[varies].sum())

    losses = [loss(*option(some)) for option in options]
    best = int(np.argmin(losses))
    return options[best](x) if losses[best] < loss(some, np.zeros(len(some))) - 0.06 else None


def _log(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    logs = np.log(np.abs(x))
    return np.sign(x) * logs, -logs


def _asinh(x: np.ndarray, unit: float) -> tuple[np.ndarray, np.ndarray]:
    """asinh(x / unit) and its log-Jacobian, from functions that numpy computes far more quickly."""
    size = np.abs(x / unit).clip(max=1e150)
    root = np.sqrt(size * size + 1)
    return np.copysign(np.log(size + root), x), -np.log(root * unit)


def _variances(x: np.ndarray, env: np.ndarray, size: np.ndarray) -> np.ndarray:
    size = np.maximum(size, 1)
    return np.bincount(env, (x - (np.bincount(env, x) / size)[env]) ** 2) / size


def measured_basis(x: np.ndarray, env: np.ndarray, free: np.ndarray) -> ParentBasis:
    """A continuous parent as a line and splines.

    A heavy tie gets an indicator. A value set by `do`, which is not among the `free` rows, gets none and
    draws no knots: a mechanism that could tell it from its neighbours would make any orientation fit.
    """
    free = free if free.any() else ~free
    values, counts = np.unique(x[free], return_counts=True)
    better = rescaled(x, env)
    plain = standardised(x)
    line = plain if better is None else standardised(better[0])
    extras = [] if better is None else [plain[None]]
    if len(values) > 8 and counts.max() >= max(ATOM * counts.sum(), 5):
        extras.append((x == values[counts.argmax()])[None].astype(np.float32))
    splines = NaturalSplines(line, free)
    smooth = splines(line, slice(SMOOTH))
    first = smooth[: LOW - 1]
    low = np.vstack([line, first / first.std(1, keepdims=True)], dtype=np.float32)
    return ParentBasis(line, plain, extras, smooth, low, lambda: splines(line, slice(SMOOTH, None)))


def state_basis(ranks: np.ndarray) -> ParentBasis:
    """Indicators of a categorical parent's states, and a line through them in case they are ordered."""
    counts = np.bincount(ranks)
    common = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), LEVELS)]
    indicators = (ranks == common[:, None]).astype(np.float32)
    indicators = indicators if len(common) > 2 else indicators[:0]
    line = standardised(ranks.astype(float))
    low = np.vstack([line, standardised(indicators[1 : 2 * LOW - 2])], dtype=np.float32)
    return ParentBasis(line, line, [], indicators, low, lambda: indicators[:0])


def measured_response(x: np.ndarray, env: np.ndarray, held: np.ndarray, rng: np.random.Generator) -> Response:
    """Heavy ties become classes. Lighter ties are spread over their cells, so that no density has a spike."""
    free = ~held
    classes, offset = np.zeros(len(x), np.int16), np.zeros(len(x))
    if not free.any():
        return Response(classes, free, [], offset, held)
    if np.count_nonzero(free) > 1 and np.diff(np.sort(x[free])).all():  # no ties, as is usual
        return Response(classes, free, _scales(x, x, env, free), offset, held)
    values, which, counts = np.unique(x[free], return_inverse=True, return_counts=True)
    atoms = _atoms(which, counts, env[free])
    place = np.full(len(values), len(atoms))
    place[atoms] = np.arange(len(atoms))
    classes[free] = place[which]
    continuous = free & (classes == len(atoms))
    below, above = _cells(values)
    if counts[counts > 1].sum() > 0.9 * len(which):  # on a lattice, a probability per cell is a density
        offset[free] = np.where(place < len(atoms), -np.log(below + above), 0.0)[which]
    tied, x = x, x.copy()
    x[free] += np.where(
        counts[which] > 1, rng.random(len(which)) * (below + above)[which] - below[which], 0.0
    )
    return Response(classes, continuous, _scales(x, tied, env, continuous), offset, held)


def _atoms(which: np.ndarray, counts: np.ndarray, env: np.ndarray) -> np.ndarray:
    """The values that hold a large share of all rows, or most rows of one environment."""
    if counts.max() < min(5, len(which)):
        return np.zeros(0, int)
    pairs, together = np.unique(env.astype(np.int64) * len(counts) + which, return_counts=True)
    heavy = (counts >= ATOM * len(which)) & (counts >= 5) | (counts == len(which))
    heavy[
        pairs[(together > 0.5 * np.bincount(env)[pairs // len(counts)]) & (together >= 5)] % len(counts)
    ] = True
    found = np.flatnonzero(heavy)
    return np.sort(found[np.argsort(-counts[found], kind="stable")[:ATOMS]])


def _cells(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each distinct value's cell reaches down and up: halfway to its neighbours, but not across a gap."""
    halves = np.pad(np.diff(values) / 2, 1, mode="edge") if len(values) > 1 else np.full(2, 0.5)
    return np.minimum(halves[:-1], 2 * halves[1:]), np.minimum(halves[1:], 2 * halves[:-1])


def _pile(tied: np.ndarray, spread: np.ndarray) -> int:
    """The number of rows that pile up on the lowest few values, as at a limit of detection; or 0."""
    if np.count_nonzero(tied == tied.min()) < 5:
        return 0
    counts, spread = np.unique(tied, return_counts=True)[1][:3], np.sort(spread)
    for count, pile in zip(counts[::-1], counts.cumsum()[::-1]):
        if (
            count >= 5
            and 4 * pile < len(tied)
            and np.ptp(spread[pile : 2 * pile]) > PILED * np.ptp(spread[:pile])
        ):
            return int(pile)
    return 0


def _levelled(
    values: np.ndarray, jacobian: np.ndarray, side: int, pile: int
) -> tuple[np.ndarray, np.ndarray]:
    """A pile at one end, spread beyond it as a tail that starts as dense as the next rows lie.

    Only some fits would catch its spike, and by luck. Their losses would then vary more than their rows show.
    """
    values, jacobian = side * values, jacobian.copy()
    at, after = np.split(np.argsort(values)[: 2 * pile], 2)
    width, before = np.ptp(values[after]), np.ptp(values[at] / np.exp(jacobian[at].mean()))
    ranks = (np.arange(pile) + 0.5) / pile
    values[at] = values[after[0]] + width * np.log(ranks)
    jacobian[at] = np.log(width / before / ranks) if before else jacobian[at]
    return side * values, jacobian


def _scales(
    x: np.ndarray, tied: np.ndarray, env: np.ndarray, rows: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    if not rows.any():
        return []
    scales, piles = [], [(side, _pile(side * tied[rows], side * x[rows])) for side in (1, -1)]
    for option in filter(None, [rescaled(x[rows], env[rows]), (x[rows], np.zeros(rows.sum()))]):
        for side, pile in piles:
            option = _levelled(option[0], option[1], side, pile) if pile else option
        values, jacobian = np.zeros((2, len(x)))
        values[rows], jacobian[rows] = standardised(option[0]), option[1] - np.log(option[0].std() or 1.0)
        scales.append((values, jacobian))
    return scales

"""When `estimator="auto"` leaves the linear-Gaussian estimator."""

from functools import reduce

import numpy as np
from scipy.linalg import helmert
from scipy.special import betaincinv, chdtri

from ikl.backends.bases import standardised, waves
from ikl.backends.groups import unexplained
from ikl.backends.nonlinear.invariance import shared_curve_gains
from ikl.backends.ridge import Ridge
from ikl.backends.rows import Rows
from ikl.core.environments import generator
from ikl.core.names import grouped

LEVEL = 0.003  # the chance of a false alarm from each test, over all variables
GAIN = 0.01  # nats per row below which a misfit is let pass
SHARE = (
    0.25  # of an environment's rows on one value, or of its variance in one row: no Gaussian explains that
)
CELLS, FEWEST, MOST = 500_000, 3000, 24_000  # values that the check reads, within these numbers of rows
WIDTH = 1000  # variables that are checked together
SMALL = 30  # rows. Environments with fewer are checked together, and alone too unless others are larger.
LINE = 12  # rows that a line on all neighbours needs
NEIGHBOURS = 7
BOWL = (
    0.95  # if Gaussians correlate by ρ, the size of one and the first wave of the other do by about -0.95 ρ²
)
Found = tuple[
    str | None, np.ndarray | None
]  # a misfit, and each variable's neighbours if they were looked for


def misfit(rows: Rows) -> str | None:
    """Why a linear-Gaussian model does not do for these rows, or None."""
    variables = len(rows.layout.variables)
    large, small, length = _chosen(rows)
    positions = rows.positions(length * len(rows.sizes), least=length)
    read = {*large.tolist(), *small.tolist()}
    blocks = rows.take([at if e in read else at[:0] for e, at in enumerate(positions)])
    # Any subset of Gaussian variables is Gaussian, so very wide data are checked a part at a time.
    parts = np.array_split(generator(0, "check").permutation(variables), -(-variables // WIDTH))
    reasons = (_misfit(rows, large, small, blocks, np.sort(part), len(parts)) for part in parts)
    return next(filter(None, reasons), None)


def _misfit(
    rows: Rows, large: np.ndarray, small: np.ndarray, blocks: list[np.ndarray], part: np.ndarray, parts: int
) -> str | None:
    """The misfit in one of the `parts`, which share the chance of a false alarm."""
    near = np.zeros((len(part), 0), int)
    checks = [(_misfit_within, large), (_misfit_together, small)]
    for check, envs in sorted(checks, key=lambda pair: rows.sizes[pair[1]].sum()):
        if len(envs):
            reason, found = check(rows, envs, [blocks[e] for e in envs], part, parts)
            if reason:
                return reason
            near = near if found is None else found  # the more rows, the better
    pools = [[e] for e in large.tolist()] + _pools(rows, np.setdiff1d(small, large))
    return _curve_across(rows, part, pools, blocks, near, parts) if near.size and len(pools) > 1 else None


def _pools(rows: Rows, envs: np.ndarray) -> list[list[int]]:
    """Small environments, joined until they have the rows for a line. Those with the same targets stay close."""
    pools: list[list[int]] = [[]]
    for env in sorted(envs.tolist(), key=lambda e: rows.layout.targets[:, e].tobytes()):
        if rows.sizes[pools[-1]].sum() >= SMALL:
            pools.append([])
        pools[-1].append(env)
    return [pool for pool in pools if rows.sizes[pool].sum() >= LINE]


def _chosen(rows: Rows) -> tuple[np.ndarray, np.ndarray, int]:
    """The environments to read one by one, the small ones, to read together, and the most rows to read from each."""
    budget = int(np.clip(CELLS // len(rows.columns), FEWEST, MOST))
    order = np.lexsort([-rows.sizes, ~rows.layout.observational])
    enough = rows.sizes[order] >= np.clip(0.75 * rows.sizes.max(), LINE, SMALL)
    length = int(min(max(budget // max(enough.sum(), 1), 200), rows.sizes.max()))
    large, small = (
        some[np.cumsum(np.minimum(rows.sizes[some], length)) <= budget]
        for some in (order[enough], order[rows.sizes[order] < SMALL])
    )
    return large, small, length


def _misfit_together(
    rows: Rows, envs: np.ndarray, blocks: list[np.ndarray], part: np.ndarray, parts: int
) -> Found:
    """A curve in small environments, taken together: those with the same targets if they suffice, and then the rest.

    An environment's Helmert contrasts are Gaussian like its rows, and have lost its mean.
    """
    whole, sizes = np.hstack(blocks), [block.shape[1] for block in blocks]
    left = np.split(unexplained(whole[part], rows.regressors(whole)), np.cumsum(sizes)[:-1], 1)
    alike = grouped(range(len(envs)), lambda at: rows.layout.targets[:, envs[at]].tobytes()).values()
    pools = [np.hstack([left[at] @ helmert(sizes[at]).T for at in some]) for some in alike]
    rest = np.hstack([whole[part, :0], *(x for x in pools if x.shape[1] < SMALL)])
    if not (pools := [x for x in (*pools, rest) if x.shape[1] >= SMALL]):
        return None, None
    # What is left of a constant is rounding error.
    floor = 1e-9 * np.abs(whole[part]).max(1, keepdims=True)
    pools = [x * (np.abs(x) > floor) for x in pools]
    spare, inflation = min(x.shape[1] for x in pools) // 4, _inflation(rows, envs)
    return _curve(rows, part, pools, pools, [x[:0] for x in pools], spare, inflation, parts)


def _misfit_within(
    rows: Rows, envs: np.ndarray, blocks: list[np.ndarray], part: np.ndarray, parts: int
) -> Found:
    """Ties, an outlier or a curve within these environments."""
    names = [repr(str(rows.columns[i])) for i in part]
    alone, sizes = ~rows.layout.targets[np.ix_(part, envs)], np.array([block.shape[1] for block in blocks])
    covariates = [rows.regressors(block) for block in blocks]
    inflation = _inflation(rows, envs)
    values = [block if len(part) == len(block) else block[part] for block in blocks]
    centred = list(map(unexplained, values, covariates))
    for i in np.flatnonzero(np.any(list(map(_tied, values)) & alone.T, 0)):
        return f"{names[i]} takes one value in over {SHARE:.0%} of an environment's rows", None
    level = LEVEL / parts / alone.size
    for x, c in zip(centred, covariates):
        for i in np.flatnonzero(_outliers(x, len(c), inflation, level)):
            return f"a single row holds over {SHARE:.0%} of an environment's variance of {names[i]}", None
    spare = min(size // 4 - len(c) for size, c in zip(sizes, covariates))
    if spare < 1:
        return None, None
    return _curve(rows, part, values, centred, covariates, spare, inflation, parts)


def _curve_across(
    rows: Rows,
    part: np.ndarray,
    pools: list[list[int]],
    blocks: list[np.ndarray],
    near: np.ndarray,
    parts: int,
) -> str | None:
    """A curve that these pools of environments share, if there is one."""
    envs = np.concatenate(pools)
    alone = ~np.array([rows.layout.targets[part[:, None], pool].any(1) for pool in pools]).T
    sizes = np.array([sum(blocks[e].shape[1] for e in pool) for pool in pools])
    whole, inflation = np.hstack([blocks[e] for e in envs]), _inflation(rows, envs)
    left = unexplained(whole if len(part) == len(whole) else whole[part], rows.regressors(whole))
    gains = shared_curve_gains(left, sizes, near, alone, inflation, parts)
    if gains.sum() > GAIN:
        return f"the environments share a curve for {str(rows.columns[part[gains.argmax()]])!r} better than a line"
    return None


def _curve(
    rows: Rows,
    part: np.ndarray,
    values: list[np.ndarray],
    centred: list[np.ndarray],
    covariates: list[np.ndarray],
    spare: int,
    inflation: float,
    parts: int,
) -> Found:
    """A clear curve or varying spread within these blocks, if any; and each variable's neighbours, at most `spare`."""
    scaled = [x / (np.sqrt(np.vecdot(x, x) / x.shape[1]) + 1e-300)[:, None] for x in centred]
    gram, size = reduce(np.add, (x @ x.T for x in scaled)), sum(x.shape[1] for x in scaled)
    near = _neighbours(gram, size, min(NEIGHBOURS, spare, len(part) - 1))
    gains = _gains(values, scaled, covariates, near, inflation, LEVEL / parts)
    kind, i = np.unravel_index(gains.argmax(), gains.shape)
    name = repr(str(rows.columns[part[i]]))
    what = f"the spread of {name} depends on" if kind else f"{name} depends nonlinearly on"
    reason = f"{what} other variables (about {gains[kind, i]:.2g} nats per row within environments)"
    return reason if gains[kind, i] > GAIN else None, near


def _inflation(rows: Rows, envs: np.ndarray) -> float:
    """The mean design effect of these environments' groups."""
    return float(np.mean(rows.sizes[envs] / rows.effective[envs]))


def _tied(x: np.ndarray) -> np.ndarray:
    """Which variables take one value often, though not always."""
    values, span = np.sort(x), max(int(SHARE * x.shape[1]), 20)
    return (values[:, span:] == values[:, :-span]).any(1) & (values[:, 0] < values[:, -1])


def _outliers(x: np.ndarray, covariates: int, inflation: float, level: float) -> np.ndarray:
    """Which centred variables have a row that no Gaussian explains. A row's share of the squares is a beta."""
    n = x.shape[1]
    dof = max((n - covariates - 2) / inflation, 1)
    share = max(1 - betaincinv(dof / 2, 0.5, level / n), SHARE)
    return np.abs(x).max(1) ** 2 > share * np.vecdot(x, x)


def _neighbours(gram: np.ndarray, rows: int, count: int) -> np.ndarray:
    """For each standardised variable, the others of largest partial correlation."""
    precision = Ridge(gram / rows, 1e-6 + (len(gram) / rows) ** 2).inverse
    strength = precision**2 / precision.diagonal()
    np.fill_diagonal(strength, -1)
    return np.argsort(-strength, kind="stable")[:, :count]


def _gains(
    blocks: list[np.ndarray],
    scaled: list[np.ndarray],
    covariates: list[np.ndarray],
    near: np.ndarray,
    inflation: float,
    level: float,
) -> np.ndarray:
    """The nats that a curve of one other column clearly saves, for the mean and the spread of each variable.

    Under a linear-Gaussian model each environment is jointly Gaussian, whatever the graph and the interventions.
    So no curve predicts a variable's linear residual, or the size of that residual.
    """
    columns = len(near) + min(map(len, covariates))
    means, spreads = (np.zeros((count, len(near), columns), np.float32) for count in (4, 2))
    apart = np.zeros(means.shape[1:], np.float32)
    for block, x, given in zip(blocks, scaled, covariates):
        residuals = _residuals(x, near)
        curves = waves(standardised(np.vstack([block, given])[:columns]) if len(given) else x)
        products = residuals @ curves.mT
        means += products[1:]
        apart += np.einsum("kij,kij->ij", products[1:], products[1:]) / x.shape[1]
        spreads += standardised(np.abs(residuals), floor=1e-6) @ curves[:2].mT
        spreads[1] += BOWL * (products[0] ** 2 / x.shape[1] - 1)
    gains, size = [], sum(x.shape[1] for x in scaled)
    # A curve can bend one way in one environment and the other way in the next, which cancels in their sum.
    tests = [(np.square(scores).sum(0) / size, len(scores)) for scores in (means, spreads)]
    for statistic, dof in [*tests, (apart, len(means) * len(blocks))]:
        np.fill_diagonal(statistic, 0)
        best, needed = statistic.max(1), inflation * chdtri(dof, level / statistic.size)
        gains.append(np.where(best > needed, best - dof, 0))
    return np.array([np.maximum(gains[0], gains[2]), gains[1]]) / (2 * size)


def _residuals(x: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Each standardised variable less its regression on its neighbours, with variance 1 unless none is left."""
    gram, nodes = x @ x.T, np.arange(len(x))[:, None]
    ridge = Ridge(gram[near[..., None], near[:, None]], 1e-9 * x.shape[1])
    mixing = np.eye(len(x))
    mixing[nodes, near] = -ridge.solve(gram[nodes, near][..., None])[..., 0]
    left = (mixing @ x).astype(np.float32)
    spread = np.sqrt(np.vecdot(left, left) / x.shape[1])
    return left * ((spread > 1e-5) / (spread + 1e-30))[:, None]

"""A shared mechanism in environments that it was not fitted to."""

import numpy as np

from ikl.backends.bases import standardised
from ikl.backends.layout import Family
from ikl.backends.nonlinear.conditional import Conditional, fit_conditional
from ikl.backends.nonlinear.noise import blend
from ikl.backends.nonlinear.table import FoldedRows
from ikl.backends.ridge import Ridge

INSIDE = 0.95  # the share of a pool's rows that counts as its range


def fit_shared(table: FoldedRows, family: Family, pool: np.ndarray) -> Conditional:
    """Fit to the environments in `pool`, and score every row.

    Beyond the range of the pool's parents, the fitted curve and a straight line are equally good guesses. Each
    environment gets the blend that suits it, so that it is not charged for how a spline or a spread runs on.
    """
    everywhere, weights = np.arange(len(table.env)), table.weights(pool)
    fit = fit_conditional(table, family, everywhere, weights)
    judged, parents = ~pool & ~table.targets[family[0]], family[1] + table.covariates
    if not (parents and pool.any() and judged.any()):
        return fit
    lines = standardised(np.array([table.basis(parent).line for parent in parents]), weights, 1e-6)
    leverage = Ridge(lines * weights @ lines.T, 1e-6 * weights.sum()).explained(lines)
    beyond = judged[table.env] & (leverage > np.quantile(leverage[weights > 0], INSIDE))
    if beyond.any():
        straight = fit_conditional(table, family, everywhere, weights, straight=True)
        for at in filter(len, (places[beyond[places]] for places in table.places)):
            fit.log_density[at] = blend([straight.log_density[at], fit.log_density[at]], np.ones(len(at)))
    return fit

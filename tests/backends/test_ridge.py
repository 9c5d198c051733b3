"""Ridge regression and the smooth bases, against least squares and scipy's splines."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from ikl.backends.bases import NaturalSplines, RadialBasis, standardised, waves
from ikl.backends.ridge import Ridge, regress


@pytest.mark.parametrize("seed", range(5))
def test_ridge_equals_least_squares_on_augmented_rows(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(6, 40)), rng.normal(size=(2, 40))
    augmented = np.vstack([x.T, np.diag(np.sqrt(3 + 0.1 * (x * x).sum(1)))])
    padded = np.vstack([y.T, np.zeros((6, 2))])
    slopes, left = np.linalg.lstsq(augmented, padded)[:2]
    ridge, block = Ridge(x @ x.T, 3.0, relative=0.1), np.array([1, 4])
    assert np.allclose(regress(x, y, 3.0, relative=0.1), slopes)
    assert np.allclose(ridge.explained(x @ y.T), (y * y).sum(1) - left)
    assert ridge.dof.sum() == pytest.approx(np.trace((augmented @ np.linalg.pinv(augmented))[:40, :40]))
    without = np.linalg.lstsq(np.delete(augmented, block, 1), padded)[1]
    assert np.allclose(ridge.wald(block, slopes[block]), without - left)
    white = ridge.whitener() @ augmented.T
    assert np.allclose(white @ white.T, np.eye(6))


def test_splines_are_natural_and_equally_curved():
    knots = np.sort(np.random.default_rng(0).uniform(size=9))
    values = NaturalSplines(knots, np.ones(9, bool))(knots, slice(None))
    second = CubicSpline(knots, values.T, bc_type="natural")(np.linspace(knots[0], knots[-1], 20_001), 2)
    curvature = second.T @ second
    assert np.allclose(curvature / curvature[0, 0], np.eye(7), atol=0.01)


def test_standardised_rows_and_their_waves():
    rng = np.random.default_rng(0)
    x, weights = np.vstack([1e-30 * rng.exponential(size=50), np.zeros(50)]), rng.random(50)
    z = standardised(x, weights)
    assert np.allclose([z[0] @ weights, z[0] ** 2 @ weights], [0, weights.sum()]) and not z[1].any()
    z = standardised(x[:1])
    assert np.allclose(waves(z)[1:, 0] @ np.column_stack([np.ones(50), z[0]]), 0, atol=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_radial_basis_covers_fewer_distinct_points_than_centres():
    u = np.tile([[0.0, 1, 2], [1, 0, 1]], 40)
    assert np.isfinite(RadialBasis.covering(u)(u)).all()

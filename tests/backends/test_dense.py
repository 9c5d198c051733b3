"""Tiled products and factors, against LAPACK's."""

import numpy as np
import pytest

import ikl
from ikl.backends import dense
from ikl.backends.gaussian import design


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(dense, "TILE", 4)


@pytest.mark.parametrize("width", [1, 4, 5, 19])
def test_tiles_give_the_whole_results(width):
    x = np.random.default_rng(width).normal(size=(width, 50))
    np.testing.assert_allclose(dense.gram(x), covariance := x @ x.T)
    white = dense.whitener(covariance.copy())
    np.testing.assert_allclose(white, np.linalg.inv(np.linalg.cholesky(covariance)), atol=1e-12)
    plain = design.correlations(covariance)
    partial = design.correlations(np.linalg.inv(plain + 0.1 * np.eye(width)))
    np.testing.assert_allclose(design.associations(covariance, 0.1), abs(partial) + abs(plain) / 10)


def test_a_linear_tie_across_tiles_is_named():
    table = ikl.GaussianModel({f"v{i:02}": ikl.Linear() for i in range(14)}).sample(200)
    table["v06"] = table["v01"] - 3 * table["v12"]
    with pytest.raises(ikl.IKLError, match="The columns 'v01', 'v06', 'v12' determine"):
        ikl.score(ikl.Environments({"obs": table}, {"obs": []}), [("v00", "v01")], estimator="gaussian")

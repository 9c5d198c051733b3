"""Ridge regression. Features and targets are arrays of rows, with one column per observation."""

from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri


class Ridge:
    """The normal equations (G + Λ) β = s of a Gram matrix G = XX', or of a stack of them.

    Λ is diagonal: `penalty`, plus `relative` times the diagonal of G. Sums s = Xy' are features by targets.

    >>> ridge = Ridge(np.diag([3.0, 1.0]), 1.0)
    >>> ridge.solve(np.array([8.0, 1.0])), ridge.dof
    (array([2. , 0.5]), array([0.75, 0.5 ]))
    """

    def __init__(self, gram: np.ndarray, penalty: np.ndarray | float = 0.0, relative: float = 0.0) -> None:
        self.precision = np.array(gram, float, order="C")
        diagonal = self.precision.reshape(*gram.shape[:-2], -1)[..., :: gram.shape[-1] + 1]  # a view
        self.penalty = penalty + relative * diagonal if relative else penalty
        diagonal += self.penalty

    def solve(self, sums: np.ndarray) -> np.ndarray:
        """The coefficients β."""
        return np.linalg.solve(self.precision, sums)

    def explained(self, sums: np.ndarray) -> np.ndarray:
        """Each target's explained sum of squares, s'β."""
        return (sums * self.solve(sums)).sum(max(sums.ndim - 2, 0))

    @cached_property
    def inverse(self) -> np.ndarray:
        """(G + Λ)⁻¹, the posterior covariance of β under noise of variance 1."""
        return np.linalg.inv(self.precision)

    @property
    def dof(self) -> np.ndarray:
        """Each feature's effective degrees of freedom: the diagonal of (G + Λ)⁻¹ G."""
        return 1 - self.penalty * self.inverse.diagonal()

    def wald(self, block: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The explained sum of squares that is lost without the features in `block`, from their coefficients."""
        return Ridge(self.inverse[block[..., None], block[..., None, :]]).explained(coefficients)

    def whitener(self) -> np.ndarray:
        """The lower triangular W with W (G + Λ) W' = I."""
        if self.precision.ndim > 2 or not self.precision.size:
            return np.linalg.inv(np.linalg.cholesky(self.precision))
        factor, failed = dpotrf(self.precision, lower=True)  # LAPACK's triangular inverse is thrice as quick
        if failed:
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        return dtrtri(factor, lower=True, overwrite_c=True)[0]


def regress(x: np.ndarray, y: np.ndarray, penalty: float = 0.0, relative: float = 0.0) -> np.ndarray:
    """The coefficients of the targets y on the features x, features by targets."""
    return Ridge(x @ x.T, penalty, relative).solve(x @ y.T)

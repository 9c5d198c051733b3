"""What a small IKL promises about expectations (Wildberger et al. 2023, Theorem 22)."""

import math
from numbers import Real

from ikl.core.errors import IKLError


def expectation_bound(ikl: float, bound: float = 1.0, rho: float = 0.05) -> float:
    """How far the model's mean of any f with |f| ≤ `bound` can be off, in all but `rho` of the environments.

    It is bound · √(2 ikl / rho), by Markov's and Pinsker's inequalities, and never above the trivial
    2 · bound. The paper's bound · √ikl / rho is looser for rho < 1/2 and false above. For an estimate, pass
    the upper end of its interval; a lower bound on the IKL promises nothing.

    >>> expectation_bound(0.0025, rho=0.5)
    0.1
    """
    if not isinstance(ikl, Real) or not ikl >= 0:
        raise IKLError(
            f"ikl must be a number from 0 up, not {ikl!r}. For an estimate, pass score.interval[1]."
        )
    if not isinstance(bound, Real) or not 0 < bound < math.inf:
        raise IKLError(f"bound is the largest size of f, so it must be positive and finite, not {bound!r}.")
    if not isinstance(rho, Real) or not 0 < rho <= 1:
        raise IKLError(f"rho is a share of the environments, above 0 and at most 1, not {rho!r}.")
    return bound * min(math.sqrt(2 * ikl / rho), 2.0)

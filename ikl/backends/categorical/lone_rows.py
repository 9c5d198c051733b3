"""What a row that is alone in its cell pays beyond ψ(N) - ψ(1), where N rows share its parents' states.

ψ(N) - ψ(n) is Σ_{k<N} P(k other rows all differ from this one) / k, and -log p is that sum over all k. Only a lone
row can stand for the terms from N on.
"""

import numpy as np


def _exp_digamma(x: np.ndarray | float) -> np.ndarray | float:
    """exp ψ(x) for x ≥ 1 to five digits, at a tenth of the time."""
    return x - 0.5 + 1 / (24 * x - 12 + 4.27 / x)


def tail(guess: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The penalty that removes all bias if -log p equals `guess`: the sum of (1 - p)^j / (rows - 1 + j), j ≥ 1.

    The closed form is within 3% of that sum. It is exact for one row, and as p goes to 0 or 1.
    """
    odds = np.expm1(np.maximum(guess, 0)) / rows
    limit = rows * _exp_digamma(1) / _exp_digamma(rows)
    return np.log1p(odds * (1 + 0.6 * limit * odds) / (1 + 0.6 * odds))


def pooled_tail(rows: np.ndarray, others: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """The same sum, with draws from `others` further rows of the configuration, of which `alike` share the cell.

    A score then has the mean of the score among all those rows, however sparse they are. The first draw is written
    out, and the closed form for the rest leaves the sum within 5%.
    """
    left = np.maximum(others - 1, alike)
    odds = (left - alike) / (alike + 1)
    rare = (_exp_digamma(left + 1) / _exp_digamma(alike + 1) - 1) * _exp_digamma(1) / _exp_digamma(rows + 1)
    rest = np.log1p(odds * (rows / (rows + 1) + rare / 2) / (rows + odds / 2))
    return (others - alike) / np.maximum(others, 1) * (1 / rows + rest)
